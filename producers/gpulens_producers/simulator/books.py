"""The scheduler's books: each run on the GPUs, and what it truly held and drew."""

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from gpulens_core.records import Subject
from gpulens_core.scheduling import RUNNING, SchedulerJob
from gpulens_producers.simulator.arrays import Floats
from gpulens_producers.simulator.hosts import CPU_LIMIT_CORES, MEMORY_LIMIT_BYTES
from gpulens_producers.simulator.jobs import Jobs
from gpulens_producers.simulator.layout import Layout
from gpulens_producers.simulator.scenario import Scenario
from gpulens_producers.simulator.workloads import WORKLOADS

GPU_PARTITION, GPU_TYPE = "gpu", "h100"
_ACCOUNTS = ("language", "vision", "science")
_WAIT_S_PER_GPU = 40  # the median
_LIMIT_IN_LIFETIMES = 8


class Use(NamedTuple):
    gpu_seconds: float = 0.0
    energy_j: float = 0.0

    def plus(self, other: "Use") -> "Use":
        return Use(self.gpu_seconds + other.gpu_seconds, self.energy_j + other.energy_j)


def account_of(user: str) -> str:
    return _ACCOUNTS[int(user.removeprefix("user")) % len(_ACCOUNTS)]


class Books:
    def __init__(self, scenario: Scenario, layout: Layout, jobs: Jobs, rng: np.random.Generator) -> None:
        self._scenario = scenario
        self._layout = layout
        self._jobs = jobs
        self._rng = rng
        self.running: dict[int, SchedulerJob] = {}  # by slot
        self.ended: list[SchedulerJob] = []  # that the poller has yet to see
        self._since_s = np.zeros(len(layout.slots))
        self._energy_j = np.zeros(len(layout.slots))
        self._closed: defaultdict[str, Use] = defaultdict(Use)

    def take_changes(self) -> None:
        for slot, at_s, outcome, owner in self._jobs.changes:
            if job := self.running.pop(slot, None):
                self.ended.append(
                    replace(self.extended(job, at_s), state=outcome, end=self._scenario.micros(at_s))
                )
                self._closed[str(job.user)] = self._closed[str(job.user)].plus(self._use(slot, at_s))
            if owner:
                self.running[slot] = self._enter(slot, at_s, owner)
                self._since_s[slot], self._energy_j[slot] = max(at_s, 0), 0
        self._jobs.changes.clear()

    def meter(self, energy_j: Floats) -> None:
        """What each GPU drew in a tick."""
        self._energy_j += self._jobs.slots.sum(energy_j)

    def use(self, now_s: float) -> dict[str, Use]:
        use = self._closed.copy()
        for slot, job in self.running.items():
            use[str(job.user)] = use[str(job.user)].plus(self._use(slot, now_s))
        return dict(sorted(use.items()))

    def extended(self, job: SchedulerJob, now_s: float) -> SchedulerJob:
        """No job is cut off: one that a fault keeps past its limit is given the time again."""
        limit_s = job.time_limit_s or math.inf
        limits = math.ceil((self._scenario.micros(now_s) - (job.start or 0)) / 1e6 / limit_s)
        return replace(job, time_limit_s=limits * limit_s) if limits > 1 else job

    def _use(self, slot: int, now_s: float) -> Use:
        held_s = float(now_s - self._since_s[slot])
        return Use(len(self._layout.slots[slot].gpus) * held_s, float(self._energy_j[slot]))

    def _enter(self, slot: int, now_s: float, owner: Subject) -> SchedulerJob:
        place = self._layout.slots[slot]
        gpus, nodes = len(place.gpus), self._layout.nodes_of(place.gpus)
        wait_s = round(_WAIT_S_PER_GPU * gpus * self._rng.lognormal(0, 1))
        return SchedulerJob(
            scheduler="slurm",
            run_id=str(owner.run_id),
            job_id=str(owner.cgroup).rpartition("_")[2],
            job=owner.job,
            user=owner.user,
            account=account_of(str(owner.user)),
            partition=GPU_PARTITION,
            state=RUNNING,
            submitted=self._scenario.micros(now_s - wait_s),
            start=self._scenario.micros(now_s),
            time_limit_s=3600 * math.ceil(_LIMIT_IN_LIFETIMES * WORKLOADS[place.workload].lifetime_s / 3600),
            nodes=tuple(self._layout.node_names[node] for node in nodes),
            node_count=len(nodes),
            gpus=gpus,
            gpu_model=GPU_TYPE,
            cpus=CPU_LIMIT_CORES * gpus,
            memory_bytes=MEMORY_LIMIT_BYTES * gpus,
        )
