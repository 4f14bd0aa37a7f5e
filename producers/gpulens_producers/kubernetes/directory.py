"""What the API server has said of one node's pods and devices."""

from collections.abc import Container
from functools import cache
from typing import NamedTuple

from gpulens_core.kubernetes_api import PODS, KubernetesApi, KubernetesError, Resource, unless_absent
from gpulens_core.scheduling import SchedulerJob
from gpulens_core.settings.kubernetes import KubernetesSettings
from gpulens_producers.kubernetes import dra
from gpulens_producers.kubernetes.demand import demand_of
from gpulens_producers.kubernetes.objects import Metadata, Object, Owner, Pod
from gpulens_producers.kubernetes.workloads import identify, is_daemon, trimmed


class KnownPod(NamedTuple):
    name: tuple[str, str]  # with its namespace first
    job: SchedulerJob
    is_daemon: bool


class Directory:
    def __init__(self, settings: KubernetesSettings, node: str) -> None:
        self.pods: dict[str, KnownPod] = {}  # by the UID in their cgroup's name, the newest last
        self.uuids: dict[dra.Claimed, str | None] = {}
        self._settings, self._node = settings, node
        self._api = KubernetesApi(settings)
        self._has_seen_pods = False

    def read_pods(self, live: Container[str] | None) -> None:
        """Learn the pods that are new. Without `live`, the API server also says which have ended."""
        listed = {_cgroup_uid(pod): pod for pod in self._list_pods()}
        if live is None:
            self.pods = {uid: pod for uid, pod in self.pods.items() if uid in listed}
        read, refusal = cache(self._read_owner), None
        for uid, pod in listed.items():
            if uid in self.pods or (live is not None and uid not in live):
                continue
            metadata = trimmed(pod.metadata, self._settings)
            demand = demand_of(pod.spec, self._settings.gpu_resources)
            try:
                job = identify(metadata, demand, read, self._settings)
            except KubernetesError as error:
                # A guess would split a run in two. Pods of other kinds need not wait for this right.
                if error.status != 403:
                    raise
                refusal = error
            else:
                self.pods[uid] = KnownPod((metadata.namespace, metadata.name), job, is_daemon(metadata))
        if refusal:
            raise refusal

    def read_devices(self) -> None:
        query = {"fieldSelector": f"spec.nodeName={self._node}", "resourceVersion": "0"}
        for resource in dra.SLICES:
            with unless_absent():
                for one in self._api.list(resource, dra.Slice, **query):
                    self.uuids |= {device.name: device.uuid for device in dra.offered(one)}
                return

    def _list_pods(self) -> list[Pod]:
        # Version 0 is answered from the server's memory, which is indexed by node, and never from etcd.
        selector = f"spec.nodeName={self._node},status.phase!=Succeeded,status.phase!=Failed"
        pods = list(self._api.list(PODS, Pod, fieldSelector=selector, resourceVersion="0"))
        if not pods and not self._has_seen_pods:
            fix = "Set agent.node to the node's name in `kubectl get nodes`."
            raise KubernetesError(f"the API server knows no pod on a node called {self._node}", fix)
        self._has_seen_pods = True
        return pods

    def _read_owner(self, resource: Resource, namespace: str, owner: Owner) -> Metadata | None:
        with unless_absent():
            found = self._api.get(resource, owner.name, Object, namespace).metadata
            if found.uid == owner.uid:
                return trimmed(found, self._settings)
        return None


def _cgroup_uid(pod: Pod) -> str:
    """What the API server has of a static pod is a mirror, with a UID of its own."""
    mirrored = is_daemon(pod.metadata) and pod.metadata.annotations.get("kubernetes.io/config.mirror")
    return mirrored or pod.metadata.uid
