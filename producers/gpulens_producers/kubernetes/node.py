"""A node's pods and their GPUs.

The kernel says which pods live, the kubelet what they hold, and the API server whose they are. Only the last
is shared between nodes, and it is asked only about what is new.
"""

from collections.abc import Mapping

from gpulens_core.kubernetes_api import KubernetesError
from gpulens_core.settings.kubernetes import KubernetesSettings
from gpulens_producers.attribution.allocations import Allocation, Device, Stale
from gpulens_producers.collectors.base import Unavailable
from gpulens_producers.collectors.system import System
from gpulens_producers.kubernetes import cgroups
from gpulens_producers.kubernetes.directory import Directory
from gpulens_producers.kubernetes.dra import Claimed
from gpulens_producers.kubernetes.kubelet import Holdings, read_holdings
from gpulens_producers.kubernetes.pacing import Pacing

LOOK_S = 1.0
KUBELET_S = 10.0
BLIND_S = 60.0  # how often to list the pods where their cgroups cannot be seen


class KubernetesNode:
    name = "kubernetes"

    def __init__(self, settings: KubernetesSettings, system: System, node: str) -> None:
        self._settings, self._system = settings, system
        self._directory = Directory(settings, node)
        self._pacing = Pacing()
        self._live: dict[str, str] | None = None
        self._holdings: Holdings = {}
        self._allocations: dict[str, Allocation] = {}
        self._daemons: frozenset[str] = frozenset()  # with no GPU they are no jobs, here as in the poller
        self._kubelet_trouble: Unavailable | None = None
        self._api_trouble: KubernetesError | None = None
        self._look_due_s = self._kubelet_due_s = self._list_due_s = float("-inf")

    def locate(self, cgroup: str) -> tuple[str, str] | None:
        found = cgroups.locate(cgroup)
        return None if found and found[0] in self._daemons else found

    def allocations(self, now_us: int) -> Mapping[str, Allocation]:
        now_s = self._system.clock()
        # Samples are a little early or late, and one a second must not halve the pace.
        if now_s >= self._look_due_s - LOOK_S / 4:
            self._look_due_s = now_s + LOOK_S
            self._see_cgroups()
            self._ask_kubelet(now_s)
            self._ask_server(now_s)
            self._allocations = self._join()
            self._daemons = frozenset(self._directory.pods.keys() - self._allocations.keys())
        if trouble := self._api_trouble or self._kubelet_trouble:
            raise Stale(trouble.reason, trouble.fix, self._allocations)
        return self._allocations

    def _see_cgroups(self) -> None:
        live = cgroups.live_pods(self._system.sys)
        if live is not None and live != self._live:
            self._kubelet_due_s = float("-inf")
            for uid in self._directory.pods.keys() - live.keys():
                # Or a pod that is remade under this name would inherit the GPUs while the kubelet is away.
                self._holdings.pop(self._directory.pods.pop(uid).name, None)
        self._live = live

    def _ask_kubelet(self, now_s: float) -> None:
        if now_s < self._kubelet_due_s:
            return
        self._kubelet_due_s = now_s + KUBELET_S
        try:
            holdings = read_holdings(self._settings)
        except Unavailable as error:
            self._kubelet_trouble = error
            return
        directory = self._directory
        if self._live is None and holdings != self._holdings:
            # A pod keeps its devices for life, so where a name's have changed it is another pod's name.
            changed = {name for name, devices in self._holdings.items() if holdings.get(name) != devices}
            directory.pods = {uid: pod for uid, pod in directory.pods.items() if pod.name not in changed}
            self._list_due_s = now_s
        self._holdings, self._kubelet_trouble = holdings, None
        # A free device's name may come to stand for another MIG slice.
        directory.uuids = {name: directory.uuids[name] for name in self._claimed() & directory.uuids.keys()}

    def _ask_server(self, now_s: float) -> None:
        pods, devices = self._unknown(now_s)
        if not pods and not devices:
            self._api_trouble = None
        if not self._pacing.is_due(now_s, pods | devices):
            return
        try:
            if pods:
                self._directory.read_pods(self._live)
                self._list_due_s = now_s + BLIND_S
            if devices:
                self._directory.read_devices()
            self._api_trouble = None
        except KubernetesError as error:
            self._api_trouble = error
        pods, devices = self._unknown(now_s)
        self._pacing.asked(self._system.clock(), pods | devices, failed=self._api_trouble is not None)

    def _unknown(self, now_s: float) -> tuple[set[str], set[Claimed]]:
        if self._live is not None:
            pods = self._live.keys() - self._directory.pods.keys()
        else:
            pods = {"any"} if now_s >= self._list_due_s else set()
        return pods, self._claimed() - self._directory.uuids.keys()

    def _claimed(self) -> set[Claimed]:
        return {device for held in self._holdings.values() for device in held if isinstance(device, Claimed)}

    def _join(self) -> dict[str, Allocation]:
        # Before 1.34 the kubelet still lists pods that have ended. They are not among these.
        pods = self._directory.pods
        newest = {pod.name: uid for uid, pod in pods.items()}
        allocations = {}
        for uid, pod in pods.items():
            held = self._holdings.get(pod.name, ()) if newest[pod.name] == uid else ()
            devices = frozenset(filter(None, map(self._device, held)))
            if devices or not pod.is_daemon:
                allocations[uid] = Allocation(pod.job, devices, (self._live or {}).get(uid))
        return allocations

    def _device(self, held: Device | Claimed) -> Device | None:
        return self._directory.uuids.get(held) if isinstance(held, Claimed) else held
