"""The compute processes on a GPU or slice."""

import time
from functools import partial

import pynvml

from gpulens_producers.collectors.nvml_reader.calls import EVERY_SAMPLE, CallFailed, Poll
from gpulens_producers.collectors.nvml_reader.protocol import Process
from gpulens_producers.collectors.nvml_reader.queries import Target

PIDS = range(1, 2**22 + 1)  # Linux gives out no others
MOST_MEMORY_BYTES = 2**42
LATELY_S = 5.0


class Processes:
    def __init__(self, target: Target, *, ask_busy: bool) -> None:
        self._target = target
        self._known_pids: set[int] = set()
        self.listing = Poll(EVERY_SAMPLE, (partial(self._list, version) for version in ("v3", "v2")))
        self.busy = Poll(LATELY_S, [self._busy_pids] if ask_busy else [])

    def read(self, now_s: float, values: dict[str, float]) -> list[Process] | None:
        """`values` are the same device's, to check the records against."""
        memory_by_pid = self.listing.value(now_s)
        if not memory_by_pid:
            return None if memory_by_pid is None else []
        if not memory_by_pid.keys() <= self._known_pids:
            self.busy.expire()
        self._known_pids = set(memory_by_pid)
        busy_pids = self.busy.value(now_s)
        # The GPU is at work and the driver names none of these, so it has not told us that they are idle.
        if busy_pids is not None and busy_pids.isdisjoint(memory_by_pid) and values.get("utilization_pct"):
            busy_pids = None
        most_bytes = values.get("memory_total_bytes", MOST_MEMORY_BYTES)
        return [
            (
                pid,
                used if used is not None and used <= most_bytes else None,
                None if busy_pids is None else pid in busy_pids,
            )
            for pid, used in memory_by_pid.items()
        ]

    def _list(self, version: str) -> dict[int, int | None]:
        records = self._target.get(f"ComputeRunningProcesses_{version}")
        # Where driver and binding disagree on the record's layout, even the plausible records are shifted.
        if any(record.pid not in PIDS for record in records):
            raise CallFailed("the driver's process list holds impossible process ids")
        return {record.pid: record.usedGpuMemory for record in records}

    def _busy_pids(self) -> set[int]:
        try:
            samples = self._target.get("ProcessUtilization", int((time.time() - LATELY_S) * 1e6))
        except CallFailed as error:
            # Both mean "no samples"; pynvml raises even for SUCCESS here.
            if error.code in (pynvml.NVML_ERROR_NOT_FOUND, pynvml.NVML_SUCCESS):
                return set()
            raise
        return {sample.pid for sample in samples if sample.smUtil}
