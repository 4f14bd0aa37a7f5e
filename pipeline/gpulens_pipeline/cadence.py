"""When a partition computes, commits and saves its state. Times are passed in, in seconds."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from gpulens_core.settings.worker import WorkerSettings

MIB = 2**20
COMMIT_GAP_S = 1.0  # between commits that are made early, so that a storm of findings is no storm of files
_STEP_BYTES = 96 * MIB
_COMMIT_BYTES = 64 * MIB
_BACKLOG_BYTES = MIB
_LONGEST_REST = 10  # times `gather_s`
_HEAD_START_S = 30


class Allowance(NamedTuple):
    """What one process may have under way."""

    steps: int
    waiting_bytes: int  # of messages that wait for a step, and as much again of those for a commit


# More steps would only queue for the interpreter, with their frames in memory.
ALONE = Allowance(2, 384 * MIB)
IN_CREW = Allowance(1, 128 * MIB)  # the other processes use the cores that one step leaves


class Cadence:
    """A step has a fixed cost of tenths of a second and a commit one of several files: batch both.

    Where steps would take more than `busy_share` of the time, they become fewer and larger.
    """

    def __init__(self, settings: WorkerSettings, busy_share: float = 1, allowed: Allowance = ALONE) -> None:
        self._settings, self._busy_share, self._allowed = settings, busy_share, allowed
        self.gathered_bytes = 0
        self._gathering_since = math.inf
        self._hurried = False
        self._uncommitted_bytes = 0
        self._largest_step_bytes = 0
        self._caught_up = False
        self._work_s = 0.0
        self._worked_at = self._committed_at = self._output_at = self._snapshot_at = -math.inf

    def gathered(self, size: int, now: float) -> None:
        self._gathering_since = min(self._gathering_since, now)
        self.gathered_bytes += size

    def hurry(self) -> None:
        self._hurried = True

    def step_due(self, now: float, partitions: int, *, pressing: bool = False) -> bool:
        gather_s = self._settings.gather_s
        round_s = self._work_s * math.ceil(partitions / self._allowed.steps) / self._busy_share
        rested = pressing or now - self._worked_at >= min(round_s, _LONGEST_REST * gather_s)
        full = self._hurried or self.gathered_bytes >= _STEP_BYTES
        return full or (rested and now - self._gathering_since >= gather_s)

    def place_in_line(self, *, pressing: bool) -> float:
        """The longest wait goes first. An event gives a head start, but cannot keep others out for ever."""
        return self._gathering_since - pressing * _HEAD_START_S

    def worked(self, since: float, seconds: float) -> None:
        """A step took this long, with its commit."""
        self._worked_at, self._work_s = since, seconds

    def stepped(self) -> None:
        size, self.gathered_bytes = self.gathered_bytes, 0
        self._gathering_since, self._hurried = math.inf, False
        self._uncommitted_bytes += size
        # Steps shrink sharply when a backlog ends. That needs no clock to agree with the broker's.
        if self._largest_step_bytes >= max(_BACKLOG_BYTES, 4 * size):
            self._caught_up, self._largest_step_bytes = True, 0
        self._largest_step_bytes = max(self._largest_step_bytes, size)

    def output_due(self, now: float, partitions: int, *, urgent: bool) -> bool:
        """Whether to commit output that is waiting. The first since the start is due at once."""
        return (
            now - self._output_at >= self._settings.commit_interval_s
            or self._uncommitted_bytes >= min(_COMMIT_BYTES, self._allowed.waiting_bytes // partitions)
            or ((urgent or self._caught_up) and now - self._committed_at >= COMMIT_GAP_S)
        )

    def snapshot_due(self, now: float) -> bool:
        """The first is due at once, or a worker that kept crashing would replay ever more."""
        return now - self._snapshot_at >= self._settings.snapshot_interval_s

    def committed(self, now: float, *, output: bool, snapshot: bool) -> None:
        self._committed_at, self._uncommitted_bytes, self._caught_up = now, 0, False
        if output:
            self._output_at = now
        if snapshot:
            self._snapshot_at = now


def has_room(gathered_bytes: Mapping[int, int], allowed: Allowance = ALONE) -> bool:
    """Whether to read on. A backlog stays in the broker."""
    sizes = gathered_bytes.values()
    return sum(sizes) < allowed.waiting_bytes and max(sizes, default=0) < _STEP_BYTES


def crowded(gathered_bytes: Mapping[int, int], allowed: Allowance = ALONE) -> list[int]:
    """The partitions that must step to keep the worker within its memory.

    The fullest go first. That staggers them, so steps are nearly twice as large as even shares would be.
    """
    fullest = sorted(filter(gathered_bytes.get, gathered_bytes), key=gathered_bytes.__getitem__, reverse=True)
    count = 0
    while sum(gathered_bytes[index] for index in fullest[count:]) >= allowed.waiting_bytes:
        count += allowed.steps
    return fullest[:count]
