"""The cluster's poller: it tells what the scheduler's books and its nodes hold."""

from typing import TypeVar

import numpy as np

from gpulens_core.scheduling import RUNNING, NodeCapacity, SchedulerJob
from gpulens_core.wire import Roster
from gpulens_producers.simulator.background import CPU_NODE, CPU_PARTITION, Background
from gpulens_producers.simulator.books import GPU_PARTITION, GPU_TYPE, Books
from gpulens_producers.simulator.causes import Levels
from gpulens_producers.simulator.hosts import CORES, CPU_LIMIT_CORES, MEMORY_BYTES, MEMORY_LIMIT_BYTES
from gpulens_producers.simulator.layout import Layout
from gpulens_producers.simulator.scenario import Scenario

_SURVEY_EVERY_S = 30
_REFRESH_EVERY_S = 300  # in between, only what has changed is sent
_MOST_IN_A_ROSTER = 500
_Item = TypeVar("_Item", SchedulerJob, NodeCapacity)


class Poller:
    def __init__(self, scenario: Scenario, layout: Layout, books: Books, rng: np.random.Generator) -> None:
        self._scenario = scenario
        self._layout = layout
        self._books = books
        self._background = Background(scenario, layout, rng)
        self._survey_due_s = self._refresh_due_s = 0.0
        self._sent: set[SchedulerJob | NodeCapacity] = set()

    def rosters(self, now_s: float, levels: Levels, *, last: bool) -> list[Roster]:
        if now_s < self._survey_due_s and not last:
            return []
        self._survey_due_s = now_s + _SURVEY_EVERY_S
        if now_s >= self._refresh_due_s or last:
            self._refresh_due_s, self._sent = now_s + _REFRESH_EVERY_S, set()
        books = self._books
        unseen = books.queued() if self._scenario.submissions else self._background.survey(now_s)
        jobs = [*books.ended, *(books.extended(job, now_s) for job in books.running.values()), *unseen]
        books.ended.clear()
        nodes = self._gpu_nodes(levels) + ([] if self._scenario.submissions else [_cpu_node(unseen)])
        sent, self._sent = self._sent, {*jobs, *nodes}
        cluster, ts = self._scenario.cluster, self._scenario.micros(now_s)
        return [
            *(Roster(cluster, ts, jobs=part, simulated=True) for part in _news(jobs, sent)),
            *(Roster(cluster, ts, nodes=part, simulated=True) for part in _news(nodes, sent)),
        ]

    def _gpu_nodes(self, levels: Levels) -> list[NodeCapacity]:
        nodes, taken = self._layout.nodes, np.zeros(self._scenario.gpus)
        for slot in self._books.running:
            gpus = self._layout.slots[slot].gpus
            taken[gpus.start : gpus.stop] = 1
        broken = nodes.max(levels["ecc_error"] + levels["gpu_lost"]) > 0
        columns = (self._layout.node_names, nodes.sizes.tolist(), nodes.sum(taken).tolist(), broken.tolist())
        return [
            NodeCapacity(
                node=name,
                schedulable=not drained,
                reason="GPU fault" if drained else None,
                partitions=(GPU_PARTITION,),
                gpu_model=GPU_TYPE,
                gpus=size,
                gpus_allocated=int(allocated),
                cpus=CORES * size,
                cpus_allocated=CPU_LIMIT_CORES * allocated,
                memory_bytes=MEMORY_BYTES * size,
                memory_allocated_bytes=MEMORY_LIMIT_BYTES * allocated,
            )
            for name, size, allocated, drained in zip(*columns, strict=True)
        ]


def _cpu_node(jobs: list[SchedulerJob]) -> NodeCapacity:
    running = [job for job in jobs if job.state == RUNNING]
    return NodeCapacity(
        node=CPU_NODE,
        schedulable=True,
        partitions=(CPU_PARTITION,),
        cpus=4 * CORES,
        cpus_allocated=sum(job.cpus or 0 for job in running),
        memory_bytes=2 * MEMORY_BYTES,
        memory_allocated_bytes=sum(job.memory_bytes or 0 for job in running),
    )


def _news(items: list[_Item], sent: set[SchedulerJob | NodeCapacity]) -> list[list[_Item]]:
    fresh = [item for item in items if item not in sent]
    return [fresh[first : first + _MOST_IN_A_ROSTER] for first in range(0, len(fresh), _MOST_IN_A_ROSTER)]
