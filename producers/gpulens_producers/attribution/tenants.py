"""Who owns a GPU, given the jobs of its processes."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from gpulens_core.records import MAX_LABEL_CHARS, Subject
from gpulens_producers.attribution.jobs import Job
from gpulens_producers.collectors.base import GpuProcess, GpuReading
from gpulens_producers.collectors.system import known


def owned_by(subject: Subject, owner: Subject) -> Subject:
    return replace(subject, job=owner.job, run_id=owner.run_id, user=owner.user, namespace=owner.namespace)


def attribute(gpu: GpuReading, jobs: Mapping[int, Job]) -> tuple[Subject, dict[str, float]]:
    """The GPU with its owner, the tenant with most memory, and its values with the counts of tenants."""
    if gpu.processes is None:
        return gpu.subject, gpu.values
    busy = [process for process in gpu.processes if process.busy]
    told = all(process.busy is not None for process in gpu.processes)
    counts = known(
        tenant_count=_count_tenants(gpu.processes, jobs),
        busy_tenant_count=_count_tenants(busy, jobs) if told else None,
    )
    return _with_tenants(gpu.subject, gpu.processes, jobs), gpu.values | counts


def _with_tenants(subject: Subject, processes: Sequence[GpuProcess], jobs: Mapping[int, Job]) -> Subject:
    memory: defaultdict[Subject | None, int] = defaultdict(int)
    # In order of pid, so that a tie goes the same way each time.
    for process in sorted(processes, key=lambda process: process.pid):
        job = jobs.get(process.pid)
        memory[job.owner if job else None] += process.memory_bytes or 0
    owner, *others = sorted(memory, key=memory.__getitem__, reverse=True) or [None]
    if others and (names := sorted(other.job for other in others if other and other.job)):
        subject = replace(subject, other_jobs=", ".join(names)[:MAX_LABEL_CHARS])
    return owned_by(subject, owner) if owner else subject


def _count_tenants(processes: Sequence[GpuProcess], jobs: Mapping[int, Job]) -> int | None:
    """Unknown where unresolved processes may or may not be one job."""
    pids = {process.pid for process in processes}
    if len(pids) <= 1:
        return len(pids)
    return len({jobs[pid].owner for pid in pids}) if pids <= jobs.keys() else None
