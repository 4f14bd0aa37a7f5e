"""The scheduler's books: each run on the GPUs, and what it truly held and drew."""

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from gpulens_core.records import Subject
from gpulens_core.scheduling import QUEUED, RUNNING, SchedulerJob
from gpulens_producers.simulator.arrays import Floats
from gpulens_producers.simulator.hosts import CPU_LIMIT_CORES, MEMORY_LIMIT_BYTES
from gpulens_producers.simulator.jobs import Jobs
from gpulens_producers.simulator.layout import Layout
from gpulens_producers.simulator.scenario import GPUS_PER_NODE, Scenario, Submission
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
        for slot, at_s, outcome, owner, asked in self._jobs.changes:
            if job := self.running.pop(slot, None):
                self.ended.append(
                    replace(self.extended(job, at_s), state=outcome, end=self._scenario.micros(at_s))
                )
                self._closed[str(job.user)] = self._closed[str(job.user)].plus(self._use(slot, at_s))
            if owner:
                self.running[slot] = self._enter(slot, at_s, owner, asked)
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

    def queued(self) -> list[SchedulerJob]:
        return [self._request(owner, asked) for queue in self._jobs.queues.values() for owner, asked in queue]

    def _enter(self, slot: int, now_s: float, owner: Subject, asked: Submission | None) -> SchedulerJob:
        place = self._layout.slots[slot]
        gpus, nodes = len(place.gpus), self._layout.nodes_of(place.gpus)
        if asked is None:
            wait_s = round(_WAIT_S_PER_GPU * gpus * self._rng.lognormal(0, 1))
            usual_s = WORKLOADS[place.workload].lifetime_s
            limit_s = 3600 * math.ceil(_LIMIT_IN_LIFETIMES * usual_s / 3600)
            asked = Submission(now_s - wait_s, usual_s, gpus, limit_s, account=account_of(str(owner.user)))
        return replace(
            self._request(owner, asked),
            state=RUNNING,
            start=self._scenario.micros(now_s),
            nodes=tuple(self._layout.node_names[node] for node in nodes),
            node_count=len(nodes),
        )

    def _request(self, owner: Subject, asked: Submission) -> SchedulerJob:
        gpus = asked.gpus
        return SchedulerJob(
            scheduler="slurm",
            run_id=str(owner.run_id),
            job_id=str(owner.cgroup).rpartition("_")[2],
            job=owner.job,
            user=owner.user,
            account=asked.account,
            partition=GPU_PARTITION,
            state=QUEUED,
            submitted=self._scenario.micros(asked.submit_s),
            time_limit_s=asked.time_limit_s,
            node_count=math.ceil(gpus / GPUS_PER_NODE),
            gpus=gpus,
            gpu_model=GPU_TYPE,
            cpus=CPU_LIMIT_CORES * gpus,
            memory_bytes=MEMORY_LIMIT_BYTES * gpus,
        )
