"""The classic policies: a queue in some order, with or without backfilling behind its first job."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, takewhile

from gpulens_planner.replay.amounts import Amounts, fits
from gpulens_planner.replay.policy import Job, Policy, Pool

# Like a real scheduler, each decision looks only so far down the queue. It keeps an overloaded replay quick.
DEPTH = 500
_HALF_LIFE_S = 7 * 86_400
_OVERDUE_S = 86_400


class FirstCome(Policy):
    def decide(self, now_s: float) -> None:
        pool = self.pool
        while pool.waiting and fits((job := next(iter(pool.waiting))).need, pool.free):
            pool.start(job, now_s)


class Easy(Policy):
    """Jobs start in order. Others may pass the first that has to wait, if they do not delay it."""

    def decide(self, now_s: float) -> None:
        while queue := list(islice(self.queue(now_s), DEPTH)):
            for place, job in enumerate(queue):
                if not fits(job.need, self.pool.free):
                    self.backfill(job, queue[place + 1 :], now_s)
                    return
                self.pool.start(job, now_s)

    def queue(self, now_s: float) -> Iterable[Job]:
        return self.pool.waiting

    def backfill_order(self, jobs: list[Job]) -> list[Job]:
        return jobs

    def backfill(self, first: Job, others: list[Job], now_s: float) -> None:
        pool = self.pool
        # The plain comparison spares most of the calls, in the hottest loop of a replay.
        if not (others := [job for job in others if job.need <= pool.free and fits(job.need, pool.free)]):
            return
        ends = [(run.start_s + job.limit_s, run.holds) for job, run in pool.running.items()]
        reservation = reserve(first.need, pool.free, ends)
        for job in self.backfill_order(others):
            if fits(job.need, pool.free) and reservation.allows(job.need, now_s + job.limit_s):
                pool.start(job, now_s)
                reservation.admit(job.need, now_s + job.limit_s)


class ShortestBackfilledFirst(Easy):
    def backfill_order(self, jobs: list[Job]) -> list[Job]:
        return sorted(jobs, key=lambda job: job.limit_s)


class FairShare(Easy):
    """EASY, with the users who have lately had least of the cluster first, after any overdue jobs."""

    def __init__(self, pool: Pool) -> None:
        super().__init__(pool)
        self._queues: defaultdict[str | None, dict[Job, None]] = defaultdict(dict)
        self._uses: defaultdict[str | None, _Use] = defaultdict(_Use)

    def submitted(self, job: Job, now_s: float) -> None:
        self._queues[job.user][job] = None

    def withdrawn(self, job: Job, now_s: float) -> None:
        del self._queues[job.user][job]
        if not self._queues[job.user]:
            del self._queues[job.user]

    def finished(self, job: Job, now_s: float, run_s: float, used: Amounts) -> None:
        self._uses[job.user].change(-self.pool.share(job.need), now_s)

    def decide(self, now_s: float) -> None:
        super().decide(now_s)
        for job in self.pool.just_started:
            self.withdrawn(job, now_s)
            self._uses[job.user].change(self.pool.share(job.need), now_s)

    def queue(self, now_s: float) -> Iterator[Job]:
        waiting, overdue_s = self.pool.waiting, now_s - _OVERDUE_S
        yield from takewhile(lambda job: job.submit_s <= overdue_s, waiting)
        for user in sorted(self._queues, key=lambda user: self._uses[user].at(now_s)):
            yield from (job for job in self._queues[user] if job.submit_s > overdue_s and job in waiting)


class _Use:
    """A user's share of the cluster, averaged over a past that fades."""

    def __init__(self) -> None:
        self._mean = self._share = self._since_s = 0.0

    def at(self, now_s: float) -> float:
        fading = math.exp2(min(0, self._since_s - now_s) / _HALF_LIFE_S)
        return self._share + (self._mean - self._share) * fading

    def change(self, share: float, now_s: float) -> None:
        self._mean, self._share, self._since_s = self.at(now_s), self._share + share, now_s


@dataclass(slots=True)
class Reservation:
    start_s: float
    spare: Amounts  # what will be free then, beside the reserved job

    def allows(self, need: Amounts, end_s: float) -> bool:
        return end_s <= self.start_s or fits(need, self.spare)

    def admit(self, holds: Amounts, end_s: float) -> None:
        if end_s > self.start_s:
            self.spare -= holds


def reserve(
    need: Amounts, free: Amounts, ends: list[tuple[float, Amounts]], not_before_s: float = -math.inf
) -> Reservation:
    """At the first time when enough of the running jobs will have ended."""
    start_s = not_before_s
    for end_s, holds in sorted(ends):
        if end_s > start_s and fits(need, free):
            break
        start_s, free = max(start_s, end_s), free + holds
    return Reservation(start_s, free - need)
