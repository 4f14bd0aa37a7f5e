"""The plan for a stored queue, and all that had to be assumed to make it. Its time 0 is the snapshot's."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from functools import cache

from gpulens_core.errors import UserError
from gpulens_core.findings import counted
from gpulens_core.scheduling import QUEUED, RUNNING, SUSPENDED
from gpulens_core.text import duration
from gpulens_planner.plan.cluster import Row, total_of
from gpulens_planner.plan.model import Limit, Obstacle, Request, Slot
from gpulens_planner.plan.plan import OVERRUN_S, Plan
from gpulens_planner.plan.rules import Rules, owners_of
from gpulens_planner.plan.stored import Snapshot

MOST_WAITING = 20_000
_YEAR_S = 365 * 86_400
_HELD = re.compile(r"(?i)held|jobhold|depend|begintime|gated|suspend")  # no free room would start these
_ARRAY = re.compile(r"([0-9]+)_(?:\[([^%\]]*)(?:%([0-9]{1,9}))?)?")
_TASKS = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9})(?::([1-9][0-9]{0,8}))?)?")


@dataclass(frozen=True, eq=False)
class Job:
    job_id: str | None
    user: str | None = None

    def is_called(self, name: str) -> bool:
        """An array's id stands for all its tasks."""
        return self.job_id is not None and name in (self.job_id, self.job_id.partition("_")[0])


@dataclass(frozen=True)
class Answer:
    job: Job
    slot: Slot | None
    waits_for: list[Obstacle]
    after: list[Job]  # whose end makes room for it


class Outlook:
    def __init__(self, snapshot: Snapshot, rules: Rules, default_s: float) -> None:
        """`default_s` is how much longer a job with no time limit is taken to run."""
        self._snapshot, self._rules, self._default_s = snapshot, rules, default_s
        cluster = snapshot.cluster
        running = [row for row in snapshot.jobs if row["state"] != QUEUED]
        queued = [row for row in snapshot.jobs if row["state"] == QUEUED]
        self.held = {Job(_name(row)): row["reason"] for row in queued if _HELD.search(row["reason"] or "")}
        queued = [row for row in queued if not _HELD.search(row["reason"] or "")]
        if (count := sum(sum(map(len, _tasks(row))) or 1 for row in queued)) > MOST_WAITING:
            raise UserError(f"{count:,} jobs and array tasks wait, and a plan takes {MOST_WAITING:,}.")
        self.plan = Plan[Job](cluster.capacity, rules.reservations, [*rules.limits, *_throttles(queued)])
        out = [node for node, row in cluster.rows.items() if row["schedulable"] is False]
        for node in out:
            self.plan.set_out(node, True)
        self.running = [Job(_name(row), row["user"]) for row in running]
        unexplained = self._adopt(running)
        self.waiting = self._add(queued)
        self.notes = [*self._notes(running, queued, len(out), unexplained)]

    def answers(self, jobs: list[Job]) -> list[Answer]:
        """In order of start."""
        slots, ending = self.plan.slots(), defaultdict(list)
        for job, slot in (*self.plan.running().items(), *slots.items()):
            if job.job_id:
                ending[slot.end_s].append((job, set(slot.nodes)))

        def answer(job: Job) -> Answer:
            slot, obstacles = slots.get(job), self.plan.obstacles(job)
            if not (slot and any(kind == "resource" for kind, _ in obstacles)):
                return Answer(job, slot, obstacles, [])
            after = [other for other, nodes in ending[slot.start_s] if not nodes.isdisjoint(slot.nodes)]
            return Answer(job, slot, obstacles, after)

        return sorted(map(answer, jobs), key=lambda each: (not each.slot, each.slot and each.slot.start_s))

    def _adopt(self, running: list[Row]) -> int:
        """Returns on how many nodes the jobs do not account for all that is handed out."""
        shares, rest = self._snapshot.cluster.shares(running)
        for job, row, held in zip(self.running, running, shares, strict=True):
            request = Request(
                {}, self._left_s(row), shared=self._rules.shared(row["job"]), owners=_owners(row)
            )
            self.plan.adopt(job, request, held)
        for node, amounts in rest.items():
            self.plan.adopt(Job(None), Request({}, self._default_s), {node: amounts})
        return len(rest)

    def _add(self, queued: list[Row]) -> list[Job]:
        cluster, jobs = self._snapshot.cluster, []
        among_of = cache(cluster.among)
        for row in queued:
            among = among_of(row["partition"], row["gpu_model"] if row["gpus"] else None)
            fewest = row["node_count"] or 1
            counts = range(fewest, fewest + len(among) + 1)
            count, each = next(cluster.spreads(total_of(row), {}, among, counts))
            request = Request(
                each, self._left_s(row), count, among, self._rules.shared(row["job"]), _owners(row)
            )
            array = _name(row).partition("_")[0]
            for name in [f"{array}_{task}" for tasks in _tasks(row) for task in tasks] or [_name(row)]:
                jobs.append(Job(name, row["user"]))
                self.plan.add(jobs[-1], request)
        return jobs

    def _left_s(self, row: Row) -> float:
        if not _has_end(row):
            return self._default_s
        ran = self._snapshot.as_of - row["start"] if row["state"] == RUNNING and row["start"] else timedelta()
        return float(row["time_limit_s"] - ran.total_seconds())

    def _notes(self, running: list[Row], queued: list[Row], out: int, unexplained: int) -> Iterator[str]:
        yield (
            f"Each job runs to its time limit ({len(running):,} running, {len(self.waiting):,} waiting). "
            "Most end sooner, which brings starts forward."
        )
        yield "The queue goes by order of submission, with backfilling: the site's priorities are not known."
        longer = f"for another {duration(self._default_s)}"
        cases = {
            ("job", f"with no time limit, or suspended: taken to run {longer} (--default-time)."): sum(
                not _has_end(row) for row in (*running, *queued)
            ),
            ("job", f"past the time limit: taken to end in {duration(OVERRUN_S)}."): sum(
                self._left_s(row) <= 0 for row in running
            ),
            ("job", "on hold, or waiting for another job or a date: left out."): len(self.held),
            ("node", "out of service: taken to stay out (--resume)."): out,
            ("node", f"with more handed out than known jobs hold: taken to stay so {longer}."): unexplained,
        }
        yield from (f"{counted(count, noun)} {text}" for (noun, text), count in cases.items() if count)


def _has_end(row: Row) -> bool:
    """A year is Slurm's stand-in for no limit, and a suspended job's clock stands still."""
    return bool(0 < (row["time_limit_s"] or 0) < _YEAR_S and row["state"] != SUSPENDED)


def _name(row: Row) -> str:
    return str(row["job_id"] or row["run_id"])


def _owners(row: Row) -> frozenset[str]:
    owners, array = owners_of(row["user"], row["account"] or row["namespace"]), _ARRAY.match(_name(row))
    return owners | {f"array {array[1]}"} if array else owners


def _tasks(row: Row) -> list[range]:
    """An array's waiting tasks are one row, such as 81_[2-900:2%4]."""
    array = _ARRAY.match(_name(row))
    spans = _TASKS.findall(array[2] or "") if array else []
    return [range(int(first), int(last or first) + 1, int(step or 1)) for first, last, step in spans]


def _throttles(queued: list[Row]) -> Iterator[Limit]:
    for row in queued:
        if (array := _ARRAY.match(_name(row))) and (most := int(array[3] or 0)):
            yield Limit(name := f"array {array[1]}", {"jobs": most}, owners=frozenset({name}))
