"""Searches the tuning seeds for the static rules that score best."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import product
from typing import NamedTuple, get_args

import polars as pl

from gpulens_core.metrics import METRICS
from gpulens_pipeline.batch import check_ranges
from gpulens_pipeline.unpack import Arrival, to_batch
from gpulens_producers.simulator import Simulator, Truth

from .alertmanager import Alert, grouped
from .playing import steps
from .prometheus import Prometheus
from .rules import Grouping, Rule, RuleSets
from .scenarios import Trial
from .scoring import mark
from .signals import SIGNALS

_HOLDS_S = (10, 30, 60, 120, 300, 600, 1200, 1800)
_KEEP_FIRING_S = 600  # so that a flapping alert is no duplicate
_HOPELESS_ALERTS = 1000  # on one cluster's sound nodes


class Tally(NamedTuple):
    """How one rule does alone."""

    alarms: int
    false: int  # of those, duplicates aside
    found: frozenset[str]  # incidents


class Tried(NamedTuple):
    incidents: list[tuple[str, str]]  # the name and kind of each
    tallies: list[Tally]  # in the order of CANDIDATES


CANDIDATES = [
    Rule(name, name, threshold, hold_s, group_by, _KEEP_FIRING_S)
    for name, signal in SIGNALS.items()
    for threshold, hold_s, group_by in product(
        signal.thresholds, (0,) if signal.source == "events" else _HOLDS_S, get_args(Grouping)
    )
]


def try_candidates(trial: Trial) -> Tried:
    simulator, interval_s = Simulator(trial.scenario), round(trial.scenario.interval_s)
    server = Prometheus(CANDIDATES, interval_s, interval_s)
    for start_s, end_s in steps(trial):
        messages = [message for _, message in simulator.arrivals(end_s - start_s)]
        batch = to_batch([Arrival(m.cluster, m.node, m.ts, True, m.events, m.blocks) for m in messages])
        server.feed(
            {
                name: check_ranges(rows, name) if name in METRICS else rows
                for name, rows in batch.tables.items()
            }
        )
    server.finish()
    truths = simulator.truth
    tallies = [_tally(rule, server.alerts(rule), truths) for rule in CANDIDATES]
    return Tried([(_name(truth), truth.kind) for truth in truths], tallies)


def _tally(rule: Rule, alerts: pl.DataFrame, truths: Sequence[Truth]) -> Tally:
    struck = [node for truth in truths for node in truth.job_nodes]
    if (false := alerts.filter(~pl.col("node").is_in(struck)).height) > _HOPELESS_ALERTS:
        return Tally(false, false, frozenset())
    alarms = grouped(Alert(*row, rule) for row in alerts.iter_rows())
    marks = mark([truth for truth in truths if truth.kind in SIGNALS[rule.signal].kinds], alarms)
    found = frozenset(_name(outcome.truth) for outcome in marks.outcomes if outcome.alarm)
    return Tally(len(alarms), len(marks.forgiving_duplicates().false), found)


def _name(truth: Truth) -> str:
    return f"{truth.cluster}/{truth.node}"


def _total(tallies: Iterable[Tally]) -> Tally:
    alarms, false, found = zip(Tally(0, 0, frozenset()), *tallies, strict=True)
    return Tally(sum(alarms), sum(false), frozenset().union(*found))


def best_rules(tried: Sequence[Tried]) -> RuleSets:
    """The best set, the best if duplicates are forgiven, and the best peer rules for stragglers alone."""
    incidents = [incident for each in tried for incident in each.incidents]
    totals = {
        rule: _total(tallies)
        for rule, *tallies in zip(CANDIDATES, *(each.tallies for each in tried), strict=True)
    }
    peers = {rule: tally for rule, tally in totals.items() if "from_peers" in rule.signal}
    return {
        "Tuned": search(totals, len(incidents)),
        "Tuned with inhibition": search(totals, len(incidents), forgiving=True),
        "Peer outlier": search(peers, sum(kind == "straggler" for _, kind in incidents)),
    }


def search(tallies: dict[Rule, Tally], incidents: int, *, forgiving: bool = False) -> tuple[Rule, ...]:
    """Steepest ascent on F1, with one rule or none for each signal. Alarms on healthy clusters count.

    Among equals it takes the shorter hold, and then the middle threshold, which is furthest from failing.
    """

    def f1(rules: Iterable[Rule]) -> float:
        total = _total(tallies[rule] for rule in rules)
        alarms = len(total.found) + total.false if forgiving else total.alarms
        return 2 * len(total.found) / max(incidents + alarms, 1)

    equals = defaultdict(list)
    for rule, tally in tallies.items():
        if tally.found:
            equals[rule.signal, rule.hold_s, rule.group_by, tally].append(rule)
    options = sorted((rules[len(rules) // 2] for rules in equals.values()), key=lambda rule: rule.hold_s)
    best: tuple[Rule, ...] = ()
    while True:
        fewer = [tuple(rule for rule in best if rule != dropped) for dropped in best]
        changed = (
            (*(rule for rule in kept if rule.signal != option.signal), option)
            for kept in (best, *fewer)
            for option in options
        )
        step = max((best, *fewer, *changed), key=f1)
        if step == best:
            return tuple(sorted(best, key=lambda rule: list(SIGNALS).index(rule.signal)))
        best = step
