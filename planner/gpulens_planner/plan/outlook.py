"""The plan for a stored queue, and all that had to be assumed to make it. Its time 0 is the snapshot's."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from gpulens_core.errors import UserError
from gpulens_core.findings import counted
from gpulens_core.scheduling import QUEUED
from gpulens_core.text import duration
from gpulens_planner.plan.cluster import Cluster, Row, resources
from gpulens_planner.plan.model import Limit, Obstacle, Request, Resources, Slot
from gpulens_planner.plan.plan import OVERRUN_S, Plan
from gpulens_planner.plan.rules import Rules, owners_of
from gpulens_planner.plan.stored import Snapshot

MOST_WAITING = 20_000
_HELD = re.compile(r"(?i)held|hold|depend|begintime|gated|suspend")  # no free room would start these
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
        shares, rest = _shares(self._snapshot.cluster, running)
        for job, row, held in zip(self.running, running, shares, strict=True):
            request = Request({}, self._left_s(row), shared=self._shared(row), owners=_owners(row))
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
            count, each = cluster.spread(_total(row), {}, among, range(fewest, fewest + len(among) + 1))
            request = Request(each, self._left_s(row), count, among, self._shared(row), _owners(row))
            array = _name(row).partition("_")[0]
            for name in [f"{array}_{task}" for tasks in _tasks(row) for task in tasks] or [_name(row)]:
                jobs.append(Job(name, row["user"]))
                self.plan.add(jobs[-1], request)
        return jobs

    def _left_s(self, row: Row) -> float:
        limit_s: float | None = row["time_limit_s"]
        if limit_s and row["start"]:
            return limit_s - float((self._snapshot.as_of - row["start"]).total_seconds())
        return limit_s or self._default_s

    def _shared(self, row: Row) -> Resources:
        return self._rules.shared(row["job"])

    def _notes(self, running: list[Row], queued: list[Row], out: int, unexplained: int) -> Iterator[str]:
        yield (
            f"Each job runs to its time limit ({len(running):,} running, {len(self.waiting):,} waiting). "
            "Most end sooner, which brings starts forward."
        )
        yield "The queue goes by order of submission, with backfilling: the site's priorities are not known."
        longer = f"for another {duration(self._default_s)}"
        cases = {
            ("job", f"with no time limit: taken to run {longer} (--default-time)."): sum(
                not row["time_limit_s"] for row in (*running, *queued)
            ),
            ("job", f"past the time limit: taken to end in {duration(OVERRUN_S)}."): sum(
                self._left_s(row) <= 0 for row in running
            ),
            ("job", "on hold, or waiting for another job or a date: left out."): len(self.held),
            ("node", "out of service: taken to stay out (--resume)."): out,
            ("node", f"with more handed out than known jobs hold: taken to stay so {longer}."): unexplained,
        }
        yield from (f"{counted(count, noun)} {text}" for (noun, text), count in cases.items() if count)


def _shares(cluster: Cluster, running: list[Row]) -> tuple[list[dict[str, Resources]], dict[str, Resources]]:
    """What each job holds on each of its nodes, and what is handed out there beyond that.

    Only a job's total is recorded, so those on several nodes divide what the others leave of a node's figure.
    """
    left = {node: Counter(cluster.allocated(node)) for node in cluster.rows}
    even: dict[str, Counter[str]] = defaultdict(Counter)
    parts = [
        {name: amount // len(row["nodes"] or [0]) for name, amount in _total(row).items()} for row in running
    ]
    places = [[node for node in row["nodes"] or () if node in left] for row in running]
    for part, nodes in zip(parts, places, strict=True):
        for node in nodes:
            (even[node].update if len(nodes) > 1 else left[node].subtract)(part)

    def scaled(part: Resources, node: str) -> Resources:
        known = +left[node]
        return {
            name: n * known[name] // even[node][name] if n and known[name] else n for name, n in part.items()
        }

    shares = [
        {node: scaled(part, node) if len(nodes) > 1 else part for node in nodes}
        for part, nodes in zip(parts, places, strict=True)
    ]
    rest = {node: {name: n for name, n in (+left[node]).items() if not even[node][name]} for node in left}
    return shares, {node: amounts for node, amounts in rest.items() if amounts}


def _total(row: Row) -> Resources:
    return resources(row["gpus"], row["cpus"], row["memory_requested_bytes"])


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
