"""Jobs that only the scheduler knows: the last hours' recurring runs, CPU-only jobs, and jobs that wait."""

import itertools
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from gpulens_core.scheduling import QUEUED, RUNNING, SchedulerJob
from gpulens_producers.simulator.books import GPU_PARTITION, GPU_TYPE, account_of
from gpulens_producers.simulator.hosts import GIB
from gpulens_producers.simulator.layout import Layout
from gpulens_producers.simulator.scenario import GPUS_PER_NODE, Scenario

CPU_NODE, CPU_PARTITION = "sim-cpu01", "cpu"
_DAY_S = 86_400
_HOURS = 6
_RETIRED_NODE = "sim-node00"  # it ran the hourly jobs, and left the cluster before the start
_FIRST_NUMBER = 10_000_000  # beyond those of the jobs on GPUs


class _Request(NamedTuple):
    job: str
    user: str
    gpus: int
    cpus: int
    memory_gib: int
    limit_s: int
    lasts_s: int  # running or, for one that never starts, until its owner gives up


class _Hourly(NamedTuple):
    request: _Request
    used_cores: float
    peak_gib: float
    last_time: float = 1.0  # how many times longer it took


_HOURLY = (
    _Hourly(_Request("hourly-eval", "user03", 1, 8, 96, 8 * 3600, 1200), 2.1, 11),
    _Hourly(_Request("reindex-embeddings", "user07", 1, 4, 32, 2700, 1500), 3.9, 22),
    _Hourly(_Request("retrain-ranker", "user05", 1, 14, 64, 3600, 1380), 6.0, 41, last_time=1.7),
)
_CPU_ONLY = (
    _Request("clean-corpus", "user02", 0, 32, 128, 3600, 700),
    _Request("render-figures", "user09", 0, 4, 16, 1800, 240),
)


class Background:
    def __init__(self, scenario: Scenario, layout: Layout, rng: np.random.Generator) -> None:
        self._scenario = scenario
        self._layout = layout
        self._rng = rng
        self._numbers = itertools.count(_FIRST_NUMBER)
        # The whole cluster is never free, since the other jobs keep their places.
        everything = _Request(
            "scaling-study", "user11", scenario.gpus, 14 * scenario.gpus, 96 * scenario.gpus, _DAY_S, 2400
        )
        self._requests = (*_CPU_ONLY, everything)
        self._current = [self._submit(request, 0) for request in self._requests]
        self._ended = [self._past_run(hourly, hours) for hours in range(_HOURS, 0, -1) for hourly in _HOURLY]

    def survey(self, now_s: float) -> list[SchedulerJob]:
        """The unfinished, and those that have ended since the last survey. Each is followed by its like."""
        for place, request in enumerate(self._requests):
            while (current := self._current[place])[0] <= now_s:
                end_s, job = current
                state = "completed" if job.start else "cancelled"
                self._ended.append(replace(job, state=state, reason=None, end=self._scenario.micros(end_s)))
                self._current[place] = self._submit(request, end_s)
        ended, self._ended = self._ended, []
        return ended + [job for _, job in self._current]

    def _submit(self, request: _Request, now_s: float) -> tuple[float, SchedulerJob]:
        """With the time of its end."""
        job = self._queued(request, now_s)
        if not request.gpus:
            job = replace(job, state=RUNNING, reason=None, start=job.submitted, nodes=(CPU_NODE,))
        return now_s + round(request.lasts_s * self._rng.uniform(0.9, 1.1)), job

    def _past_run(self, hourly: _Hourly, hours_ago: int) -> SchedulerJob:
        request, rng = hourly.request, self._rng
        start_s = -3600 * hours_ago
        run_s = round(request.lasts_s * rng.uniform(0.96, 1.04) * (hourly.last_time if hours_ago == 1 else 1))
        return replace(
            self._queued(request, start_s - round(rng.uniform(5, 300))),
            state="completed",
            reason=None,
            start=self._scenario.micros(start_s),
            end=self._scenario.micros(start_s + run_s),
            nodes=(_RETIRED_NODE,),
            cpu_time_s=round(hourly.used_cores * run_s),
            host_memory_peak_bytes=round(hourly.peak_gib * GIB * rng.uniform(0.95, 1.05)),
        )

    def _queued(self, request: _Request, now_s: float) -> SchedulerJob:
        number = next(self._numbers)
        return SchedulerJob(
            scheduler="slurm",
            run_id=self._layout.stable_id("run", number).hex[:16],
            job_id=str(number),
            job=request.job,
            user=request.user,
            account=account_of(request.user),
            partition=GPU_PARTITION if request.gpus else CPU_PARTITION,
            state=QUEUED,
            reason="Resources",
            submitted=self._scenario.micros(now_s),
            time_limit_s=request.limit_s,
            node_count=max(1, -(-request.gpus // GPUS_PER_NODE)),
            gpus=request.gpus,
            gpu_model=GPU_TYPE if request.gpus else None,
            cpus=request.cpus,
            memory_bytes=request.memory_gib * GIB,
        )
