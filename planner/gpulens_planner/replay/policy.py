"""All that a policy can see and do. How long a job will run, and what it will use, is not here."""

import math
from dataclasses import dataclass, field

from gpulens_planner.replay.amounts import Amounts, fits, unpack


@dataclass(frozen=True, slots=True, eq=False)
class Job:
    """What is known of a job when it is submitted."""

    number: int  # in order of submission
    submit_s: float
    need: Amounts
    limit_s: float  # it never runs longer
    user: str | None = None
    name: str | None = None
    group: str | None = None


@dataclass(slots=True)
class Run:
    start_s: float
    holds: Amounts


@dataclass
class Pool:
    """One cluster at the present moment. Its nodes are pooled, so a job may span any of them."""

    resources: tuple[str, ...]  # the first is the one that counts: GPUs, or CPUs where there are none
    capacity: Amounts
    free: Amounts
    waiting: dict[Job, None] = field(default_factory=dict)  # in order of submission
    running: dict[Job, Run] = field(default_factory=dict)  # in order of start
    just_started: list[Job] = field(default_factory=list)

    def start(self, job: Job, now_s: float, keeps: Amounts | None = None) -> None:
        """What it does not keep of its request is lent to others, until it turns out to need more."""
        holds = job.need if keeps is None else keeps
        if not (fits(holds, self.free) and fits(holds, job.need)):
            raise ValueError(f"There is no room for job {job.number}.")
        del self.waiting[job]
        self.running[job] = Run(now_s, holds)
        self.free -= holds
        self.just_started.append(job)

    def named(self, amounts: Amounts) -> dict[str, int]:
        return unpack(self.resources, amounts)

    def share(self, amounts: Amounts) -> float:
        """The largest part of any one resource that the amounts come to."""
        pairs = zip(self.named(amounts).values(), self.named(self.capacity).values(), strict=True)
        return max((part / whole for part, whole in pairs if whole), default=0)


class Policy:
    """Hears all that happens in one moment, after the pool has changed, and then decides."""

    wake_s = math.inf  # a later time at which to decide, even if nothing has happened

    def __init__(self, pool: Pool) -> None:
        self.pool = pool

    def submitted(self, job: Job, now_s: float) -> None:
        """It joined the queue, or came back to it having been evicted."""

    def withdrawn(self, job: Job, now_s: float) -> None:
        """It left the queue, to run elsewhere."""

    def finished(self, job: Job, now_s: float, run_s: float, used: Amounts) -> None:
        """Where its use of a resource was not measured, it counts as having used all that it asked for."""

    def decide(self, now_s: float) -> None:
        """Start jobs, with `pool.start`."""
        raise NotImplementedError
