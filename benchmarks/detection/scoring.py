"""Matches alarms with incidents, one to one. Every contestant is judged by this file alone."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import msgspec

from gpulens_producers.simulator import Truth

EARLY_S = 10  # a node's clock may be behind the simulator's
GRACE_S = 300  # an alarm this long after the cause has ended still counts
# Besides what the driver flags, these have a target for their delay.
TIMED_KINDS = ("io_contention", "cpu_contention", "network_contention", "gpu_contention", "straggler", "hang")

Blunder = Literal["duplicate", "wrong cause", "wrong place or time", "no fault"]


class Sign(msgspec.Struct, frozen=True):
    """When and where an alarm pointed. It names no GPU if it is about whole nodes."""

    time_s: float
    nodes: tuple[str, ...]
    gpu_uuids: tuple[str, ...] = ()


class Alarm(msgspec.Struct, frozen=True):
    """What a person is told once: a finding of `warning` or worse, or a group of alerts."""

    kinds: tuple[str, ...]  # that it can stand for; if it is false, it is charged to the first
    signs: tuple[Sign, ...]
    pages: bool = False
    text: str = ""
    culprit: str | None = None
    lost_gpu_seconds: float | None = None

    @property
    def nodes(self) -> set[str]:
        return {node for sign in self.signs for node in sign.nodes}


@dataclass(frozen=True)
class Outcome:
    """What became of an incident."""

    truth: Truth
    alarm: Alarm | None  # with the right cause, place and time
    raised_s: float  # infinite for a miss
    noticed: bool  # by an alarm of any kind


@dataclass(frozen=True)
class Marks:
    outcomes: list[Outcome]
    false: list[tuple[Alarm, Blunder, Truth | None]]  # each with the incident that it is near

    def of_kinds(self, kinds: Collection[str]) -> "Marks":
        return Marks(
            [outcome for outcome in self.outcomes if outcome.truth.kind in kinds],
            [entry for entry in self.false if entry[0].kinds[0] in kinds],
        )

    def forgiving_duplicates(self) -> "Marks":
        return Marks(self.outcomes, [entry for entry in self.false if entry[1] != "duplicate"])

    @property
    def found(self) -> int:
        return sum(outcome.alarm is not None for outcome in self.outcomes)

    @property
    def precision(self) -> float | None:
        return share(self.found, self.found + len(self.false))

    @property
    def recall(self) -> float | None:
        return share(self.found, len(self.outcomes))

    @property
    def f1(self) -> float | None:
        return share(2 * self.found, len(self.outcomes) + self.found + len(self.false))


def share(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def pooled(marks: Iterable[Marks]) -> Marks:
    parts = list(marks)
    return Marks([o for each in parts for o in each.outcomes], [f for each in parts for f in each.false])


def mark(truths: Sequence[Truth], alarms: Sequence[Alarm]) -> Marks:
    """Judge one cluster."""
    times = [[raised_for(truth, alarm) for alarm in alarms] for truth in truths]
    candidates = [
        sorted((n for n, time_s in enumerate(row) if time_s < math.inf), key=row.__getitem__) for row in times
    ]
    right = [
        [n for n in row if truth.kind in alarms[n].kinds]
        for truth, row in zip(truths, candidates, strict=True)
    ]
    truth_of = _most_pairs(right)
    alarm_of = {place: n for n, place in truth_of.items()}
    outcomes = [
        Outcome(truth, alarms[alarm_of[place]], times[place][alarm_of[place]], noticed=True)
        if place in alarm_of
        else Outcome(truth, None, math.inf, noticed=any(_is_near(truth, alarm) for alarm in alarms))
        for place, truth in enumerate(truths)
    ]
    return Marks(outcomes, [(a, *_blunder(a, outcomes)) for n, a in enumerate(alarms) if n not in truth_of])


def raised_for(truth: Truth, alarm: Alarm) -> float:
    """When the alarm first pointed at what is at fault, whatever it called it. Infinite if it never did."""
    times_s = [
        sign.time_s
        for sign in alarm.signs
        if not set(truth.nodes).isdisjoint(sign.nodes)
        and not (sign.gpu_uuids and truth.gpu_uuids and set(truth.gpu_uuids).isdisjoint(sign.gpu_uuids))
        and _is_in_time(truth, sign)
    ]
    # Naming the whole cluster finds nothing.
    if not times_s or 2 * len(alarm.nodes & {*truth.nodes, *truth.job_nodes}) < len(alarm.nodes):
        return math.inf
    return min(times_s)


def _is_in_time(truth: Truth, sign: Sign) -> bool:
    end_s = truth.end.timestamp() if truth.end else math.inf
    return truth.start.timestamp() - EARLY_S <= sign.time_s <= end_s + GRACE_S


def _is_near(truth: Truth, alarm: Alarm) -> bool:
    nodes = {*truth.nodes, *truth.job_nodes}
    return any(not nodes.isdisjoint(sign.nodes) and _is_in_time(truth, sign) for sign in alarm.signs)


def _blunder(alarm: Alarm, outcomes: Sequence[Outcome]) -> tuple[Blunder, Truth | None]:
    near = [outcome for outcome in outcomes if _is_near(outcome.truth, alarm)]
    for outcome in near:
        if outcome.truth.kind in alarm.kinds:
            return "duplicate" if outcome.alarm else "wrong place or time", outcome.truth
    if near:
        return "wrong cause", near[0].truth
    for outcome in outcomes:
        if outcome.truth.kind in alarm.kinds and not alarm.nodes.isdisjoint(outcome.truth.job_nodes):
            return "wrong place or time", outcome.truth
    return "no fault", None


def _most_pairs(choices: Sequence[Sequence[int]]) -> dict[int, int]:
    """A maximum matching, by augmenting paths: for each alarm that is taken, the incident that took it."""
    taker: dict[int, int] = {}

    def seat(incident: int, tried: set[int]) -> bool:
        for alarm in choices[incident]:
            if alarm not in tried:
                tried.add(alarm)
                if alarm not in taker or seat(taker[alarm], tried):
                    taker[alarm] = incident
                    return True
        return False

    for incident in range(len(choices)):
        seat(incident, set())
    return taker
