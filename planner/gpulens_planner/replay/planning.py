"""Conservative backfilling: each job is promised a start as it arrives, and no later job delays it."""

import math
from itertools import islice

from gpulens_core.errors import UserError
from gpulens_core.text import duration
from gpulens_planner.plan.model import Request
from gpulens_planner.plan.plan import Plan
from gpulens_planner.plan.rules import Rules, owners_of
from gpulens_planner.replay.amounts import Amounts
from gpulens_planner.replay.policy import Job, Policy, Pool

DEPTH = 200  # every early end moves the whole plan, so further jobs wait their turn to be planned


class Planning(Policy):
    def __init__(self, pool: Pool, rules: Rules | None = None) -> None:
        super().__init__(pool)
        self._rules = rules = rules or Rules()
        _check(rules, pool)
        self._plan = Plan[Job]({"pool": pool.named(pool.capacity)}, rules.reservations, rules.limits)
        self._unplanned: dict[Job, None] = {}

    def submitted(self, job: Job, now_s: float) -> None:
        self._unplanned[job] = None

    def withdrawn(self, job: Job, now_s: float) -> None:
        if job in self._unplanned:
            del self._unplanned[job]
        else:
            self._plan.remove(job)

    def finished(self, job: Job, now_s: float, run_s: float, used: Amounts) -> None:
        self._plan.advance(now_s)
        self._plan.remove(job)

    def decide(self, now_s: float) -> None:
        plan = self._plan
        plan.advance(now_s)
        while True:
            for job in list(islice(self._unplanned, DEPTH - len(plan.slots()))):
                self._add(job)
            due = plan.start_due()
            for job in due:
                self.pool.start(job, now_s)
            if not (due and self._unplanned):
                break
        self.wake_s = min(plan.slots().values(), default=(math.inf,))[0]

    def _add(self, job: Job) -> None:
        del self._unplanned[job]
        shared, owners = self._rules.shared(job.name), owners_of(job.user, job.group)
        if not self._plan.add(
            job, Request(self.pool.named(job.need), job.limit_s, shared=shared, owners=owners)
        ):
            rules = " and ".join(f"the {kind} {name!r}" for kind, name in self._plan.obstacles(job))
            raise UserError(
                f"Job {job.number + 1} of the trace, which asks for {duration(job.limit_s)}, could never "
                f"start under {rules}. Widen the rules."
            )


def _check(rules: Rules, pool: Pool) -> None:
    """A rule that could have no effect must not seem to cost nothing."""
    for reservation in rules.reservations:
        if reservation.nodes is not None:
            raise UserError(
                f"A replay pools the nodes, so the reservation {reservation.name!r} cannot name any. Leave "
                "`nodes` out to reserve them all, or make it a limit on all jobs."
            )
    for limit in rules.limits:
        if limit.kind == "limit" and (unknown := limit.most.keys() - {*pool.resources, "jobs"}):
            raise UserError(
                f"The limit {limit.name!r} is on {min(unknown)}, which this replay does not count."
            )
