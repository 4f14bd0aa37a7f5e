"""Who owns a GPU, given the jobs to which it is allocated and the jobs of its processes."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from msgspec.structs import replace

from gpulens_core.records import MAX_LABEL_CHARS, Subject
from gpulens_producers.attribution.jobs import Job
from gpulens_producers.collectors.base import GpuProcess, GpuReading
from gpulens_producers.collectors.system import known


def owned_by(subject: Subject, owner: Subject) -> Subject:
    return replace(subject, job=owner.job, run_id=owner.run_id, user=owner.user, namespace=owner.namespace)


def attribute(
    gpu: GpuReading,
    jobs: Mapping[int, Job],
    holders: Sequence[Subject] = (),
    all_holders: Collection[Subject] = (),
) -> tuple[Subject, dict[str, float]]:
    """The GPU with its one owner and its other tenants, and its values with the counts of tenants."""
    owner, *others = _rank(gpu.processes or (), jobs, holders, all_holders) or [None]
    subject = gpu.subject
    if names := sorted(other.job for other in others if other and other.job):
        subject = replace(subject, other_jobs=", ".join(names)[:MAX_LABEL_CHARS])
    subject = owned_by(subject, owner) if owner else subject
    if gpu.processes is None:
        return subject, gpu.values | known(tenant_count=len(holders) or None)
    busy = [process for process in gpu.processes if process.busy]
    told = all(process.busy is not None for process in gpu.processes)
    counts = known(
        tenant_count=_count_tenants(gpu.processes, jobs),
        busy_tenant_count=_count_tenants(busy, jobs) if told else None,
    )
    return subject, gpu.values | counts


def _rank(
    processes: Sequence[GpuProcess],
    jobs: Mapping[int, Job],
    holders: Sequence[Subject],
    all_holders: Collection[Subject],
) -> list[Subject | None]:
    """The tenants, owner first; None stands for those that are unknown.

    First come holders that use the GPU. Next, users that hold another of the node's GPUs: where devices are
    not fenced off, jobs swap them. Then holders that do not use it, and last all other users, such as an MPS
    server. Within each, most memory decides.
    """
    memory: defaultdict[Subject | None, int] = defaultdict(int)
    # In order of pid, so that a tie goes the same way each time.
    for process in sorted(processes, key=lambda process: process.pid):
        job = jobs.get(process.pid)
        memory[job.owner if job else None] += process.memory_bytes or 0
    users = sorted(memory, key=memory.__getitem__, reverse=True)
    if not holders:
        return users
    ranks = ([u for u in users if u in holders], [u for u in users if u in all_holders], holders, users)
    return [*dict.fromkeys(tenant for rank in ranks for tenant in rank)]


def _count_tenants(processes: Sequence[GpuProcess], jobs: Mapping[int, Job]) -> int | None:
    """Unknown where unresolved processes may or may not be one job."""
    pids = {process.pid for process in processes}
    if len(pids) <= 1:
        return len(pids)
    return len({jobs[pid].owner.run_id for pid in pids}) if pids <= jobs.keys() else None
