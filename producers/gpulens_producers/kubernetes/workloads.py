"""Which run a pod is part of. Agents and the poller must agree, so both ask here."""

from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import replace

from gpulens_core.kubernetes_api import Resource
from gpulens_core.records import MAX_LABEL_CHARS
from gpulens_core.scheduling import SchedulerJob, kubernetes_run_id
from gpulens_core.settings.kubernetes import KubernetesSettings
from gpulens_producers.kubernetes.demand import Demand
from gpulens_producers.kubernetes.objects import Metadata, Owner

JOBS = Resource("batch/v1", "jobs")
STATEFUL_SETS = Resource("apps/v1", "statefulsets")
RAY_CLUSTERS = Resource("ray.io/v1", "rayclusters")
# The kinds that stand between pods and a workload. Any other kind is known by the reference to it alone.
_BETWEEN = {
    ("batch", "Job"): JOBS,
    ("apps", "StatefulSet"): STATEFUL_SETS,
    ("ray.io", "RayCluster"): RAY_CLUSTERS,
}
# Whatever else owns one of those makes run after run, as a CronJob does, and only lends its name.
_ONE_RUN = frozenset({"JobSet", "MPIJob", "RayJob", "Pod"})
# The GPUs of a run are compared with each other, so pods that do not work in step must be runs of their own.
_REPLICAS = frozenset({"ReplicaSet", "ReplicationController", "DaemonSet"})
_POD_BY_POD = frozenset({"LeaderWorkerSet", "Notebook", "Workflow", "SparkApplication"})
INDEPENDENT = "gpulens/independent"
# A ReplicaSet is called after its owner and this label, so it need not be read.
_HASH_LABELS = {"pod-template-hash": "Deployment", "rollouts-pod-template-hash": "Rollout"}
# Further pods of such a workload are owned by its first pod, and only a label tells their workload.
_GROUP_LABELS = {
    "leaderworkerset.sigs.k8s.io/name": "LeaderWorkerSet",
    "sparkoperator.k8s.io/app-name": "SparkApplication",
}

ReadOwner = Callable[[Resource, str, Owner], Metadata | None]  # given a namespace; None if it is gone


def owner_of(metadata: Metadata) -> Owner | None:
    return next((owner for owner in metadata.owner_references if owner.controller), None)


def is_daemon(pod: Metadata) -> bool:
    """Part of its node, and no one's job: a DaemonSet's pod, or a static one."""
    return (owner := owner_of(pod)) is not None and owner.kind in ("DaemonSet", "Node")


def trimmed(metadata: Metadata, settings: KubernetesSettings) -> Metadata:
    """With only the labels that matter here, annotations among them. A label wins."""
    keys = (*settings.user_keys, *settings.account_keys, *settings.job_keys)
    given = metadata.annotations | metadata.labels
    labels = {
        key: given[key][:MAX_LABEL_CHARS]
        for key in (*keys, *_HASH_LABELS, *_GROUP_LABELS, INDEPENDENT, "kueue.x-k8s.io/queue-name")
        if given.get(key)
    }
    return replace(metadata, labels=labels, annotations={})


def identify(pod: Metadata, demand: Demand, read: ReadOwner, settings: KubernetesSettings) -> SchedulerJob:
    """The run, with only what all of its pods have in common. All metadata here is `trimmed`."""
    owner = owner_of(pod)
    resource = owner and _BETWEEN.get((owner.api_version.partition("/")[0], owner.kind))
    between = read(resource, pod.namespace, owner) if owner and resource else None
    sources = [pod, between] if between else [pod]
    uid, job_id, name = _place(pod, owner, between, demand.wants_gpus)
    for label, kind in _GROUP_LABELS.items():
        if group := pod.labels.get(label):
            job_id, name = f"{kind}/{group}", group
    if _first(sources, [INDEPENDENT]) == "true":
        uid = pod.uid
    return SchedulerJob(
        scheduler="kubernetes",
        run_id=kubernetes_run_id(uid),
        job_id=job_id[:MAX_LABEL_CHARS],
        job=_first(sources, settings.job_keys) or name[:MAX_LABEL_CHARS],
        user=_first(sources, settings.user_keys),
        account=_first(sources, settings.account_keys),
        partition=_first(sources, ["kueue.x-k8s.io/queue-name"]),
        namespace=pod.namespace,
        container=True,
    )


def _place(
    pod: Metadata, owner: Owner | None, between: Metadata | None, wants_gpus: bool
) -> tuple[str, str, str]:
    """The UID that stands for the run, the workload as kubectl calls it, and its lasting name."""
    if owner is None or owner.kind == "Node":
        return pod.uid, f"Pod/{pod.name}", _stem(pod)
    if owner.kind in _REPLICAS:
        kind, name = _behind_replica_set(pod, owner)
        return pod.uid if wants_gpus else owner.uid, f"{kind}/{name}", name
    top = (between and owner_of(between)) or owner
    if top.kind in _POD_BY_POD:
        return pod.uid, f"{top.kind}/{top.name}", top.name
    run = top if top.kind in _ONE_RUN else owner
    return run.uid, f"{run.kind}/{run.name}", _stem(between) if between and top is owner else top.name


def _behind_replica_set(pod: Metadata, owner: Owner) -> tuple[str, str]:
    for label, kind in _HASH_LABELS.items():
        if label in pod.labels and owner.name.endswith(suffix := f"-{pod.labels[label]}"):
            return kind, owner.name.removesuffix(suffix)
    return owner.kind, owner.name


def _stem(metadata: Metadata) -> str:
    return metadata.generate_name.rstrip("-.") or metadata.name


def _first(sources: Sequence[Metadata], keys: Iterable[str]) -> str | None:
    return next((source.labels[key] for key in keys for source in sources if key in source.labels), None)
