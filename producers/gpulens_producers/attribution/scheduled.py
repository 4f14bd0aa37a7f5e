"""A scheduler's allocations, as the owners of GPUs, processes and cgroups."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from msgspec.structs import replace

from gpulens_core.records import Subject
from gpulens_core.scheduling import SchedulerJob
from gpulens_producers.attribution.allocations import (
    Allocation,
    Device,
    Instance,
    LocalScheduler,
    Minor,
    Stale,
)
from gpulens_producers.attribution.jobs import Job
from gpulens_producers.collectors.base import GpuReading, Reading

_MAX_NODES_TOLD = 64  # else each of a job's thousands of nodes would list all the others


class AllocationCollector:
    """Keeps the scheduler's last word. It is only ever replaced whole, so other threads may read it."""

    name = "scheduler"

    def __init__(self, scheduler: LocalScheduler) -> None:
        self.scheduler = scheduler
        self.allocations: Mapping[str, Allocation] = {}

    def collect(self, now_us: int) -> Reading:
        try:
            self.allocations = dict(self.scheduler.allocations(now_us))
        except Stale as error:
            self.allocations = dict(error.allocations)
            raise
        return Reading()


def owner_of(job: SchedulerJob) -> Subject:
    return Subject(job=job.job, run_id=job.run_id, user=job.user, namespace=job.namespace)


def jobs_of_processes(
    commands: Mapping[int, Job],
    cgroups: Mapping[int, Collection[str]],
    scheduler: LocalScheduler,
    allocations: Mapping[str, Allocation],
) -> dict[int, Job]:
    """A process in an allocation's cgroup is that job's, and nobody's until the scheduler has named it."""
    jobs = {}
    for pid, command in commands.items():
        key, cgroup = next(filter(None, map(scheduler.locate, cgroups.get(pid, ()))), (None, None))
        if key is None:
            jobs[pid] = command
        elif allocation := allocations.get(key):
            jobs[pid] = Job(owner_of(allocation.job), cgroup=allocation.cgroup or cgroup)
    return jobs


def jobs_with_cgroups(allocations: Mapping[str, Allocation]) -> frozenset[Job]:
    return frozenset(
        Job(owner_of(each.job), cgroup=each.cgroup) for each in allocations.values() if each.cgroup
    )


def holders(gpus: Sequence[GpuReading], allocations: Mapping[str, Allocation]) -> list[list[Subject]]:
    """For each GPU or slice, the jobs to which it is allocated, the oldest first."""
    by_device = defaultdict(list)
    for allocation in allocations.values():
        for device in allocation.devices:
            by_device[device].append(allocation.job)
    # A GPU that is split is counted by its slices alone.
    split = {gpu.subject.parent_uuid for gpu in gpus} - {None}
    names = ([] if gpu.subject.gpu_uuid in split else _names(gpu) for gpu in gpus)
    held = ([job for name in each for job in by_device.get(name, ())] for each in names)
    return [[*dict.fromkeys(map(owner_of, sorted(jobs, key=_seniority)))] for jobs in held]


def _seniority(job: SchedulerJob) -> tuple[int, str]:
    return job.start or 0, job.run_id


def _names(gpu: GpuReading) -> list[Device]:
    """Whatever a scheduler may call it. Whoever has a whole GPU has its slices too."""
    parent, instance = gpu.subject.parent_uuid, gpu.gpu_instance
    names: list[Device] = [*filter(None, (gpu.subject.gpu_uuid, parent))]
    if gpu.minor is not None:
        names += {Minor(gpu.minor), Minor(gpu.minor, instance)}
    if parent and instance is not None:
        names.append(Instance(parent, instance))
    return names


class Newcomers:
    def __init__(self) -> None:
        self._told: Collection[str] = ()

    def among(self, allocations: Mapping[str, Allocation]) -> list[SchedulerJob]:
        """The runs that were not here at the last call."""
        jobs = {allocation.job.run_id: allocation.job for allocation in allocations.values()}
        new = [job for run_id, job in jobs.items() if run_id not in self._told]
        self._told = jobs.keys()
        return [replace(job, nodes=()) if len(job.nodes) > _MAX_NODES_TOLD else job for job in new]
