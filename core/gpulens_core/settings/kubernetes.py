"""The [kubernetes] section: see docs/kubernetes.md."""

from typing import Annotated

import msgspec

from gpulens_core.settings.model import Section
from gpulens_core.wire import Name


class KubernetesSettings(Section, frozen=True):
    # Without a server, these three are those of the pod's own service account.
    server: Annotated[str, msgspec.Meta(pattern=r"^https?://[^\s@?#]+\Z")] | None = None
    token_file: Name | None = None
    ca_file: Name | None = None
    timeout_s: Annotated[float, msgspec.Meta(ge=2, le=600)] = 10.0
    kubelet_socket: Name = "/var/lib/kubelet/pod-resources/kubelet.sock"
    # Keys of a pod's labels or annotations. The first that it has counts.
    user_keys: tuple[Name, ...] = ("gpulens/user", "user", "hub.jupyter.org/username", "owner")
    account_keys: tuple[Name, ...] = ("gpulens/account", "team", "project")
    job_keys: tuple[Name, ...] = ("gpulens/job",)
    gpu_resources: tuple[Name, ...] = ("nvidia.com/gpu", "nvidia.com/gpu.shared", "nvidia.com/mig-*")
