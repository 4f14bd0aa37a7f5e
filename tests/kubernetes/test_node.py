"""An agent's view of its node, against a real API server and real gRPC."""

from pathlib import Path

import pytest

from gpulens_core.scheduling import kubernetes_run_id
from gpulens_core.settings import Settings
from gpulens_producers.attribution.allocations import Instance, Minor, Stale
from gpulens_producers.kubernetes.survey import open_survey
from support import manifests
from support.kubelet import claim, devices
from support.manifests import absent, job, manifest, stateful_set


def uid(made):
    return made["metadata"]["uid"]


def held(allocations):
    return {key: set(one.devices) for key, one in allocations.items() if one.devices}


def stale(host, seconds=10):
    with pytest.raises(Stale) as caught:
        host.after(seconds)
    return caught.value


def test_pods_resolve_to_their_workload_alike_on_every_node_and_in_the_poller(
    apiserver, namespace, new_host, tokens
):
    one, two = new_host(), new_host()
    make, expected = namespace.create, []

    def expect(host, run, job_id, name, **pod):
        made = host.run(**pod)
        expected.append((host, uid(made), (kubernetes_run_id(uid(run or made)), job_id, name)))
        return made

    plain = make(job("train"))
    for host in (one, two):
        expect(host, plain, "Job/train", "train", owner=plain)
    generated = make(job("tune-"))
    expect(one, generated, f"Job/{generated['metadata']['name']}", "tune", owner=generated)
    nightly = absent("batch/v1", "CronJob", "nightly")
    for night in (make(job("nightly-291", nightly)), make(job("nightly-292", nightly))):
        expect(one, night, f"Job/{night['metadata']['name']}", "nightly", owner=night)
    jobset = absent("jobset.x-k8s.io/v1alpha2", "JobSet", "llm")
    expect(one, jobset, "JobSet/llm", "llm", owner=make(job("llm-a-0", jobset)))
    expect(two, jobset, "JobSet/llm", "llm", owner=make(job("llm-b-0", jobset)))
    mpi = absent("kubeflow.org/v2beta1", "MPIJob", "ring")
    expect(one, mpi, "MPIJob/ring", "ring", owner=make(job("ring-launcher", mpi, gpus=0)), gpus=0)
    expect(two, mpi, "MPIJob/ring", "ring", owner=mpi)
    manifests.define(apiserver, "ray.io/v1", "RayCluster")
    ray = absent("ray.io/v1", "RayJob", "rl")
    expect(one, ray, "RayJob/rl", "rl", owner=make(manifest("ray.io/v1", "RayCluster", "rl-x7k2p", {}, ray)))
    expect(two, ray, "RayJob/rl", "rl", owner=make(job("rl", ray, gpus=0)), gpus=0)
    for api, kind in [
        ("kubeflow.org/v1", "PyTorchJob"),
        ("batch.volcano.sh/v1alpha1", "Job"),
        ("x.io/v1", "New"),
    ]:
        owner = absent(api, kind, "train")
        for host in (one, two):
            expect(host, owner, f"{kind}/train", "train", owner=owner)
    shards = make(stateful_set("shards"))
    for host in (one, two):
        expect(host, shards, "StatefulSet/shards", "shards", owner=shards)
    notebook = make(stateful_set("lab", absent("kubeflow.org/v1", "Notebook", "lab")))
    expect(one, None, "Notebook/lab", "lab", owner=notebook)
    leaders = make(stateful_set("big", absent("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "big")))
    labels = {"leaderworkerset.sigs.k8s.io/name": "big"}
    for group in ("big-0", "big-1"):
        leader = expect(one, None, "LeaderWorkerSet/big", "big", owner=leaders, labels=labels)
        workers = make(stateful_set(group, leader))
        expect(two, leader, "LeaderWorkerSet/big", "big", owner=workers, labels=labels)
    replicas, labels = absent("apps/v1", "ReplicaSet", "chat-v2-5d4f8"), {"pod-template-hash": "5d4f8"}
    for host in (one, two):
        expect(host, None, "Deployment/chat-v2", "chat-v2", owner=replicas, labels=labels)
        expect(host, replicas, "Deployment/chat-v2", "chat-v2", owner=replicas, labels=labels, gpus=0)
    sweep = make(job("sweep", annotations={"gpulens/independent": "true"}))
    expect(one, None, "Job/sweep", "sweep", owner=sweep)
    namesake = absent("batch/v1", "Job", "nightly-291")
    expect(one, namesake, "Job/nightly-291", "nightly-291", owner=namesake)
    bare = one.run(name="debug")
    expected.append((one, uid(bare), (kubernetes_run_id(uid(bare)), "Pod/debug", "debug")))

    seen = {host: host.after() for host in (one, two)}
    for host, key, identity in expected:
        run = seen[host][key].job
        assert (run.run_id, run.job_id, run.job) == identity
        assert run.namespace == namespace.name
    survey = open_survey(Settings(kubernetes=apiserver.settings(tokens["poller"])))()
    polled = [(run.run_id, run.job_id, run.job) for run in survey.jobs if run.namespace == namespace.name]
    assert sorted(polled) == sorted({identity for *_, identity in expected})


def test_user_account_and_name_come_from_the_pod_or_its_job(namespace, new_host):
    host = new_host()
    owner = namespace.create(job("a", labels={"team": "vision", "user": "robot", "gpulens/job": "resnet"}))
    first = host.run(owner=owner, annotations={"user": "Zoë <z@example.org>"})
    second = host.run(annotations={"gpulens/user": "x" * 5000}, labels={"user": "other"})
    runs = {key: one.job for key, one in host.after().items()}
    run = runs[uid(first)]
    assert (run.user, run.account, run.job) == ("Zoë <z@example.org>", "vision", "resnet")
    assert (runs[uid(second)].user, runs[uid(second)].account) == ("x" * 1024, None)


def test_every_form_of_device_id(apiserver, new_host):
    host = new_host()
    apiserver.create(manifests.resource_slice(host.name, {"gpu-0": "GPU-dra", "gpu-1-mig-19-0": "MIG-dra"}))
    apiserver.create(
        manifests.resource_slice(host.name, {"gpu-0": "GPU-not-ours"}, driver="other.example.org")
    )
    cases = [
        ([devices("GPU-a", "GPU-b"), devices("GPU-c")], {"GPU-a", "GPU-b", "GPU-c"}),
        ([devices("MIG-6d9b", resource="nvidia.com/mig-1g.5gb")], {"MIG-6d9b"}),
        ([devices("MIG-GPU-d/7/0::1", "MIG-GPU-d/0/0")], {Instance("GPU-d", 7), Instance("GPU-d", 0)}),
        ([devices("GPU-e::0", "GPU-e::3", resource="nvidia.com/gpu.shared")], {"GPU-e"}),
        ([devices("GPU-e::1", resource="nvidia.com/gpu.shared")], {"GPU-e"}),
        ([devices("nvidia0", "nvidia1/gi0", "nvidia2/vgpu3")], {Minor(0), Minor(1, 0), Minor(2)}),
        ([devices("nvidia3/gi5/vgpu1", "something else")], {Minor(3, 5)}),
        ([claim(host.name, "gpu-0"), claim(host.name, "gpu-1-mig-19-0")], {"GPU-dra", "MIG-dra"}),
        ([devices("GPU-f", resource="rdma/hca"), claim(host.name, "gpu-0", "nic.example.org")], set()),
    ]
    expected = {uid(host.run(*given)): found for given, found in cases}
    assert {key: one.devices for key, one in host.after().items()} == expected


def test_a_steady_node_asks_nothing_and_a_new_job_costs_two_questions(apiserver, namespace, new_host):
    host = new_host()
    host.run(devices("GPU-a"))
    first, before = host.after(), len(apiserver.questions())
    assert all(host.after(30) == first for _ in range(40))
    assert len(apiserver.questions()) == before
    calls = host.kubelet.calls
    assert all(host.after(0.01) == first for _ in range(500))
    assert host.kubelet.calls == calls

    owner = namespace.create(job("train"))
    for gpu in "bcd":
        host.run(devices(f"GPU-{gpu}"), owner=owner)
    assert len(held(host.after(1))) == 4
    listing, reading = apiserver.questions()[before:]
    assert f"spec.nodeName%3D{host.name}" in listing
    assert "resourceVersion=0" in listing
    assert reading.endswith("/jobs/train")


def test_a_cgroup_that_no_pod_explains_is_asked_about_ever_less_and_delays_no_other(apiserver, new_host):
    host = new_host()
    host.run()
    host.kubelet.admit({"metadata": absent("v1", "Pod", "orphan")["metadata"] | {"namespace": "gone"}})
    before = len(apiserver.questions())
    for _ in range(120):
        host.after(30)
    assert 5 <= len(apiserver.questions()) - before <= 13
    made = host.run(devices("GPU-a"))
    assert held(host.after(5)) == {uid(made): {"GPU-a"}}


@pytest.mark.parametrize("sees_cgroups", [True, False])
def test_an_outage_loses_no_owner_and_an_ended_pod_still_gives_up_its_gpu(apiserver, new_host, sees_cgroups):
    host = new_host(sees_cgroups=sees_cgroups)
    stays, ends = host.run(devices("GPU-a")), host.run(devices("GPU-b"))
    assert len(held(host.after())) == 2
    token_file = Path(host.settings.token_file)
    token = token_file.read_text()
    token_file.write_text("revoked")
    host.kubelet.end(ends)
    late = host.run(devices("GPU-b"))
    for _ in range(3):
        trouble = stale(host, 200)
        assert "401" in trouble.reason
        assert held(trouble.allocations) == {uid(stays): {"GPU-a"}}
    token_file.write_text(token)
    assert held(host.after(200)) == {uid(stays): {"GPU-a"}, uid(late): {"GPU-b"}}


def test_a_pod_that_has_ended_keeps_no_gpu_though_an_old_kubelet_lists_it(new_host):
    host = new_host()
    made = host.run(devices("GPU-a"))
    assert host.after()[uid(made)].cgroup == host.kubelet.cgroup(made)
    host.kubelet.end(made, still_listed=True)
    assert host.after(1) == {}


@pytest.mark.parametrize("sees_cgroups", [True, False])
def test_a_pod_remade_under_its_name_on_the_same_gpu_is_a_new_run(namespace, new_host, sees_cgroups):
    host = new_host(sees_cgroups=sees_cgroups)
    old = host.run(devices("GPU-a"), name="same")
    before = host.after()[uid(old)].job
    namespace.delete(old)
    host.kubelet.end(old)
    new = host.run(devices("GPU-a"), name="same")
    now = host.after(5 if sees_cgroups else 60)
    assert held(now) == {uid(new): {"GPU-a"}}
    assert now[uid(new)].job.run_id != before.run_id


def test_a_restart_of_the_kubelet_loses_no_owner_and_passes_no_gpu_to_a_namesake(namespace, new_host):
    host = new_host()
    stays, old = host.run(devices("GPU-a")), host.run(devices("GPU-b"), name="same")
    host.after()
    host.kubelet.stop()
    namespace.delete(old)
    host.kubelet.end(old)
    new = host.run(devices("GPU-c"), name="same")
    trouble = stale(host)
    assert host.kubelet.socket in trouble.reason
    assert held(trouble.allocations) == {uid(stays): {"GPU-a"}}
    host.kubelet.start()
    assert held(host.after()) == {uid(stays): {"GPU-a"}, uid(new): {"GPU-c"}}


def test_a_missing_right_is_named_asked_for_rarely_and_spares_other_pods(apiserver, namespace, new_host):
    host = new_host(apiserver.token_with([{"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]}]))
    host.run(devices("GPU-a"), name="a", owner=namespace.create(job("train")))
    bare = host.run(devices("GPU-b"), name="b")
    before = len(apiserver.questions())
    for _ in range(120):
        trouble = stale(host, 5)
    assert '{apiGroups: ["batch"], resources: [jobs], verbs: [get]}' in trouble.fix
    assert held(trouble.allocations) == {uid(bare): {"GPU-b"}}
    assert len(apiserver.questions()) - before <= 2 * 8


def test_a_wrong_node_name_is_told(namespace, new_host):
    host = new_host()
    host.kubelet.admit(namespace.create(manifests.pod(node="its-real-name")), devices("GPU-a"))
    assert "agent.node" in stale(host).fix


def test_daemons_and_static_pods_are_jobs_only_with_a_gpu(new_host):
    host, digest = new_host(), "0123456789abcdef" * 2
    daemon = host.run(owner=absent("apps/v1", "DaemonSet", "mps"), gpus=0)
    mirror = {"kubernetes.io/config.mirror": digest}
    static = host.run(name="burn", owner=absent("v1", "Node", host.name), annotations=mirror)
    host.kubelet.end(static)
    cgroup = host.kubelet.admit({"metadata": static["metadata"] | {"uid": digest}}, devices("GPU-a"))
    assert {key: one.job.job for key, one in host.after().items()} == {digest: "burn"}
    assert host.local.locate(f"{cgroup}/container") == (digest, cgroup)
    assert host.local.locate(host.kubelet.cgroup(daemon)) is None
