"""What the poller keeps of a pod: a small part of it."""

import sys

import msgspec

from gpulens_core.records import MAX_LABEL_CHARS
from gpulens_core.settings.kubernetes import KubernetesSettings
from gpulens_producers.kubernetes.demand import Demand, demand_of
from gpulens_producers.kubernetes.objects import Metadata, Pod, micros
from gpulens_producers.kubernetes.workloads import is_daemon, trimmed


class Member(msgspec.Struct, frozen=True, gc=False):
    metadata: Metadata | None  # None for a daemon with no GPU, which only takes room on its node
    demand: Demand
    node: str | None = None
    start: int | None = None  # since when it has a node
    end: int | None = None
    outcome: str | None = None  # None until it has ended
    reason: str | None = None  # why it has no node
    time_limit_s: int | None = None


def member_of(pod: Pod, settings: KubernetesSettings) -> Member:
    spec, demand = pod.spec, demand_of(pod.spec, settings.gpu_resources)
    scheduled = pod.status.condition("PodScheduled")
    placed = pod.status.start_time or (scheduled and scheduled.last_transition_time)
    start = micros(placed or pod.metadata.creation_timestamp) if spec.node_name else None
    end = _end(pod, start) if pod.ended else None
    return Member(
        metadata=None
        if is_daemon(pod.metadata) and not demand.wants_gpus
        else trimmed(pod.metadata, settings),
        demand=demand,
        node=spec.node_name and sys.intern(spec.node_name),
        start=start,
        end=end,
        outcome=_outcome(pod, end) if pod.ended else None,
        reason=None if spec.node_name else _why_unplaced(pod),
        time_limit_s=spec.active_deadline_seconds,
    )


def deleted(member: Member, now_us: int) -> Member:
    """One that is deleted before it has a node, or by force, never reaches a last phase."""
    if member.outcome:
        return member
    return msgspec.structs.replace(member, outcome="cancelled", end=max(now_us, member.start or 0))


def _end(pod: Pod, start: int | None) -> int | None:
    status = pod.status
    states = (one.state.terminated for one in (*status.init_container_statuses, *status.container_statuses))
    finished = [micros(state.finished_at) for state in states if state]
    # A pod that the kubelet turned away, or whose node was lost, has no container that ended.
    times = finished if any(finished) else [micros(one.last_transition_time) for one in status.conditions]
    return max(filter(None, [*times, start]), default=micros(pod.metadata.creation_timestamp))


def _outcome(pod: Pod, end: int | None) -> str:
    status, metadata = pod.status, pod.metadata
    disruption = status.condition("DisruptionTarget")
    if disruption and disruption.reason == "PreemptionByScheduler":
        return "preempted"
    if (deadline := micros(metadata.deletion_timestamp)) and end:
        asked_to_stop = deadline - metadata.deletion_grace_period_seconds * 10**6
        # Times are whole seconds, and an operator may tidy a finished pod away within one.
        if end > asked_to_stop or (end == asked_to_stop and status.phase == "Failed"):
            return "cancelled"
    if status.phase == "Succeeded":
        return "completed"
    if status.reason == "DeadlineExceeded":
        return "timeout"
    ends = (one.state.terminated for one in (*status.init_container_statuses, *status.container_statuses))
    return "out_of_memory" if any(one and one.reason == "OOMKilled" for one in ends) else "failed"


def _why_unplaced(pod: Pod) -> str | None:
    if gates := pod.spec.scheduling_gates:
        return f"Gated: {', '.join(gate.name for gate in gates)}"[:MAX_LABEL_CHARS]
    unplaced = pod.status.condition("PodScheduled", "False")
    return unplaced.explanation if unplaced else None
