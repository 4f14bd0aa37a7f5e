"""What `gpulens doctor` asks the API server. An agent asks only about new pods, and may have none."""

from gpulens_core.kubernetes_api import PODS, KubernetesApi, KubernetesError, unless_absent
from gpulens_core.settings.kubernetes import KubernetesSettings
from gpulens_producers.collectors.base import Unavailable
from gpulens_producers.collectors.system import System
from gpulens_producers.kubernetes.cgroups import live_pods
from gpulens_producers.kubernetes.objects import Object
from gpulens_producers.kubernetes.workloads import JOBS, STATEFUL_SETS


def check_kubernetes(settings: KubernetesSettings, system: System, node: str) -> list[str]:
    """Notes on what works. Raises Unavailable for the first thing that keeps pods from having owners."""
    try:
        with KubernetesApi(settings) as api:
            pods = list(api.list(PODS, Object, fieldSelector=f"spec.nodeName={node}", resourceVersion="0"))
            for resource in (JOBS, STATEFUL_SETS):
                with unless_absent():  # the server says "forbidden" before "not found"
                    api.get(resource, "gpulens-doctor", Object, "default")
    except KubernetesError as error:
        raise Unavailable(error.reason, error.fix) from None
    if not pods:
        fix = "Set agent.node to the node's name in `kubectl get nodes`."
        raise Unavailable(f"the API server knows no pod on a node called {node}", fix)
    notes = [f"pods that the API server has on {node}: {len(pods)}"]
    if live_pods(system.sys) is None:
        notes.append("without the host's cgroup tree, a pod may be found a minute late")
    return notes
