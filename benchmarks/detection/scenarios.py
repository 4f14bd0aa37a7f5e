"""The clusters that are played. The same seeds give the same faults at every sampling interval."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from gpulens_producers.simulator import Fault, Scenario
from gpulens_producers.simulator.causes import CAUSES, Cause, Fabric
from gpulens_producers.simulator.scenario import GPUS_PER_NODE

from .scoring import GRACE_S, TIMED_KINDS

Part = Literal["faults", "slow", "healthy", "live"]

# For a misplaced job the simulator reports the very figure that the rule reads: a score would flatter it.
SCORED_CAUSES = tuple(cause for cause in CAUSES if cause.kind != "misplacement")
KINDS = tuple(dict.fromkeys(cause.kind for cause in SCORED_CAUSES))

SEEDS = {"tuning": 1, "reporting": 4}
MINUTE_S, HOUR_S, DAY_S = 60, 3600, 86_400
SLOW_INTERVAL_S = 30

_CLUSTERS = {"faults": 10, "slow": 2, "healthy": 4, "live": 3}
_FAULTS_OF_A_KIND = 2  # in one cluster, so that merging two separate faults costs a miss
_FAULTY_S = 75 * MINUTE_S
_ONSETS_S = (10 * MINUTE_S, 20 * MINUTE_S)
_DURATIONS_S = (15 * MINUTE_S, 50 * MINUTE_S)  # on both sides of the rules' longest hold
_LIVE_ONSETS_S = (10 * MINUTE_S, 12 * MINUTE_S)
_LIVE_FOR_S = 7 * MINUTE_S
_SLOW_ONSETS_S = (DAY_S, 1.5 * DAY_S)
_SLOW_FAULTS = 4
_HEALTHY_GPUS, _HEALTHY_S = 512, 12 * HOUR_S
_HEALTHY_SHARE_WHEN_COARSE = 0.125  # the target for false pages is at 1 s
_LEAKS = ("gpu_memory_pressure", "host_memory_pressure")
# How many nodes a fault's job spans, or a shared cause strikes, and how often.
_JOB_NODES = {1: 0.55, 2: 0.3, 4: 0.11, 8: 0.04}
_SHARED_NODES = {2: 0.3, 4: 0.47, 8: 0.15, 20: 0.08}
# What the clusters lack, in turn.
_LACKS = (None, "profiling", "clock_flags", "psi", None)


@dataclass(frozen=True)
class Trial:
    """One cluster, and how long to play it."""

    part: Part
    scenario: Scenario
    seconds: float
    live_s: tuple[float, float] | None = None  # the span in which the workers' cadence is kept

    @property
    def name(self) -> str:
        lacks = [name for name in filter(None, _LACKS) if not getattr(self.scenario, name)]
        return ", no ".join([f"{self.scenario.cluster} at {self.scenario.interval_s} s", *lacks])

    @property
    def gpu_days(self) -> float:
        return self.scenario.gpus * self.seconds / DAY_S


def trials(
    part: Part, seed: int, interval_s: int, size: float, kinds: Collection[str] = KINDS
) -> list[Trial]:
    """`size` is the share of the full benchmark: fewer clusters with faults, and shorter healthy ones."""
    count = _CLUSTERS[part] if part == "healthy" else math.ceil(_CLUSTERS[part] * size)
    hands = _hands(_causes(part), part, seed)
    found = []
    for number in range(count):
        cluster_seed = 10_000 * seed + 1000 * list(_CLUSTERS).index(part) + number
        rng = np.random.default_rng(cluster_seed)
        # Drawn before the filter, so that a fault is the same whichever kinds are asked for.
        faults = [_fault(cause, part, rng) for cause in next(hands)]
        faults = [fault for fault in faults if fault.kind in kinds]
        if faults or part == "healthy":
            found.append(_trial(part, number, cluster_seed, faults, interval_s, size))
    return found


def _causes(part: Part) -> list[Cause]:
    slow = [cause for cause in SCORED_CAUSES if cause.lasts_s > HOUR_S]
    quick = [cause for cause in SCORED_CAUSES if cause not in slow]
    timed = [cause for cause in quick if cause.flagged or cause.xids or cause.kind in TIMED_KINDS]
    return {"faults": quick, "slow": slow, "healthy": [], "live": timed}[part]


def _hands(causes: Sequence[Cause], part: Part, seed: int) -> Iterator[list[Cause]]:
    """Each cluster's causes. Every kind deals from a shuffled deck, so its causes come equally often."""
    rng = np.random.default_rng([seed, list(_CLUSTERS).index(part)])
    decks: dict[str, list[Cause]] = {cause.kind: [] for cause in causes}
    while True:
        hand: list[Cause] = []
        for kind, deck in decks.items():
            own = [cause for cause in causes if cause.kind == kind]
            for _ in range(_SLOW_FAULTS if part == "slow" else _FAULTS_OF_A_KIND):
                if not any(_fits(cause, hand) for cause in deck):
                    deck += [own[place] for place in rng.permutation(len(own))]
                hand.append(next(cause for cause in deck if _fits(cause, hand)))
                deck.remove(hand[-1])
        yield hand


def _clash(one: Cause, other: Cause) -> bool:
    """A cluster has one of each file server and fabric, and two faults of one would be a single incident."""
    if one.kind == other.kind == "network_contention":
        # A bad link may be on either fabric, and only another bad link is surely apart from it.
        return {one.fabric, other.fabric} not in ({None}, {*get_args(Fabric)})
    return one.storage == other.storage and one.storage in ("nfs", "lustre")


def _fits(cause: Cause, hand: Sequence[Cause]) -> bool:
    return not any(_clash(cause, other) for other in hand)


def _fault(cause: Cause, part: Part, rng: np.random.Generator) -> Fault:
    onsets_s = {"slow": _SLOW_ONSETS_S, "live": _LIVE_ONSETS_S}.get(part, _ONSETS_S)
    duration_s = round(rng.uniform(*_DURATIONS_S)) if part == "faults" else 0
    if cause.kind in _LEAKS:
        duration_s = HOUR_S  # by when the mildest has killed its job
    spans = _SHARED_NODES if cause.strikes == "shared" else _JOB_NODES
    nodes = 1 if part == "slow" else int(rng.choice(list(spans), p=list(spans.values())))
    return Fault(
        cause.kind,
        cause.name,
        start_s=round(rng.uniform(*onsets_s)),
        duration_s=max(duration_s, cause.lasts_s),
        strength=round(rng.random(), 3),
        nodes=max(nodes, cause.job_nodes),
    )


def _trial(part: Part, number: int, seed: int, faults: list[Fault], interval_s: int, size: float) -> Trial:
    struck = Scenario.nodes_needed(faults)
    lacks = _LACKS[number % len(_LACKS)]
    scenario = Scenario(
        seed=seed,
        gpus=GPUS_PER_NODE * (struck + max(4, struck // 4)) if faults else _HEALTHY_GPUS,
        faults=tuple(faults),
        cluster=f"{part}-{number + 1}",
        interval_s=SLOW_INTERVAL_S if part == "slow" else interval_s,
        clock_flags=lacks != "clock_flags",
        psi=lacks != "psi",
        profiling=lacks != "profiling",
        imperfect=True,
    )
    healthy_s = _HEALTHY_S * size * (1 if interval_s == 1 else _HEALTHY_SHARE_WHEN_COARSE)
    ends_s = [fault.start_s + (fault.duration_s or 0) + GRACE_S for fault in faults]
    seconds = MINUTE_S * math.ceil(max(ends_s, default=healthy_s) / MINUTE_S)
    if part == "faults":
        seconds = _FAULTY_S
    live_s = (_LIVE_ONSETS_S[0], _LIVE_ONSETS_S[0] + _LIVE_FOR_S) if part == "live" else None
    return Trial(part, scenario, seconds, live_s)
