"""One run, from its pods and from the workloads that make them. Kubernetes keeps no such record itself."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from msgspec.structs import replace

from gpulens_core.scheduling import QUEUED, RUNNING, SUSPENDED, UNFINISHED, SchedulerJob
from gpulens_producers.kubernetes.demand import MOST, MOST_GPUS, Demand
from gpulens_producers.kubernetes.members import Member
from gpulens_producers.kubernetes.objects import micros
from gpulens_producers.kubernetes.plans import Plan

# The first that any pod has is the run's. Operators delete the workers of a job that has completed.
_OUTCOMES = ("out_of_memory", "timeout", "preempted", "failed", "completed", "cancelled")
_NO_PODS = "No pods: see the workload's events"


@dataclass(slots=True)
class Run:
    identity: SchedulerJob
    members: list[Member] = field(default_factory=list)
    plans: list[Plan] = field(default_factory=list)


def describe(run: Run, before: SchedulerJob | None, shared: Mapping[str, frozenset[str]]) -> SchedulerJob:
    """`before` is the last survey's account, which remembers pods that are gone. `shared` is by node."""
    job = _timed(run, before)
    if before and before.state not in UNFINISHED and job.state not in UNFINISHED:
        return before  # tidying up after it changes nothing
    placed = _at_the_peak(run.members) if job.start else []
    if not placed:
        job = _as_asked(job, run)
    else:
        nodes = {member.node for member in placed if member.node}
        job = _with_totals(job, [(member.demand, 1) for member in placed], len(nodes))
        # A share is no GPU: three pods on one would be charged three. Agents tell what it really had.
        if any(name in shared.get(one.node or "", ()) for one in placed for name, _ in one.demand.gpus):
            job = replace(job, gpus=None)
        present = {member.node for member in run.members if member.node and not member.outcome}
        job = replace(job, nodes=tuple(sorted(present or nodes)))
    if before and before.start and (not placed or _size(before) > _size(job)):
        kept = ("gpus", "gpu_model", "cpus", "memory_bytes", "node_count")
        job = replace(job, **{name: getattr(before, name) for name in kept}, nodes=job.nodes or before.nodes)
    return job


def _timed(run: Run, before: SchedulerJob | None) -> SchedulerJob:
    members, plans = run.members, run.plans
    # A launcher or a head may get its node long before the workers get theirs.
    wants_gpus = any(demand.wants_gpus for demand, _ in _planned(run)) or any(
        member.demand.wants_gpus for member in members
    )
    start = _earliest(member.start for member in members if member.demand.wants_gpus or not wants_gpus)
    start = _earliest([start, before.start if before else None]) or _earliest(plan.start for plan in plans)
    made = [*(member.metadata for member in members), *(plan.own for plan in plans)]
    submitted = [micros(metadata.creation_timestamp) for metadata in made if metadata]
    limits = [plan.time_limit_s for plan in plans] + [member.time_limit_s for member in members]
    limit_s = max(filter(None, limits), default=None)
    job = replace(
        run.identity,
        submitted=_earliest([*submitted, start, before.submitted if before else None]),
        start=start,
        time_limit_s=limit_s and min(limit_s, MOST),
    )
    alive = [member for member in members if not member.outcome]
    if start and any(member.node for member in alive):
        return replace(job, state=RUNNING)
    if alive or any(not plan.outcome for plan in plans):
        reasons = [*(plan.reason for plan in plans), *(member.reason for member in alive)]
        reason = next(filter(None, reasons), None if alive else _NO_PODS)
        return replace(job, state=SUSPENDED if start else QUEUED, reason=reason)
    ends = [member.end for member in members] or [plan.end for plan in plans]
    return replace(
        job, state=_outcome(run), end=max(filter(None, [*ends, start, job.submitted]), default=None)
    )


def _outcome(run: Run) -> str:
    """A Job has the last word, since it tries again. Its last pods may say why it failed."""
    last_start = max((member.start or 0 for member in run.members), default=0)
    of_pods = {member.outcome for member in run.members if (member.end or 0) >= last_start}
    outcomes = {plan.outcome for plan in run.plans}
    if not outcomes or "failed" in outcomes:
        outcomes |= of_pods
    return next((outcome for outcome in _OUTCOMES if outcome in outcomes), "completed")


def _at_the_peak(members: Sequence[Member]) -> list[Member]:
    """The pods that held most at one time. A sum over all would count each retry."""
    placed = [member for member in members if member.start]
    if len(placed) < 2 or not any(member.end for member in placed):
        return placed
    steps = []
    for member in placed:
        demand, start, end = member.demand, *_span(member)
        steps += [(start, 1, demand.gpu_count, demand.cpus), (end, -1, -demand.gpu_count, -demand.cpus)]
    times, pods, gpus, cpus = zip(*sorted(steps), strict=True)
    *_, peak = max(zip(accumulate(gpus), accumulate(cpus), accumulate(pods), times, strict=True))
    return [member for member in placed if _span(member)[0] <= peak < _span(member)[1]]


def _span(member: Member) -> tuple[int, float]:
    start = member.start or 0
    return start, max(member.end, start + 1) if member.end else float("inf")


def _as_asked(job: SchedulerJob, run: Run) -> SchedulerJob:
    alive = [(member.demand, 1) for member in run.members if not member.outcome]
    pods = max(alive, _planned(run), key=lambda pods: sum(count for _, count in pods))
    pods = pods or [(member.demand, 1) for member in run.members]
    # Each pod must fit on a node, though several may come to share one.
    workers = [count for demand, count in pods if demand.wants_gpus] or [count for _, count in pods]
    return _with_totals(job, pods, sum(workers))


def _planned(run: Run) -> list[tuple[Demand, int]]:
    return [sort for plan in run.plans for sort in plan.pods]


def _with_totals(job: SchedulerJob, pods: Sequence[tuple[Demand, int]], nodes: int) -> SchedulerJob:
    gpus = min(sum(demand.gpu_count * count for demand, count in pods), MOST_GPUS)
    model = next((demand.gpu_model for demand, _ in pods if demand.gpus and demand.gpu_model), None)
    return replace(
        job,
        gpus=None if not gpus and any(demand.has_claims for demand, _ in pods) else gpus,
        gpu_model=model,
        node_count=min(nodes, MOST_GPUS),
        # A pod that asks for nothing may use anything.
        cpus=min(round(sum(demand.cpus * count for demand, count in pods), 3), MOST) or None,
        memory_bytes=min(sum(demand.memory_bytes * count for demand, count in pods), MOST) or None,
    )


def _size(job: SchedulerJob) -> tuple[int, float, int]:
    return job.gpus or 0, job.cpus or 0, job.node_count or 0


def _earliest(times: Iterable[int | None]) -> int | None:
    return min(filter(None, times), default=None)
