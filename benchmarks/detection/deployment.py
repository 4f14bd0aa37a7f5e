"""gpulens as deployed, on a simulated clock: wire messages, node stages, summaries, the cluster stage."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
import polars as pl
from kafka.partitioner import murmur2

from gpulens_core import wire
from gpulens_core.findings import evidence_of, members
from gpulens_core.settings import Settings
from gpulens_core.settings.worker import WorkerSettings
from gpulens_core.transport.base import Record
from gpulens_pipeline.cadence import Cadence
from gpulens_pipeline.cluster_stage import ClusterStage
from gpulens_pipeline.node_stage import NodeStage
from gpulens_pipeline.stage import Drained, Frames, Stage, Stamp
from gpulens_pipeline.worker import _SUMMARY_GATHER_S

from .scoring import Alarm, Sign

PARTITIONS = 2
_SECOND = 1_000_000
_POLL_US = 200_000
_TICK = wire.encode(wire.Tick())

Arrivals = Iterable[tuple[int, wire.Message]]


class _Lane:
    """A stage, and what a worker does around it."""

    def __init__(self, name: str, stage: Stage, settings: WorkerSettings, *, eager: bool = False) -> None:
        self._name, self._stage, self._eager = name, stage, eager
        self._cadence = Cadence(settings)
        self._records: list[Record] = []
        self._offset = self._commits = 0

    def gather(self, arrived_us: int, value: bytes) -> None:
        self._records.append(Record(0, self._offset, arrived_us, value))
        self._offset += 1
        self._cadence.gathered(len(value), arrived_us / _SECOND)

    def work(self, now_us: int, *, at_once: bool) -> Drained | None:
        now_s = now_us / _SECOND
        if at_once or self._cadence.step_due(now_s, PARTITIONS):
            self._stage.consume(self._records)
            self._records = []
            self._cadence.stepped()
        due = at_once or self._cadence.output_due(now_s, PARTITIONS, urgent=self._eager or self._stage.urgent)
        if not (due and self._stage.has_output):
            return None
        self._cadence.committed(now_s, output=True, snapshot=False)
        self._commits += 1
        return self._stage.drain(Stamp(self._name, self._commits, now_us))


class Deployment:
    def __init__(self, settings: Settings, start_us: int) -> None:
        worker = settings.worker
        self._nodes = [_Lane(f"samples-{n}", NodeStage(settings), worker) for n in range(PARTITIONS)]
        brisk = msgspec.structs.replace(worker, gather_s=min(worker.gather_s, _SUMMARY_GATHER_S))
        self._cluster = _Lane("summaries", ClusterStage(settings), brisk, eager=True)
        self._partitions: dict[str, int] = {}
        self._tick_us = round(worker.tick_interval_s * _SECOND)
        self._now_us = self._next_tick_us = start_us
        self.revisions: list[dict[str, Any]] = []

    def leap(self, arrivals: Arrivals, until_us: int) -> Frames:
        """One step and one commit of each stage. Returns the rows that the node stages stored."""
        self._deliver(arrivals, until_us)
        return _together(self._work(until_us, at_once=True))

    def live(self, arrivals: Arrivals, until_us: int) -> Frames:
        """The same, with steps and commits when a worker would make them. Computing takes no time."""
        waiting, stored = deque(arrivals), []
        for now_us in range(self._now_us + _POLL_US, until_us + 1, _POLL_US):
            self._deliver(_take_until(waiting, now_us), now_us)
            stored += self._work(now_us, at_once=False)
        self._deliver(waiting, until_us)
        return _together(stored)

    def publish(self, record: bytes) -> None:
        for lane in self._nodes:
            lane.gather(self._now_us, record)

    def _deliver(self, arrivals: Arrivals, until_us: int) -> None:
        for arrived_us, message in arrivals:
            self._tick(arrived_us)
            if message.node not in self._partitions:
                key = wire.node_key(message.cluster, message.node)
                self._partitions[message.node] = (murmur2(key) & 0x7FFFFFFF) % PARTITIONS
            self._nodes[self._partitions[message.node]].gather(arrived_us, wire.encode(message))
        self._tick(until_us)
        self._now_us = until_us

    def _tick(self, until_us: int) -> None:
        while self._next_tick_us <= until_us:
            for lane in self._nodes:
                lane.gather(self._next_tick_us, _TICK)
            self._next_tick_us += self._tick_us

    def _work(self, now_us: int, *, at_once: bool) -> list[Frames]:
        stored = []
        for lane in self._nodes:
            if drained := lane.work(now_us, at_once=at_once):
                stored.append(drained.tables)
                self._cluster.gather(now_us, drained.summary or b"")
        drained = self._cluster.work(now_us, at_once=at_once)
        if drained and "findings" in drained.tables:
            self.revisions += drained.tables["findings"].to_dicts()
        return stored


def _take_until(waiting: deque[tuple[int, wire.Message]], now_us: int) -> Iterator[tuple[int, wire.Message]]:
    while waiting and waiting[0][0] <= now_us:
        yield waiting.popleft()


def _together(stored: Iterable[Frames]) -> Frames:
    parts = defaultdict(list)
    for tables in stored:
        for table, rows in tables.items():
            parts[table].append(rows)
    return {table: pl.concat(each) for table, each in parts.items()}


def alarms_in(revisions: Iterable[dict[str, Any]], *, when_committed: bool = False) -> list[Alarm]:
    """Each finding that ever notified, as it stood last.

    Its time is `detected`; or else the commit that first gave it its final kind at `warning` or worse.
    """
    by_id = defaultdict(list)
    for row in revisions:
        if row["severity"] != "info":
            by_id[row["id"]].append(row)
    alarms = []
    for rows in by_id.values():
        last = rows[-1]
        committed_s = next(row["revision"] for row in rows if row["kind"] == last["kind"]) / _SECOND
        time_s = committed_s if when_committed else last["detected"].timestamp()
        gpus = members(last, "gpu_uuid") or map(str, members(last, "gpu"))
        alarms.append(
            Alarm(
                kinds=(last["kind"],),
                signs=(Sign(time_s, tuple(members(last, "node")), tuple(gpus)),),
                pages=any(row["severity"] == "critical" for row in rows),
                text=last["summary"],
                culprit=evidence_of(last).get("competing_job"),
                lost_gpu_seconds=last["lost_gpu_seconds"],
            )
        )
    return alarms
