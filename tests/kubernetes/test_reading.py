"""Quantities, requests, cgroup paths and real objects: what needs no server."""

import subprocess
import sys
import uuid

import msgspec
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from gpulens_core.settings import Settings
from gpulens_core.settings.kubernetes import KubernetesSettings
from gpulens_producers.collectors.system import System
from gpulens_producers.kubernetes import cgroups, dra
from gpulens_producers.kubernetes.capacity import Node, capacity_of, offer_of
from gpulens_producers.kubernetes.demand import MOST, quantity, requests
from gpulens_producers.kubernetes.local import open_local
from gpulens_producers.kubernetes.members import member_of
from gpulens_producers.kubernetes.objects import Pod, PodSpec
from gpulens_producers.kubernetes.survey import is_present
from gpulens_producers.kubernetes.workloads import identify
from support.manifests import container

SETTINGS = KubernetesSettings()
UID, CONTAINER = "83a0c3bc-63ed-4b94-85bc-e5bd124c72f2", "e71fcd88" * 8
UNDERSCORED = UID.replace("-", "_")


def test_quantities():
    known = {
        "500m": 0.5,
        "1.5Gi": 1.5 * 2**30,
        "129M": 129e6,
        "1e3": 1000,
        "1E": 1e18,
        "1E2": 100,
        "2k": 2000,
    }
    known |= {
        "87425380Ki": 87425380 * 1024,
        ".5": 0.5,
        "250000n": 0.00025,
        4: 4,
        "1e999": MOST,
        "-1": 0,
        "lots": 0,
    }
    assert {text: quantity(text) for text in known} == pytest.approx(known)


def test_requests_are_summed_as_the_scheduler_does():
    def cpus(**spec):
        return requests(
            msgspec.convert({"containers": [container(cpu="1"), container(cpu="2")]} | spec, PodSpec)
        )["cpu"]

    sidecar = container(cpu="4") | {"restartPolicy": "Always"}
    assert cpus() == 3
    assert cpus(initContainers=[container(cpu="2"), container(cpu="2")]) == 3
    assert cpus(initContainers=[container(cpu="5")]) == 5
    assert cpus(initContainers=[sidecar]) == 7
    assert cpus(initContainers=[container(cpu="5"), sidecar]) == 7
    assert cpus(initContainers=[sidecar, container(cpu="5")]) == 9
    assert cpus(initContainers=[container(cpu="5")], overhead={"cpu": "250m"}) == 5.25
    assert cpus(resources={"requests": {"cpu": "8"}}, overhead={"cpu": "1"}) == 9
    assert cpus(containers=[{"resources": {"limits": {"cpu": "6"}}}]) == 6


@pytest.mark.parametrize(
    ("pod", "rest"),
    [
        (f"/kubepods/pod{UID}", f"/{CONTAINER}"),
        (f"/kubepods/besteffort/pod{UID}", f"/crio-{CONTAINER}"),
        (f"/kubepods.slice/kubepods-pod{UNDERSCORED}.slice", f"/crio-{CONTAINER}.scope/container"),
        (f"/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{UNDERSCORED}.slice", ""),
        (f"/kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-pod{UNDERSCORED}.slice", "/a.scope"),
        (f"/../../kubepods-burstable-pod{UNDERSCORED}.slice", f"/cri-containerd-{CONTAINER}.scope"),
        (f"/../../pod{UID}", f"/{CONTAINER}"),
        (f"/kubepods/pod{UID}", f"/{CONTAINER}/kubepods/pod{uuid.UUID(int=1)}/nested"),
    ],
)
def test_a_cgroup_names_its_pod(pod, rest):
    assert cgroups.locate(pod + rest) == (UID, pod)


def test_a_runtime_that_keeps_containers_outside_the_pods_cgroup():
    path = f"/system.slice/containerd.service/kubepods-pod{UNDERSCORED}.slice:cri-containerd:{CONTAINER}"
    assert cgroups.locate(path) == (UID, path)


@pytest.mark.parametrize(
    "path",
    ["/", "/kubepods/burstable", f"/machine.slice/libpod-{CONTAINER}.scope", f"/tripod{UID}", "/slurm/job_1"],
)
def test_other_cgroups_name_none(path):
    assert cgroups.locate(path) is None


@pytest.mark.parametrize("hierarchy", ["", "/memory"])
@pytest.mark.parametrize(
    "pod",
    [
        f"/kubepods/pod{UID}",
        f"/kubelet/kubepods/besteffort/pod{UID}",
        f"/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{UNDERSCORED}.slice",
    ],
)
def test_live_pods_are_found_in_each_layout(tmp_path, hierarchy, pod):
    assert cgroups.live_pods(str(tmp_path)) is None
    folder = tmp_path / f"fs/cgroup{hierarchy}{pod}"
    folder.mkdir(parents=True)
    assert cgroups.live_pods(str(tmp_path)) == {UID: pod}
    folder.rmdir()
    assert cgroups.live_pods(str(tmp_path)) == {}


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.uuids(), st.sampled_from(["/kubepods/burstable/pod{}", "/../kubepods-pod{}.slice"]), st.text())
def test_nothing_that_a_pod_calls_its_own_cgroups_changes_whose_they_are(uid, form, inside):
    pod = form.format(str(uid).replace("-", "_") if "slice" in form else uid)
    assert cgroups.locate(f"{pod}/{inside}") == (str(uid), pod)


def test_slices_of_kubernetes_1_32():
    device = {"name": "gpu-0", "basic": {"attributes": {"uuid": {"string": "GPU-a"}, "index": {"int": 0}}}}
    old = {"spec": {"driver": "gpu.nvidia.com", "pool": {"name": "n"}, "devices": [device]}}
    assert [(one.name, one.uuid) for one in dra.offered(msgspec.convert(old, dra.Slice))] == [
        (("n", "gpu-0"), "GPU-a")
    ]


def test_a_real_node_and_pod(corpus):
    def load(name, shape):
        return msgspec.convert(yaml.safe_load((corpus / "formats" / name).read_text()), shape)

    node = capacity_of(offer_of(load("node-mig.yaml", Node), SETTINGS), [], [], set())
    assert (node.schedulable, node.gpus, node.gpu_model) == (True, 4, "NVIDIA-A100-SXM4-40GB-MIG")
    assert (node.cpus, node.memory_bytes) == (12, 87425380 * 1024)
    member = member_of(load("pod-mig.yaml", Pod), SETTINGS)
    run = identify(member.metadata, member.demand, pytest.fail, SETTINGS)
    assert (run.job_id, run.namespace, run.account) == ("RunaiJob/job-969475a25a51", "runai-p1", "p1")
    assert run.user
    assert (member.node, member.start) == (node.node, 1674126257 * 10**6)


def test_a_users_own_pod_is_no_node(monkeypatch, tmp_path):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    socket = tmp_path / "kubelet.sock"
    here = Settings(kubernetes=KubernetesSettings(kubelet_socket=str(socket)))
    assert (open_local(here, System(), "n"), is_present(here)) == (None, False)
    socket.touch()
    assert (open_local(here, System(), "n").name, is_present(here)) == ("kubernetes", True)


def test_elsewhere_the_agent_loads_neither_grpc_nor_http(tmp_path):
    script = f"""
import sys
from gpulens_core.settings import load_settings
from gpulens_producers.kubernetes.local import open_local
settings = load_settings(flags={{"kubernetes.kubelet_socket": {str(tmp_path / "absent")!r}}}, environ={{}})
print(open_local(settings, None, "n"), {{"grpc", "httpx", "google.protobuf"}} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "None set()\n"
