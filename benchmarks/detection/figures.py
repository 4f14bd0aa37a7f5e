"""From what each contestant raised to the figures that are reported."""

import math
import statistics
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

from gpulens_core.settings import Settings
from gpulens_producers.simulator import Truth

from .playing import GPULENS, Played
from .rivals import contestant, scrapes_for
from .rules import SCRAPE_S, Rule
from .scenarios import KINDS
from .scoring import TIMED_KINDS, Marks, Outcome, mark, pooled, share
from .signals import SIGNALS

Figures = dict[str, Any]

# The longest that a finding's commit can trail `detected`.
COMMIT_LAG_S = Settings().worker.commit_interval_s + Settings().agent.send_interval_s
DELAY_GROUPS: dict[str, Callable[[Truth], bool]] = {
    "driver-flagged": lambda truth: truth.driver_flagged,
    "contention": lambda truth: truth.kind in TIMED_KINDS and truth.kind.endswith("_contention"),
    "straggler": lambda truth: truth.kind == "straggler",
    "hang": lambda truth: truth.kind == "hang",
}


def marks_of(name: str, clusters: Iterable[Played]) -> Marks:
    """Slow clusters are played at one interval, so there a set of rules has one entry for all its periods."""
    coarse = contestant(name.partition(",")[0], SCRAPE_S)
    return pooled(
        mark(each.truths, each.alarms[name if name in each.alarms else coarse]) for each in clusters
    )


def accuracy(clusters: Sequence[Played], interval_s: int) -> dict[str, Figures]:
    ours = marks_of(GPULENS, clusters)
    figures = {GPULENS: _accuracy(ours) | _explanations(ours) | {"leaks": _leaks(ours)}}
    for period_s, sets in scrapes_for(interval_s).items():
        for rule_set, rules in sets.items():
            if contestant(rule_set, SCRAPE_S) in clusters[0].alarms:
                name, kinds = contestant(rule_set, period_s), _covered(rules)
                marks = marks_of(name, clusters)
                figures[name] = _accuracy(marks) | {
                    "covered_kinds": kinds,
                    "f1_on_covered": marks.of_kinds(kinds).f1,
                    "gpulens_f1_on_covered": ours.of_kinds(kinds).f1,
                }
    return figures


def _covered(rules: Sequence[Rule]) -> list[str]:
    return [kind for kind in KINDS if any(kind in SIGNALS[rule.signal].kinds for rule in rules)]


def _accuracy(marks: Marks) -> Figures:
    causes = Counter(outcome.truth.cause for outcome in marks.outcomes)
    found = Counter(outcome.truth.cause for outcome in marks.outcomes if outcome.alarm)
    return counts(marks) | {
        "f1_forgiving_duplicates": marks.forgiving_duplicates().f1,
        "right_cause": share(marks.found, sum(outcome.noticed for outcome in marks.outcomes)),
        "false_by_reason": Counter(blunder for _, blunder, _ in marks.false),
        "kinds": {kind: counts(marks.of_kinds([kind])) for kind in KINDS},
        "causes": {cause: {"incidents": causes[cause], "found": found[cause]} for cause in sorted(causes)},
        "delays": delays(marks),
    }


def counts(marks: Marks) -> Figures:
    return {
        "incidents": len(marks.outcomes),
        "found": marks.found,
        "false": len(marks.false),
        "precision": marks.precision,
        "recall": marks.recall,
        "f1": marks.f1,
    }


def _explanations(marks: Marks) -> Figures:
    """Of the incidents that were found: whether the place, the culprit and the cost are right as well."""
    pairs = [(outcome.truth, outcome.alarm) for outcome in marks.outcomes if outcome.alarm]
    blamed = [(truth.culprit, alarm.culprit) for truth, alarm in pairs]
    costs = [
        (truth.lost_gpu_seconds, alarm.lost_gpu_seconds) for truth, alarm in pairs if truth.lost_gpu_seconds
    ]
    errors = sorted(abs(ours / true - 1) for true, ours in costs if ours is not None)
    return {
        "exact_nodes": sum(alarm.nodes == set(truth.nodes) for truth, alarm in pairs),
        "with_a_culprit": sum(true is not None for true, _ in blamed),
        "culprit_named": sum(true is not None and ours == true for true, ours in blamed),
        "wrong_job_blamed": sum(ours not in (None, true) for true, ours in blamed),
        "with_a_cost": len(costs),
        "cost_estimated": len(errors),
        "cost_error_median": statistics.median(errors) if errors else None,
        "cost_error_90th": errors[math.ceil(0.9 * len(errors)) - 1] if errors else None,
    }


def delays(marks: Marks) -> dict[str, Figures]:
    """A miss counts as never, so a median is null if half are missed."""
    figures = {}
    for group, belongs in DELAY_GROUPS.items():
        if outcomes := [outcome for outcome in marks.outcomes if belongs(outcome.truth)]:
            figures[group] = {
                "incidents": len(outcomes),
                "found": sum(outcome.alarm is not None for outcome in outcomes),
                "from_cause_s": _median(o.raised_s - o.truth.start.timestamp() for o in outcomes),
                "from_harm_s": _median(
                    o.raised_s - (o.truth.harm_start or o.truth.start).timestamp() for o in outcomes
                ),
            }
    return figures


def _median(values: Iterable[float]) -> float | None:
    median = statistics.median(values)
    return median if math.isfinite(median) else None


def _leaks(marks: Marks) -> list[Figures]:
    def leak(outcome: Outcome, oom_s: float) -> Figures:
        return {
            "cause": outcome.truth.cause,
            "onset_to_oom_s": oom_s - outcome.truth.start.timestamp(),
            "lead_s": oom_s - outcome.raised_s - COMMIT_LAG_S if outcome.alarm else None,
        }

    leaks = [leak(outcome, outcome.truth.oom.timestamp()) for outcome in marks.outcomes if outcome.truth.oom]
    return sorted(leaks, key=lambda each: each["onset_to_oom_s"])


def false_alarms(healthy: Sequence[Played]) -> dict[str, Figures]:
    gpu_days, figures = sum(each.gpu_days for each in healthy), {}
    for name in healthy[0].alarms:
        alarms = [alarm for each in healthy for alarm in each.alarms[name]]
        pages = sum(alarm.pages for alarm in alarms)
        figures[name] = {
            "gpu_days": gpu_days,
            "pages": pages,
            "notifications": len(alarms),
            "pages_per_1000_gpu_days": 1000 * pages / gpu_days,
            "notifications_per_1000_gpu_days": 1000 * len(alarms) / gpu_days,
            "by_kind": Counter(alarm.kinds[0] for alarm in alarms),
        }
    return figures


def mistakes(cluster: Played) -> list[str]:
    """A line for each of gpulens's misses and false findings."""
    marks = mark(cluster.truths, cluster.alarms[GPULENS])
    lines = [f"missed: {_described(outcome.truth)}" for outcome in marks.outcomes if not outcome.alarm]
    for alarm, blunder, truth in marks.false:
        near = f" Near {_described(truth)}" if truth else ""
        when = f"{datetime.fromtimestamp(alarm.signs[0].time_s, UTC):%H:%M:%S}"
        where = " ".join(sorted(alarm.nodes))
        severity = "critical" if alarm.pages else "warning"
        lines.append(f"{blunder}: {severity} {alarm.kinds[0]} at {when} on {where}: {alarm.text}{near}")
    return [f"{cluster.name}: {line}" for line in lines]


def _described(truth: Truth) -> str:
    end = f"{truth.end:%H:%M:%S}" if truth.end else "the end"
    return (
        f"{truth.kind}:{truth.cause} of strength {truth.strength:.2f} on {truth.node} "
        f"({len(truth.nodes)} of {len(truth.job_nodes)} nodes), {truth.start:%H:%M:%S} to {end}"
    )
