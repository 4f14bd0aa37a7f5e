"""Workloads whose pods may not exist, yet or any more: Jobs, and what Kueue and Volcano hold back."""

from datetime import datetime

import msgspec
from msgspec.structs import replace

from gpulens_core.kubernetes_api import Resource
from gpulens_core.settings.kubernetes import KubernetesSettings
from gpulens_producers.kubernetes.demand import Demand, demand_of
from gpulens_producers.kubernetes.objects import Fields, Metadata, Object, Owner, Pod, Status, micros
from gpulens_producers.kubernetes.workloads import owner_of, trimmed

KUEUE = tuple(Resource(f"kueue.x-k8s.io/{version}", "workloads") for version in ("v1beta2", "v1beta1"))
VOLCANO = (Resource("batch.volcano.sh/v1alpha1", "jobs"),)
# Kueue's other kinds make Jobs or gated pods while they wait, and are known through those.
_PODLESS = frozenset(
    {"PyTorchJob", "TFJob", "JAXJob", "XGBoostJob", "PaddleJob", "MPIJob", "RayJob", "RayCluster"}
)


class Plan(msgspec.Struct, frozen=True, gc=False):
    own: Metadata
    pod: Metadata  # of a pod that it would make
    pods: tuple[tuple[Demand, int], ...]  # what each sort asks for, and how many run at once
    reason: str | None = None
    start: int | None = None
    end: int | None = None
    outcome: str | None = None
    time_limit_s: int | None = None


class _JobSpec(Fields, frozen=True):
    template: Pod = Pod()
    parallelism: int = 1
    completions: int | None = None
    suspend: bool = False
    active_deadline_seconds: int | None = None


class _JobStatus(Status, frozen=True):
    start_time: datetime | None = None
    succeeded: int = 0


class Job(Object, frozen=True):
    spec: _JobSpec = _JobSpec()
    status: _JobStatus = _JobStatus()


class _PodSet(Fields, frozen=True):
    template: Pod = Pod()
    count: int = 0  # Kueue's word
    replicas: int = 0  # Volcano's


class _QueuedSpec(Fields, frozen=True):
    pod_sets: tuple[_PodSet, ...] = ()
    tasks: tuple[_PodSet, ...] = ()


class KueueWorkload(Object, frozen=True):
    spec: _QueuedSpec = _QueuedSpec()
    status: Status = Status()


class _Phase(Fields, frozen=True):
    phase: str = "Pending"


class _VolcanoStatus(Fields, frozen=True):
    state: _Phase = _Phase()


class VolcanoJob(Object, frozen=True):
    spec: _QueuedSpec = _QueuedSpec()
    status: _VolcanoStatus = _VolcanoStatus()


def plan_of_job(job: Job, settings: KubernetesSettings) -> Plan:
    spec, status = job.spec, job.status
    count = min(spec.parallelism, spec.completions or spec.parallelism)
    plan = _plan(
        job.metadata, _as_owner("batch/v1", job.metadata), (_PodSet(spec.template, count),), settings
    )
    ending = status.condition("Complete") or status.condition("Failed")
    outcome = ending and ending.type.replace("Complete", "completed").lower()
    return replace(
        plan,
        reason="Suspended" if spec.suspend else None,
        # It is when the controller took the Job up, which stands in only once the pods are gone.
        start=micros(status.start_time) if ending and status.succeeded else None,
        end=micros(ending.last_transition_time) if ending else None,
        outcome="timeout" if ending and ending.reason == "DeadlineExceeded" else outcome,
        time_limit_s=spec.active_deadline_seconds or spec.template.spec.active_deadline_seconds,
    )


def plan_of_kueue(workload: KueueWorkload, settings: KubernetesSettings) -> Plan | None:
    owner, status = owner_of(workload.metadata), workload.status
    if not owner or owner.kind not in _PODLESS or status.condition("Finished"):
        return None
    refusal = status.condition("QuotaReserved", "False")
    plan = _plan(workload.metadata, owner, workload.spec.pod_sets, settings)
    return replace(plan, reason=refusal and refusal.explanation)


def plan_of_volcano(job: VolcanoJob, settings: KubernetesSettings) -> Plan | None:
    if job.status.state.phase != "Pending":
        return None
    return _plan(job.metadata, _as_owner(VOLCANO[0].api_version, job.metadata), job.spec.tasks, settings)


def _as_owner(api_version: str, job: Metadata) -> Owner:
    return Owner(api_version, "Job", job.name, job.uid, controller=True)


def _plan(own: Metadata, owner: Owner, sets: tuple[_PodSet, ...], settings: KubernetesSettings) -> Plan:
    template = sets[0].template.metadata if sets else Metadata()
    pod = replace(template, namespace=own.namespace, uid="", owner_references=(owner,))
    counted = ((one.template.spec, one.count or one.replicas) for one in sets)
    pods = tuple((demand_of(spec, settings.gpu_resources), count) for spec, count in counted if count > 0)
    return Plan(trimmed(own, settings), trimmed(pod, settings), pods)
