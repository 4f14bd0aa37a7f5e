"""The poller's survey, against a real API server."""

import msgspec
import pytest

from gpulens_core import kubernetes_api
from gpulens_core.kubernetes_api import PODS
from gpulens_core.scheduling import NodeCapacity, Survey
from gpulens_core.settings import Settings
from gpulens_producers.collectors.base import Unavailable
from gpulens_producers.kubernetes import plans
from gpulens_producers.kubernetes.mirror import Mirror
from gpulens_producers.kubernetes.objects import Object
from gpulens_producers.kubernetes.survey import open_survey
from support import manifests
from support.apiserver import unique
from support.manifests import (
    absent,
    condition,
    container,
    ended,
    job,
    manifest,
    node,
    pod,
    running,
    template,
    us,
)

GIB = 2**30
PREEMPTED = condition("DisruptionTarget", 2, reason="PreemptionByScheduler")


def surveyor(apiserver, token):
    return open_survey(Settings(kubernetes=apiserver.settings(token)))


def runs_in(survey, namespace):
    # What cannot cross the wire would cost the whole roster.
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(survey), type=Survey) == survey
    return {run.job: run for run in survey.jobs if run.namespace == namespace.name}


def test_what_waits_runs_and_has_ended(apiserver, namespace, tokens, monkeypatch):
    monkeypatch.setattr(kubernetes_api, "PAGE_ITEMS", 7)
    make, a, b = namespace.create, unique("a"), unique("b")
    apiserver.create(node(a, **{"nvidia.com/gpu.product": "NVIDIA-H100"}))
    apiserver.create(node(b, spec={"unschedulable": True}))
    train = make(job("train", gpus=4, spec={"parallelism": 2, "activeDeadlineSeconds": 3600}))
    make(pod(owner=train, node=a, gpus=4, status=running(1)))
    make(pod(owner=train, node=b, gpus=4, status=running(2)))
    make(job("held", gpus=8, spec={"suspend": True, "parallelism": 4, "completions": 3}))
    make(job("over-quota"))
    make(pod("gated", spec={"schedulingGates": [{"name": "example.org/quota"}]}))
    full = condition("PodScheduled", status="False", reason="Unschedulable", message="Insufficient " * 200)
    make(pod("too-big", gpus=10**12, status=full, spec={"nodeSelector": {"nvidia.com/gpu.product": "T4"}}))
    make(pod("etl", node=a, gpus=0, status=running()))
    make(pod("done", node=a, status=ended(0, 5)))
    make(pod("killed", node=a, status=ended(0, 7, "OOMKilled")))
    make(pod(owner=absent("apps/v1", "DaemonSet", "logs"), node=a, gpus=0, status=running()))
    make(pod("slice", spec={"containers": [container(2, "nvidia.com/mig-1g.10gb")]}))
    manifests.define(apiserver, "kueue.x-k8s.io/v1beta1", "Workload")
    sets = {
        "podSets": [{"count": 1, "template": template(cpu=1)}, {"count": 4, "template": template(8, cpu=8)}]
    }
    no_quota = condition("QuotaReserved", status="False", reason="Pending", message="no quota")
    torch = absent("kubeflow.org/v1", "PyTorchJob", "torch")
    make(manifest("kueue.x-k8s.io/v1beta1", "Workload", "w1", sets, torch, no_quota))
    make(manifest("kueue.x-k8s.io/v1beta1", "Workload", "w2", sets, train))
    make(manifest("kueue.x-k8s.io/v1beta1", "Workload", "broken", {"podSets": "many"}, torch))
    for name, status in [("ousted", ended(0, 3, "Error") | PREEMPTED), ("over", ended(0, 3))]:
        owner = absent("kubeflow.org/v1", "PyTorchJob", name)
        make(manifest("kueue.x-k8s.io/v1beta1", "Workload", name, sets, owner))
        make(pod(owner=owner, node=a, status=status))
    manifests.define(apiserver, "batch.volcano.sh/v1alpha1", "Job")
    make(
        manifest(
            "batch.volcano.sh/v1alpha1", "Job", "lava", {"tasks": [{"replicas": 3, "template": template(2)}]}
        )
    )

    survey = surveyor(apiserver, tokens["poller"])()
    runs = runs_in(survey, namespace)
    assert {
        name: (run.state, run.gpus, run.node_count, run.start, run.end) for name, run in runs.items()
    } == {
        "train": ("running", 8, 2, us(1), None),
        "held": ("queued", 24, 3, None, None),
        "over-quota": ("queued", 1, 1, None, None),
        "gated": ("queued", 1, 1, None, None),
        "too-big": ("queued", 2**31 - 1, 1, None, None),
        "etl": ("running", 0, 1, us(0), None),
        "done": ("completed", 1, 1, us(0), us(5)),
        "killed": ("out_of_memory", 1, 1, us(0), us(7)),
        "slice": ("queued", 2, 1, None, None),
        "torch": ("queued", 32, 4, None, None),
        "ousted": ("suspended", 1, 1, us(0), None),
        "over": ("completed", 1, 1, us(0), us(3)),
        "lava": ("queued", 6, 3, None, None),
    }
    run = runs["train"]
    assert (run.nodes, run.cpus, run.memory_bytes, run.time_limit_s) == ((a, b), 4, 2 * GIB, 3600)
    reasons = [runs[name].reason for name in ("held", "gated", "torch")]
    assert reasons == ["Suspended", "Gated: example.org/quota", "Pending: no quota"]
    assert runs["too-big"].reason.startswith("Unschedulable: Insufficient")
    assert (runs["too-big"].gpu_model, runs["slice"].gpu_model) == ("T4", "1g.10gb")
    nodes = {one.node: one for one in survey.nodes}
    has = {"gpus": 8, "cpus": 63.5, "memory_bytes": 512 * GIB}
    given = {"gpus_allocated": 4, "cpus_allocated": 6, "memory_allocated_bytes": 3 * GIB}
    assert nodes[a] == NodeCapacity(node=a, schedulable=True, gpu_model="NVIDIA-H100", **has, **given)
    assert (nodes[b].schedulable, nodes[b].reason) == (False, "Cordoned")


def test_shares_and_claims_count_each_gpu_once(apiserver, namespace, tokens):
    sliced, dynamic = unique("sliced"), unique("dynamic")
    apiserver.create(node(sliced, gpus=8, **{"nvidia.com/gpu.replicas": "4"}))
    for _ in range(3):
        namespace.create(pod("share-", node=sliced, status=running()))
    apiserver.create(node(dynamic, gpus=0))
    apiserver.create(manifests.resource_slice(dynamic, {"gpu-0": "GPU-a", "gpu-1": "GPU-b"}))
    asked = {"devices": {"requests": [{"name": "r", "exactly": {"deviceClassName": "gpu.nvidia.com"}}]}}
    result = {"request": "r", "driver": "gpu.nvidia.com", "pool": dynamic, "device": "gpu-1"}
    given = {"allocation": {"devices": {"results": [result]}}}
    namespace.create(manifest("resource.k8s.io/v1", "ResourceClaim", "mine", asked, status=given))
    claims = {"resourceClaims": [{"name": "gpu", "resourceClaimName": "mine"}]}
    namespace.create(pod("claimer", node=dynamic, gpus=0, status=running(), spec=claims))
    survey = surveyor(apiserver, tokens["poller"])()
    nodes = {one.node: (one.gpus, one.gpus_allocated) for one in survey.nodes}
    assert (nodes[sliced], nodes[dynamic]) == ((2, 2), (2, 1))
    assert [run.gpus for run in survey.jobs if run.namespace == namespace.name] == [None] * 4


def test_later_surveys_read_only_changes_and_miss_no_short_run(apiserver, namespace, tokens):
    make, name = namespace.create, unique("node")
    apiserver.create(node(name))
    jobset = absent("jobset.x-k8s.io/v1alpha2", "JobSet", "llm")
    part = make(job("llm-0", jobset))
    stopping = make(pod(owner=part, node=name, status=running()))
    finishing = make(pod("finishing", node=name, status=running()))
    withdrawn = make(job("withdrawn", spec={"suspend": True}))
    survey = surveyor(apiserver, tokens["poller"])
    first = runs_in(survey(), namespace)

    before = len(apiserver.questions())
    namespace.delete(part)
    namespace.delete(withdrawn)
    namespace.set_status(finishing, ended(0, 9))
    # A line separator, at which a careless reader of the stream would split.
    namespace.delete(make(pod("brief", node=name, status=ended(1, 2), annotations={"user": "a\u2028b"})))
    states, latest = {}, {}

    def has_caught_up():
        latest.update(runs_in(survey(), namespace))
        states.update({name: run.state for name, run in latest.items()})
        return "brief" in states and states["withdrawn"] != "queued"

    apiserver.wait_until(has_caught_up)
    assert states == {
        "llm": "running",
        "finishing": "completed",
        "brief": "completed",
        "withdrawn": "cancelled",
    }
    assert (latest["brief"].user, latest["withdrawn"].start) == ("a\u2028b", None)
    assert all(
        "watch=1" in url for url in apiserver.questions()[before:] if "/pods" in url or "/nodes" in url
    )

    namespace.delete(stopping)
    apiserver.wait_until(lambda: has_caught_up() and states["llm"] == "cancelled")
    assert (latest["llm"].run_id, latest["llm"].start) == (first["llm"].run_id, us(0))


def test_a_mirror_that_fell_too_far_behind_lists_again(apiserver, namespace):
    gone = namespace.create(pod())
    mirror = Mirror(apiserver.settings(), [PODS], Object, lambda found: found.metadata.name)
    mirror.update()
    assert gone["metadata"]["uid"] in mirror.items
    namespace.delete(gone)
    new = namespace.create(pod("new"))
    mirror._position = (PODS, "1")  # older than anything that the server remembers
    apiserver.wait_until(lambda: mirror.update() or gone["metadata"]["uid"] not in mirror.items)
    assert mirror.items[new["metadata"]["uid"]] == "new"


def test_a_missing_right_stops_the_survey_only_if_it_is_needed(apiserver, caplog):
    token = apiserver.token_with([{"apiGroups": [""], "resources": ["pods", "nodes"], "verbs": ["list"]}])
    with pytest.raises(Unavailable) as caught:
        surveyor(apiserver, token)()
    assert '{apiGroups: ["batch"], resources: [jobs], verbs: [list]}' in caught.value.fix
    caplog.clear()
    queue = Mirror(apiserver.settings(token), plans.VOLCANO, Object, repr, optional=True)
    queue.update()
    queue.update()
    assert [message.count('apiGroups: ["batch.volcano.sh"]') for message in caplog.messages] == [1]
