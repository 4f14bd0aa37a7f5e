"""What a scheduler says of its jobs and nodes. Times are microseconds since the Unix epoch."""

import hashlib
from typing import Annotated

import msgspec

from gpulens_core.records import Label, Micros, SmallInt

Amount = Annotated[float, msgspec.Meta(ge=0, le=2**62)]

QUEUED, RUNNING, SUSPENDED = "queued", "running", "suspended"
UNFINISHED = (QUEUED, RUNNING, SUSPENDED)
ENDED = "ended"  # it vanished or fell quiet, and no one said how it went


class SchedulerJob(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    """One run. Amounts are totals over its nodes: what it was given or, while queued, what it asks for."""

    scheduler: Label  # "slurm" or "kubernetes"
    run_id: Label
    job_id: Label | None = None  # as users know it: 123_4, or Job/train-28
    job: Label | None = None  # the name, which the runs of a recurring job share
    user: Label | None = None
    account: Label | None = None
    partition: Label | None = None
    namespace: Label | None = None
    # One of UNFINISHED, or how it ended in lower case: completed, failed, cancelled, timeout, out_of_memory…
    state: Label | None = None
    reason: Label | None = None  # why it waits
    submitted: Micros | None = None
    start: Micros | None = None
    end: Micros | None = None
    time_limit_s: Amount | None = None
    nodes: tuple[Label, ...] = ()
    node_count: SmallInt | None = None
    gpus: SmallInt | None = None  # GPUs or MIG slices; 0 for a CPU-only job
    gpu_model: Label | None = None  # the type that it asked for, in the scheduler's words
    cpus: Amount | None = None
    memory_bytes: Amount | None = None
    container: bool | None = None
    # Only accounting knows these.
    cpu_time_s: Amount | None = None
    host_memory_peak_bytes: Amount | None = None


class NodeCapacity(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    """What the scheduler may hand out on a node, and how much of that it has."""

    node: Label
    schedulable: bool  # false when it is down, drained or cordoned
    reason: Label | None = None
    partitions: tuple[Label, ...] = ()
    gpu_model: Label | None = None
    gpus: SmallInt = 0
    gpus_allocated: SmallInt = 0
    cpus: Amount | None = None
    cpus_allocated: Amount | None = None
    memory_bytes: Amount | None = None
    memory_allocated_bytes: Amount | None = None


class Survey(msgspec.Struct, frozen=True):
    """One answer of a scheduler: every unfinished job, the ended ones that it remembers, and every node."""

    jobs: list[SchedulerJob]
    nodes: list[NodeCapacity]


def slurm_run_id(job_id_raw: int | str, submitted_s: int) -> str:
    """Slurm reuses ids, and a requeued job keeps its own, but either gets a new time of submission."""
    return f"slurm-{job_id_raw}-{submitted_s}"


def kubernetes_run_id(workload_uid: str) -> str:
    return "k8s-" + hashlib.sha256(workload_uid.encode()).hexdigest()[:16]
