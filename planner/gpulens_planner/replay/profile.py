"""The policy that learns: short jobs first, idle resources lent, and a firm promise to the oldest job."""

import math
from bisect import bisect_right
from functools import cache
from itertools import islice

from gpulens_planner.replay.amounts import Amounts, fits
from gpulens_planner.replay.backfill import DEPTH, reserve
from gpulens_planner.replay.learning import Needs, RunTimes
from gpulens_planner.replay.policy import Job, Policy, Pool

PATIENCE_S = 8 * 3600


class Profile(Policy):
    """Guesses only choose the order. The promise rests on time limits, so a bad guess cannot break it."""

    def __init__(self, pool: Pool) -> None:
        super().__init__(pool)
        self._run_times, self._needs = RunTimes(), Needs(pool.resources)
        self._expected_s: dict[Job, float] = {}  # of running jobs
        self._evicted: set[Job] = set()
        self._weight = cache(lambda need: math.sqrt(pool.share(need)))

    def submitted(self, job: Job, now_s: float) -> None:
        if self._expected_s.pop(job, None) is not None:
            self._evicted.add(job)

    def finished(self, job: Job, now_s: float, run_s: float, used: Amounts) -> None:
        self._run_times.learn(job, run_s)
        self._needs.learn(job, used)
        del self._expected_s[job]

    def decide(self, now_s: float) -> None:
        while self.pool.waiting and self._started_oldest(now_s):
            pass
        if self.pool.waiting and (due_s := _due_s(next(iter(self.pool.waiting)))) > now_s:
            self.wake_s = due_s

    def _started_oldest(self, now_s: float) -> bool:
        """Start what may start, up to the oldest job: after that the promise is to another."""
        pool, oldest = self.pool, next(iter(self.pool.waiting))
        if fits(self._wants(oldest), pool.free) and (_due_s(oldest) <= now_s or len(pool.waiting) == 1):
            self._start(oldest, now_s)
            return True
        if not (queue := self._in_order(now_s)):
            return False
        ends = [(run.start_s + job.limit_s, run.holds) for job, run in pool.running.items()]
        promise = reserve(self._wants(oldest), pool.free, ends, not_before_s=_due_s(oldest))
        hope = None  # for the best job that has to wait, going by guesses
        for job in queue:
            if not fits(wants := self._wants(job), pool.free):
                if hope is None and _due_s(job) > now_s:
                    hope = reserve(wants, pool.free, self._expected_ends(now_s))
                continue
            expected_end_s = now_s + self._run_times.guess(job)
            if hope and not hope.allows(wants, expected_end_s):
                continue
            if job is oldest:
                self._start(job, now_s)
                return True
            if promise.allows(wants, now_s + job.limit_s):
                self._start(job, now_s)
                promise.admit(wants, now_s + job.limit_s)
                if hope:
                    hope.admit(wants, expected_end_s)
        return False

    def _in_order(self, now_s: float) -> list[Job]:
        """Overdue jobs as they came, then by run time times the root of size. Empty if none fits."""
        queue, free = list(islice(self.pool.waiting, DEPTH)), self.pool.free
        if not any(fits(self._wants(job), free) for job in queue):
            return []
        overdue = bisect_right(queue, now_s, key=_due_s)
        return queue[:overdue] + sorted(
            queue[overdue:], key=lambda job: self._run_times.guess(job) * self._weight(self._wants(job))
        )

    def _wants(self, job: Job) -> Amounts:
        """No guess is risked again on a job that has already lost its work."""
        return job.need if job in self._evicted else self._needs.guess(job)

    def _start(self, job: Job, now_s: float) -> None:
        self._expected_s[job] = self._run_times.guess(job)
        self.pool.start(job, now_s, self._wants(job))

    def _expected_ends(self, now_s: float) -> list[tuple[float, Amounts]]:
        """A job that has outlived its guess is expected to run as long again."""
        ends = []
        for job, run in self.pool.running.items():
            expected_s, so_far_s = self._expected_s[job], now_s - run.start_s
            run_s = expected_s if expected_s > so_far_s else 2 * so_far_s
            ends.append((run.start_s + min(run_s, job.limit_s), run.holds))
        return ends


def _due_s(job: Job) -> float:
    return job.submit_s + PATIENCE_S
