"""When a partition computes, commits and saves its state. Times are passed in, in seconds."""

import math

from gpulens_core.settings.worker import WorkerSettings

MIB = 2**20
COMMIT_GAP_S = 1.0  # between commits that are made early, so that a storm of findings is no storm of files
_STEP_BYTES = 64 * MIB
_WORKER_STEP_BYTES = 512 * MIB  # over all of a worker's partitions
_STEPS_PER_COMMIT = 2
_BACKLOG_BYTES = MIB
_BACKLOG_WAITS = 5


class Cadence:
    """A step has a fixed cost of tenths of a second and a commit one of several files: batch both."""

    def __init__(self, settings: WorkerSettings) -> None:
        self._settings = settings
        self._gathering_since = math.inf
        self._gathered_bytes = 0
        self._uncommitted_bytes = 0
        self._largest_step_bytes = 0
        self._caught_up = False
        self._backlog_at = self._committed_at = self._output_at = self._snapshot_at = -math.inf

    def gathered(self, size: int, now: float) -> None:
        self._gathering_since = min(self._gathering_since, now)
        if size >= _BACKLOG_BYTES:
            self._backlog_at = now
        self._gathered_bytes += size

    def step_due(self, now: float, partitions: int) -> bool:
        # Small steps would never catch up with a backlog, so it is gathered for longer.
        in_backlog = now - self._backlog_at < self._settings.gather_s
        wait_s = self._settings.gather_s * (_BACKLOG_WAITS if in_backlog else 1)
        return now - self._gathering_since >= wait_s or self._gathered_bytes >= _step_bytes(partitions)

    def stepped(self) -> None:
        size, self._gathered_bytes, self._gathering_since = self._gathered_bytes, 0, math.inf
        self._uncommitted_bytes += size
        # Steps shrink sharply when a backlog ends. That needs no clock to agree with the broker's.
        if self._largest_step_bytes >= max(_BACKLOG_BYTES, 4 * size):
            self._caught_up, self._largest_step_bytes = True, 0
        self._largest_step_bytes = max(self._largest_step_bytes, size)

    def output_due(self, now: float, partitions: int, *, urgent: bool) -> bool:
        """Whether to commit output that is waiting. The first since the start is due at once."""
        return (
            now - self._output_at >= self._settings.commit_interval_s
            or self._uncommitted_bytes >= _STEPS_PER_COMMIT * _step_bytes(partitions)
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


def _step_bytes(partitions: int) -> int:
    return min(_STEP_BYTES, _WORKER_STEP_BYTES // partitions)
