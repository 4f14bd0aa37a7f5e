"""What both of sacct's formats are read into, and how a job's steps are folded into it."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

from msgspec.structs import replace

from gpulens_core.records import YEAR_2200_US
from gpulens_core.scheduling import QUEUED, UNFINISHED, SchedulerJob
from gpulens_producers.slurm.notation import gpus_of_tres
from gpulens_producers.slurm.squeue import label

_STATES = {"pending": QUEUED, "completing": "running", "configuring": "running", "resizing": "resized"}
_KNOWN_STATES = (
    *("pending", "running", "suspended", "completed", "cancelled", "failed", "timeout", "out_of_memory"),
    *("node_fail", "preempted", "requeued", "boot_fail", "deadline", "resizing", "revoked", "completing"),
)
_MAX_COUNT = 2**31 - 1


class Step(NamedTuple):
    cpu_time_s: float | None
    node_memory_bytes: float  # infinite where it could be anything
    nodes: tuple[str, ...]
    start_us: int | None
    end_us: int | None


@dataclass
class Record:
    """One run. `job.run_id` is the poller's and the agents' only if `has_raw_id`."""

    job: SchedulerJob
    cluster: str | None
    elapsed_s: float | None  # without the time for which it was suspended
    has_raw_id: bool = True


@dataclass
class Accounts:
    """All that a file holds."""

    records: list[Record] = field(default_factory=list)
    steps: int = 0
    stray_steps: int = 0  # without their job's own line
    rejected: list[str] = field(default_factory=list)  # where, and why
    notices: list[str] = field(default_factory=list)
    has_local_times: bool = False


def node_memory(
    task_peak: float | None, total: float | None, nodes: float | None, tasks: float | None
) -> float:
    """Slurm keeps the largest task's peak, and the sum of all. Too low a figure would give harmful advice."""
    if total or not task_peak:
        return max(task_peak or 0, (total or 0) / (nodes or 1))
    return task_peak * math.ceil(tasks / (nodes or 1)) if tasks else math.inf


def with_steps(job: SchedulerJob, steps: Iterable[Step]) -> SchedulerJob:
    """A job's own CPU time already includes its steps'. Zero means that it was not gathered."""
    steps = list(steps)
    peak = max((step.node_memory_bytes for step in steps), default=0)
    if len(steps) > 1 and peak < math.inf:
        # Their peaks need not have coincided, and Slurm would not have let them pass the request.
        given = job.memory_bytes / (job.node_count or 1) if job.memory_bytes else math.inf
        peak = max(peak, min(_most_at_once(steps), given))
    cpu_time_s = job.cpu_time_s or sum(step.cpu_time_s or 0 for step in steps)
    known_peak = peak if 0 < peak < math.inf else None
    return replace(job, cpu_time_s=cpu_time_s or None, host_memory_peak_bytes=known_peak)


def _most_at_once(steps: list[Step]) -> float:
    """Steps that run side by side on a node share the job's memory there."""
    changes: defaultdict[str, list[tuple[float, float]]] = defaultdict(list)
    for step in (step for step in steps if step.node_memory_bytes):
        size = step.node_memory_bytes
        for node in step.nodes or ("",):
            changes[node] += (step.start_us or 0, size), (step.end_us or math.inf, -size)
    return max((max(accumulate(size for _, size in sorted(each))) for each in changes.values()), default=0)


def settled(job: SchedulerJob, given: dict[str, float], asked: dict[str, float]) -> SchedulerJob:
    """With its resources, and without what accounting fills in for a job that has not got so far."""
    started = job.start is not None and job.state != QUEUED and not (job.start == job.end and job.nodes == ())
    tres = asked | given
    gpus, model = gpus_of_tres(given)
    return replace(
        job,
        start=job.start if started else None,
        end=None if job.state in UNFINISHED else job.end,
        reason=job.reason if job.state == QUEUED else None,
        nodes=job.nodes if started else (),
        # History cannot show that a job still waits, so only GPUs that were given are counted.
        gpus=min(gpus, _MAX_COUNT) if given and started else None,
        gpu_model=label(model or gpus_of_tres(asked)[1] or ""),
        node_count=min(int(tres.get("node") or job.node_count or len(job.nodes)), _MAX_COUNT) or None,
        cpus=tres.get("cpu") or job.cpus or None,
        memory_bytes=tres.get("mem") or job.memory_bytes or None,
    )


def state_of(text: str) -> str:
    """From "CANCELLED by 1000", and the like."""
    word = text.strip().partition(" ")[0].removesuffix("+").lower()
    if word not in _KNOWN_STATES:
        raise ValueError(f"{text[:40]!r} is not a state of a Slurm job")
    return _STATES.get(word, word)


def micros(seconds: float | None) -> int | None:
    if seconds and not 0 < seconds * 10**6 < YEAR_2200_US:
        raise ValueError("a time is not between 1970 and 2200")
    return int(seconds) * 10**6 if seconds else None
