"""From pods, through the agent and the poller, to the tables. NVML, /proc and the kubelet are stand-ins."""

import time

from msgspec.structs import replace

from gpulens_core.settings import Settings
from gpulens_producers.kubernetes.survey import open_survey
from gpulens_producers.poller.rosters import Rosters
from support.agents import Listener, eventually, running_agent
from support.apiserver import unique
from support.fake_nvml import GIB, FakeNvml, Process, gpu_uuid
from support.fake_system import FakeSystem
from support.kubelet import Kubelet, devices
from support.manifests import absent, job, node, pod
from support.stages import records, run_stages


def test_gpus_get_their_workloads_and_jobs_their_rows(apiserver, namespace, tokens, tmp_path, monkeypatch):
    system, nvml, name, listener = (
        FakeSystem(tmp_path),
        FakeNvml(tmp_path, gpus=5),
        unique("node"),
        Listener(),
    )
    nvml.apply(monkeypatch)
    nvml.add_slice(3, 0)
    nvml.add_slice(3, 1)
    system.write("sys/fs/cgroup/cgroup.controllers", "cpu memory io")
    apiserver.create(node(name))
    train = namespace.create(job("train", spec={"parallelism": 2}, labels={"user": "ada"}))
    namespace.create(pod(owner=train, node="elsewhere"))
    namespace.create(pod("waiting", gpus=8))

    with Kubelet(system.system.sys) as kubelet:

        def start(pid, *held, **manifest):
            cgroup = kubelet.admit(namespace.create(pod(node=name, **manifest)), *held)
            system.write(f"sys/fs/cgroup{cgroup}/cri-containerd-1.scope/cgroup.procs", pid)
            system.process(pid, "python main.py", cgroup=f"0::{cgroup}/cri-containerd-1.scope")

        start(100, devices(gpu_uuid(0)), owner=train)
        start(101, devices(f"{gpu_uuid(2)}::0"), name="small")
        start(102, devices(f"{gpu_uuid(2)}::1"), name="large")
        start(103, name="unasked", gpus=0)
        start(104, devices(gpu_uuid(1)), name="idle")
        start(105, devices("MIG-3-1", resource="nvidia.com/mig-1g.10gb"), name="slice")
        start(106, name="etl", gpus=0)
        start(107, owner=absent("apps/v1", "DaemonSet", "logs"), gpus=0)
        nvml.set_processes(0, [Process(100)])
        nvml.set_processes(2, [Process(101, GIB), Process(102, 9 * GIB)])
        nvml.set_processes(4, [Process(103)])
        settings = Settings(
            agent=replace(system.settings, node=name, interval_s=0.1, send_interval_s=0.2),
            kubernetes=apiserver.settings(tokens["agent"], kubelet_socket=kubelet.socket),
        )

        def owners():
            return {
                (gpu.gpu_uuid, gpu.job, gpu.other_jobs) for gpu in listener.subjects("gpu_samples") if gpu.job
            }

        expected = {
            (gpu_uuid(0), "train", None),
            (gpu_uuid(1), "idle", None),
            (gpu_uuid(2), "large", "small"),
            ("MIG-3-1", "slice", None),
            (gpu_uuid(4), "unasked", None),
        }
        with running_agent(settings, listener, spool=False):
            eventually(lambda: owners() >= expected and len(listener.subjects("cgroup_samples")) >= 7)
    # Its processes may be placed a sample after its holders.
    assert owners() - expected <= {(gpu_uuid(2), "small", "large")}
    sampled = {row.job for row in listener.subjects("cgroup_samples")}
    assert sampled == {"train", "idle", "small", "large", "slice", "unasked", "etl"}

    survey = open_survey(Settings(kubernetes=apiserver.settings(tokens["poller"])))()
    rosters = Rosters(settings.cluster, "kubernetes").of(survey, time.time_ns() // 1000)
    tables = run_stages(records(enumerate([*listener.messages, *rosters])))
    rows = tables["jobs"].filter(namespace=namespace.name)
    assert sorted(rows["job"]) == sorted([*sampled, "waiting"])
    row = rows.filter(job="train").row(0, named=True)
    assert (row["job_id"], row["user"], row["state"], row["gpus"]) == ("Job/train", "ada", "running", 2)
    assert set(tables["gpu_samples"].filter(job="train")["run_id"]) == {row["run_id"]}
    assert rows.filter(job="waiting")["state"].item() == "queued"
