"""Plays a simulated cluster once, to gpulens and to every set of rules."""

import math
from collections.abc import Iterator
from itertools import pairwise

import msgspec

from gpulens_core.settings import Settings
from gpulens_pipeline.learning.refit import TURN_S
from gpulens_producers.simulator import Simulator, Truth

from .deployment import Deployment, alarms_in
from .learner import Learner
from .rivals import Rivals, Scrapes
from .scenarios import MINUTE_S, Trial
from .scoring import Alarm

GPULENS = "gpulens"
_SETTINGS = Settings()
# A step has a fixed cost, so steps are as large as memory allows. Findings do not depend on their size.
_STEP_SAMPLES, _STEP_WINDOWS = 500_000, 120_000


class Played(msgspec.Struct):
    name: str
    gpu_days: float
    truths: list[Truth]
    alarms: dict[str, list[Alarm]]  # by contestant


def play(trial: Trial, scrapes: Scrapes) -> Played:
    simulator, interval_s = Simulator(trial.scenario), round(trial.scenario.interval_s)
    deployment = Deployment(_SETTINGS, simulator.now_us)
    learner = Learner(_SETTINGS.detectors.anomaly)
    rivals = Rivals(scrapes, interval_s)
    for start_s, end_s in steps(trial):
        advance = deployment.live if (start_s, end_s) == trial.live_s else deployment.leap
        stored = advance(simulator.arrivals(end_s - start_s), trial.scenario.micros(end_s))
        rivals.feed(stored)
        if "features" in stored and end_s < trial.seconds:
            learner.see(stored["features"], end_s)
            if record := learner.refit(end_s):
                deployment.publish(record)
        del stored  # before the next step's rows are made
    alarms = {GPULENS: alarms_in(deployment.revisions, when_committed=trial.live_s is not None)}
    return Played(trial.name, trial.gpu_days, simulator.truth, alarms | rivals.alarms())


def steps(trial: Trial) -> Iterator[tuple[float, float]]:
    """The trial in whole minutes, cut where a worker would refit, and with its live span as one piece."""
    refits_s = [0, MINUTE_S]
    if trial.part != "slow":  # where a fit an hour would take longer than all the rest
        every_s, end_s = round(_SETTINGS.detectors.anomaly.refit_s), round(trial.seconds)
        refits_s += [*range(MINUTE_S, min(every_s, end_s), TURN_S), *range(every_s, end_s, every_s)]
    edges_s = {trial.seconds}
    for start_s, end_s in pairwise(sorted({*refits_s, round(trial.seconds)})):
        count = math.ceil((end_s - start_s) / _longest_step_s(trial))
        edges_s |= {*range(start_s, end_s, MINUTE_S * math.ceil((end_s - start_s) / count / MINUTE_S))}
    if live_s := trial.live_s:
        edges_s = {edge_s for edge_s in edges_s if not live_s[0] < edge_s < live_s[1]} | {*live_s}
    return pairwise(sorted(edges_s))


def _longest_step_s(trial: Trial) -> float:
    interval_s, window_s = trial.scenario.interval_s, _SETTINGS.pipeline.window_s
    gpu_seconds = min(_STEP_SAMPLES * interval_s, _STEP_WINDOWS * max(interval_s, window_s))
    return gpu_seconds / trial.scenario.gpus
