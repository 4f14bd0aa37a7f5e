"""One sample of a whole GPU, of a GPU that is split by MIG, or of a slice."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from gpulens_producers.collectors.nvml_reader import activity, queries
from gpulens_producers.collectors.nvml_reader.activity import Activity
from gpulens_producers.collectors.nvml_reader.calls import EVERY_SAMPLE, CallFailed, Poll, Unsupported
from gpulens_producers.collectors.nvml_reader.processes import Processes
from gpulens_producers.collectors.nvml_reader.protocol import DeviceSample, Identity
from gpulens_producers.collectors.nvml_reader.queries import Query, Target, Way

Values = dict[str, float]


def identify(target: Target, *, is_slice: bool = False) -> Identity:
    uuid, model = target.get("UUID"), _optional(target, "Name")
    pci = None if is_slice else _optional(target, "PciInfo")
    return {
        "uuid": uuid,
        "model": model,
        "pci": pci.busId if pci else None,
        "minor": None if is_slice else _optional(target, "MinorNumber"),
        "gpu_instance": _optional(target, "GpuInstanceId") if is_slice else None,
    }


def _optional(target: Target, name: str) -> Any:
    with suppress(CallFailed, Unsupported):
        return target.get(name)
    return None


def poll_for(query: Query, target: Target) -> Poll[Values]:
    def read(way: Way) -> Values:
        pairs = zip(query.metrics, way(target), strict=False)
        return {metric: value for metric, value in pairs if value is not None}

    return Poll(query.period_s, (partial(read, way) for way in query.ways), repeat=query.repeat)


class Device:
    def __init__(
        self,
        identity: Identity,
        target: Target,
        asked: Iterable[Query],
        gpm: Activity,
        processes: Processes | None,
    ) -> None:
        self.identity = identity
        self.target = target
        self._polls = [(query.metrics, poll_for(query, target)) for query in asked]
        self._fast = [(metrics, poll) for metrics, poll in self._polls if not poll.stands]
        self._slow = [poll for _, poll in self._polls if poll.stands]
        self._slow_values: Values = {}
        self._slow_due_s = -math.inf
        self._gpm = gpm
        self._gpm_metrics = tuple(gpm.metrics)
        self._gpm_poll = Poll(EVERY_SAMPLE, [gpm.read])
        self._processes = processes
        self._seen: set[str] = set()

    def read(self, now_s: float) -> DeviceSample:
        """Raises Lost, or CallFailed when nothing answers: old values must not pass for a live GPU."""
        values = self._gpm_poll.value(now_s) or {}
        live, error = bool(values), None
        from_gpm = self._gpm.metrics if self._gpm_poll.problem is None else ()
        for metrics, poll in self._fast:
            if metrics[0] in from_gpm:
                continue
            if (found := poll.value(now_s)) is not None:
                values.update(found)
                live = live or poll.period_s == EVERY_SAMPLE
            elif poll.supported:
                error = error or poll.problem
        if error and not live:
            raise CallFailed(error)
        values.update(self._read_slow(now_s))
        if "thermal_margin_c" not in values and "temperature_limit_c" in values and "temperature_c" in values:
            values["thermal_margin_c"] = values["temperature_limit_c"] - values["temperature_c"]
        processes = self._processes.read(now_s, values) if self._processes else None
        if processes is not None:
            values["process_count"] = len(processes)
        self._seen.update(values)
        return {"identity": self.identity, "values": values, "processes": processes}

    def expire(self) -> None:
        """Have the next read ask again for everything that can change."""
        for _, poll in self._polls:
            poll.expire()
        self._slow_due_s = -math.inf

    def missing(self) -> dict[str, str]:
        """What this device has never given, and why."""
        return {name: why for name, why in self._problems() if why and name not in self._seen}

    def close(self) -> None:
        with suppress(CallFailed, Unsupported):
            self._gpm.close()

    def _read_slow(self, now_s: float) -> Values:
        """Most samples find none of these due, and need not visit each."""
        if now_s >= self._slow_due_s:
            self._slow_values = {}
            for poll in self._slow:
                self._slow_values.update(poll.value(now_s) or {})
            self._slow_due_s = min((poll.due_s for poll in self._slow if poll.supported), default=math.inf)
        return self._slow_values

    def _problems(self) -> Iterator[tuple[str, str | None]]:
        asked_otherwise = {name for metrics, _ in self._polls for name in metrics}
        for name in self._gpm_metrics:
            if name not in asked_otherwise:
                yield name, self._gpm_poll.problem if name in self._gpm.metrics else "not supported"
        for metrics, poll in self._polls:
            answered_in_part = not self._seen.isdisjoint(metrics)
            for name in metrics:
                yield name, "not supported" if answered_in_part else poll.problem
        if self._processes:
            yield "process_count", self._processes.listing.problem
            yield "busy_tenant_count", self._processes.busy.problem


def whole_gpu(identity: Identity, target: Target) -> Device:
    gpm = _gpu_activity(target, activity.COMPUTE | activity.TRAFFIC)
    asked = (queries.UTILIZATION, queries.MEMORY, *queries.BOARD)
    return Device(identity, target, asked, gpm, Processes(target, ask_busy=True))


def split_gpu(identity: Identity, target: Target) -> Device:
    """Memory, work and processes are left to the slices, so that nothing is counted twice."""
    return Device(identity, target, queries.BOARD, _gpu_activity(target, activity.TRAFFIC), None)


def mig_slice(identity: Identity, target: Target, parent: Target) -> Device:
    def snapshot(buffer: object) -> None:
        parent.call("nvmlGpmMigSampleGet", parent.handle, target.get("GpuInstanceId"), buffer)

    gpm = Activity(parent.call, parent.handle, snapshot, activity.COMPUTE)
    return Device(identity, target, [queries.MEMORY], gpm, Processes(target, ask_busy=False))


def _gpu_activity(target: Target, metrics: dict[str, tuple[int, int]]) -> Activity:
    snapshot = partial(target.call, "nvmlGpmSampleGet", target.handle)
    return Activity(target.call, target.handle, snapshot, metrics)
