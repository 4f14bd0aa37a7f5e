"""Pods as the kernel shows them. The kubelet gives each a cgroup, and removes it when the pod ends."""

import re

from gpulens_producers.collectors.system import entries

# cgroupfs: /kubepods/burstable/pod<uid>/<container>
# systemd:  /kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod<u_i_d>.slice/<container>
# A static pod has a hash with no dashes. Inside a cgroup namespace a path starts with /../.., and may have
# lost the word kubepods. A runtime with another driver than the kubelet's makes <pod>.slice:<runtime>:<id>.
_POD = re.compile(
    r"(?:^|/)(?:[\w-]*kubepods-(?:[a-z]+-)?)?pod([0-9a-f]{8}(?:[-_]?[0-9a-f]{4}){4}[0-9a-f]{8})(?:\.slice)?(?::[^/]*)?(?=/|$)"
)
_ABOVE_PODS = ("kubepods", "kubelet", "burstable", "besteffort")


def locate(cgroup: str) -> tuple[str, str] | None:
    """The pod's UID, and the part of the path that holds all of its containers."""
    found = _POD.search(cgroup)
    return (found[1].replace("_", "-"), cgroup[: found.end()]) if found else None


def live_pods(sys_root: str) -> dict[str, str] | None:
    """Each pod's cgroup by its UID. None where the host's cgroups cannot be seen."""
    for root in (f"{sys_root}/fs/cgroup", f"{sys_root}/fs/cgroup/memory"):  # versions 2 and 1
        folders, pods = [""], {}
        for folder in folders:
            for name in entries(root + folder):
                if name.startswith(("pod", "kube")) and (found := locate(name)):
                    pods[found[0]] = f"{folder}/{name}"
                elif name.startswith(_ABOVE_PODS):
                    folders.append(f"{folder}/{name}")
        if any("kubepods" in folder for folder in folders):
            return pods
    return None
