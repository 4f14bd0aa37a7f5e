"""From one survey after another to rosters of what changed. It does no I/O and reads no clock."""

import logging
from collections.abc import Iterable, Iterator
from functools import partial
from typing import TypeVar

import msgspec

from gpulens_core.scheduling import UNFINISHED, NodeCapacity, SchedulerJob, Survey
from gpulens_core.text import printable
from gpulens_core.wire import Roster

log = logging.getLogger(__name__)

REFRESH_US = 300_000_000
ROSTER_BYTES = 256 * 2**10

Item = TypeVar("Item", SchedulerJob, NodeCapacity, tuple[str, int])


class Rosters:
    def __init__(self, cluster: str, scheduler: str) -> None:
        self._cluster, self._scheduler = cluster, scheduler
        self._jobs: dict[str, SchedulerJob] = {}
        self._nodes: dict[str, NodeCapacity] = {}
        self._ts = self._set_back_us = self._jobs_due_us = self._nodes_due_us = 0

    def of(self, survey: Survey, now_us: int, *, backlog: bool = False) -> list[Roster]:
        """To be sent in order. With a `backlog` the whole queue, which can be large, is not listed again."""
        # The later word wins, so time goes on from where it was if the clock is set back.
        self._set_back_us = max(self._set_back_us, self._ts + 1 - now_us)
        last_us, self._ts = self._ts, now_us + self._set_back_us
        jobs, nodes = {job.run_id: job for job in survey.jobs}, {node.node: node for node in survey.nodes}
        all_jobs, all_nodes = self._ts >= self._jobs_due_us and not backlog, self._ts >= self._nodes_due_us
        told_jobs = [
            job
            for name, job in jobs.items()
            if job != self._jobs.get(name) or (all_jobs and job.state in UNFINISHED)
        ]
        told_nodes = [node for name, node in nodes.items() if all_nodes or node != self._nodes.get(name)]
        gone = [
            (name, last_us)
            for name, job in self._jobs.items()
            if name not in jobs and job.state in UNFINISHED
        ]
        self._jobs, self._nodes = jobs, nodes
        self._jobs_due_us = self._ts + REFRESH_US if all_jobs else self._jobs_due_us
        self._nodes_due_us = self._ts + REFRESH_US if all_nodes else self._nodes_due_us
        roster = partial(Roster, self._cluster, self._ts)
        return [
            *(roster(jobs=part) for part in _parts(told_jobs)),
            *(roster(nodes=part) for part in _parts(told_nodes)),
            *(roster(gone=dict(part)) for part in _parts(gone)),
            *([roster(complete=self._scheduler)] if all_jobs else []),
        ]

    def start_over(self) -> None:
        """Some rosters were lost, so tell everything again."""
        self._jobs = {name: job for name, job in self._jobs.items() if job.state in UNFINISHED}
        self._jobs_due_us = self._nodes_due_us = 0


def _parts(items: Iterable[Item]) -> Iterator[list[Item]]:
    part: list[Item] = []
    size = 0
    for item in items:
        # The pipeline would reject the whole roster for one bad item.
        try:
            data = msgspec.msgpack.encode(item)
            msgspec.msgpack.decode(data, type=type(item))
        except (msgspec.MsgspecError, ValueError, OverflowError) as error:
            log.warning("Left out %s: %s.", printable(repr(item)[:200]), printable(str(error)))
            continue
        if part and size + len(data) > ROSTER_BYTES:
            yield part
            part, size = [], 0
        part.append(item)
        size += len(data)
    if part:
        yield part
