"""Plays a simulated cluster once, to gpulens and to every set of rules."""

import math
from collections.abc import Iterator
from itertools import pairwise

import msgspec

from gpulens_core.settings import Settings
from gpulens_producers.simulator import Simulator, Truth

from .alertmanager import alarms_of
from .deployment import Deployment, alarms_in
from .prometheus import Prometheus
from .rules import SCRAPE_S, rule_sets
from .scenarios import MINUTE_S, Trial
from .scoring import Alarm

GPULENS = "gpulens"
# A step has a fixed cost, so steps are as large as memory allows. Findings do not depend on their size.
_STEP_SAMPLES, _STEP_WINDOWS = 600_000, 120_000


class Played(msgspec.Struct):
    name: str
    gpu_days: float
    truths: list[Truth]
    alarms: dict[str, list[Alarm]]  # by contestant


def contestant(rule_set: str, period_s: int) -> str:
    return f"{rule_set}, every {period_s} s"


def play(trial: Trial, with_rules: bool) -> Played:
    simulator, interval_s = Simulator(trial.scenario), round(trial.scenario.interval_s)
    deployment = Deployment(_settings(trial), simulator.now_us)
    sets = {period_s: rule_sets(period_s) for period_s in (interval_s, SCRAPE_S) if with_rules}
    servers = {
        period_s: Prometheus((rule for rules in each.values() for rule in rules), period_s, interval_s)
        for period_s, each in sets.items()
    }
    for start_s, end_s in steps(trial):
        advance = deployment.live if (start_s, end_s) == trial.live_s else deployment.leap
        stored = advance(simulator.arrivals(end_s - start_s), trial.scenario.micros(end_s))
        for server in servers.values():
            server.feed(stored)
    alarms = {GPULENS: alarms_in(deployment.revisions, when_committed=trial.live_s is not None)}
    for period_s, server in servers.items():
        server.finish()
        alarms |= {
            contestant(name, period_s): alarms_of(rules, server) for name, rules in sets[period_s].items()
        }
    return Played(trial.name, trial.gpu_days, simulator.truth, alarms)


def steps(trial: Trial) -> Iterator[tuple[float, float]]:
    """The trial in whole minutes, with its live span as one piece."""
    edges_s = {*range(0, round(trial.seconds), _step_s(trial)), trial.seconds}
    if live_s := trial.live_s:
        edges_s = {edge_s for edge_s in edges_s if not live_s[0] < edge_s < live_s[1]} | {*live_s}
    return pairwise(sorted(edges_s))


def _step_s(trial: Trial) -> int:
    interval_s, window_s = trial.scenario.interval_s, Settings().pipeline.window_s
    gpu_seconds = min(_STEP_SAMPLES * interval_s, _STEP_WINDOWS * max(interval_s, window_s))
    return MINUTE_S * math.ceil(gpu_seconds / trial.scenario.gpus / MINUTE_S)


def _settings(trial: Trial) -> Settings:
    """The defaults. But within a long step one partition is read before the other, and that is no lag."""
    settings = Settings()
    deadline_s = settings.pipeline.cluster_deadline_s + _step_s(trial)
    return msgspec.structs.replace(
        settings, pipeline=msgspec.structs.replace(settings.pipeline, cluster_deadline_s=deadline_s)
    )
