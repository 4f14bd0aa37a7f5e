"""Whether the agent is on a Kubernetes node. gRPC and HTTP are loaded only if so."""

from gpulens_core.settings import Settings
from gpulens_producers.attribution.allocations import LocalScheduler
from gpulens_producers.collectors.system import System, exists


def on_a_node(settings: Settings) -> bool:
    """A user's own pod is none: it has an API server, but no kubelet to ask and no right to others' pods."""
    if not exists(settings.kubernetes.kubelet_socket):
        return False
    from gpulens_core.kubernetes_api import in_cluster_server

    return bool(settings.kubernetes.server or in_cluster_server())


def open_local(settings: Settings, system: System, node: str) -> LocalScheduler | None:
    if settings.agent.scheduler != "kubernetes" and not on_a_node(settings):
        return None
    from gpulens_producers.kubernetes.node import KubernetesNode

    return KubernetesNode(settings.kubernetes, system, node)
