"""The chart against a real kube-apiserver: its manifests, and what its service accounts can do."""

import json
import re

import pytest
import yaml

from gpulens_alerts.actions.kubernetes import KubernetesScheduler
from gpulens_core.kubernetes_api import NODES, KubernetesApi, KubernetesError
from gpulens_core.settings import Settings
from gpulens_producers.collectors.system import System
from gpulens_producers.kubernetes.local import open_local
from gpulens_producers.kubernetes.survey import open_survey
from support import manifests
from support.agents import eventually
from support.apiserver import unique
from support.chart import CHART, EVERYTHING, install, render
from support.kubelet import Kubelet, claim, devices

OWNERS = ["batch/jobs", "apps/statefulsets", "ray.io/rayclusters"]
QUEUES = ["kueue.x-k8s.io/workloads", "batch.volcano.sh/jobs"]
SLICES, CLAIMS = "resource.k8s.io/resourceslices", "resource.k8s.io/resourceclaims"
WATCHED = ["/pods", "/nodes", *OWNERS, *QUEUES, SLICES, CLAIMS]
NEEDED = {
    "agent": {"list /pods", f"list {SLICES}", *(f"get {owner}" for owner in OWNERS)},
    "poller": {f"{verb} {resource}" for verb in ("list", "watch") for resource in WATCHED},
    "pipeline": set(),
    "alerts": {"get /nodes", "list /nodes", "patch /nodes"},
    "dashboard": set(),
}


@pytest.fixture(scope="module")
def release(apiserver):
    return install(apiserver, EVERYTHING)


def rights(apiserver, namespace, account):
    """All that the server says this account may do."""
    headers = {"Impersonate-User": f"system:serviceaccount:{namespace}:{account}"}
    path = "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews"
    answer = apiserver.admin.post(path, json={"spec": {"namespace": namespace}}, headers=headers)
    return {
        f"{verb} {group}/{resource}"
        for rule in answer.raise_for_status().json()["status"]["resourceRules"]
        for verb in rule["verbs"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
    }


def granted(release, part):
    apiserver, namespace = release.apiserver, release.namespace
    return rights(apiserver, namespace, f"gpulens-{part}") - rights(apiserver, namespace, "default")


def new_node(apiserver):
    metadata = {"name": unique("node"), "labels": {"pool": "gpu"}, "annotations": {"rack": "7"}}
    return apiserver.create({"apiVersion": "v1", "kind": "Node", "metadata": metadata})["metadata"]["name"]


@pytest.mark.parametrize("values", [{}, EVERYTHING], ids=["defaults", "everything"])
def test_it_passes_a_strict_dry_run_and_only_the_agent_is_not_restricted(apiserver, values):
    namespace = unique("test")
    metadata = {"name": namespace, "labels": {"pod-security.kubernetes.io/warn": "restricted"}}
    apiserver.create({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
    rendered = render(values, namespace)
    dry_run = ["apply", "--server-side", "--dry-run=server", "--validate=strict", "--filename=-"]
    done = apiserver.run("kubectl", *dry_run, stdin="\n".join(map(json.dumps, rendered)))
    assert done.stdout.count("(server dry run)") == len(rendered)
    (warning,) = done.stderr.splitlines()
    assert "hostPID=true" in warning


def test_the_guides_values_render_and_its_job_is_valid(apiserver):
    guide = (CHART.parents[2] / "docs/deploy.md").read_text(encoding="utf-8")
    assert render(yaml.safe_load(re.search(r"```yaml\n(.*?)```", guide, re.DOTALL)[1]))
    job = yaml.safe_load((CHART.parents[1] / "first-finding.yaml").read_text())
    del job["metadata"]["namespace"]
    apiserver.request("POST", "/apis/batch/v1/namespaces/default/jobs?dryRun=All&fieldValidation=Strict", job)


def test_each_account_has_the_rights_that_it_needs_and_no_more(release):
    assert {part: granted(release, part) for part in NEEDED} == NEEDED


def test_alerts_has_no_right_to_cordon_unless_actions_are_on():
    def roles(mode):
        rendered = render({"alerts": {"webhookSecret": "hook"}, "settings": {"actions": {"mode": mode}}})
        return [
            each
            for each in rendered
            if each["kind"] == "ClusterRole" and "alerts" in each["metadata"]["name"]
        ]

    assert roles("off") == []
    assert [rule["verbs"] for role in roles("dry-run") for rule in role["rules"]] == [["list"]]


def test_the_agent_and_the_poller_work_under_their_accounts(apiserver, release, tmp_path):
    node, namespace = new_node(apiserver), apiserver.namespace()
    owners = [("batch/v1", "Job"), ("apps/v1", "StatefulSet"), ("ray.io/v1", "RayCluster")]
    with Kubelet(tmp_path) as kubelet:
        for api, kind in owners:
            pod = manifests.pod(node=node, status=manifests.running(), owner=manifests.absent(api, kind, "x"))
            pod["metadata"]["namespace"] = namespace
            made = apiserver.create(pod)
            kubelet.admit(made, devices(f"GPU-{kind}"), claim(node, kind))
        # Agents read the server's cache, which trails a write by a moment.
        version = made["metadata"]["resourceVersion"]
        apiserver.request("GET", f"/api/v1/namespaces/{namespace}/pods?resourceVersion={version}")
        settings = apiserver.settings(release.token("agent"), kubelet_socket=kubelet.socket)
        local = open_local(Settings(kubernetes=settings), System(sys=str(tmp_path)), node)
        runs = {allocation.job.run_id for allocation in local.allocations(0).values()}
    survey = open_survey(Settings(kubernetes=apiserver.settings(release.token("poller"))))
    survey()  # lists, and the next one watches
    assert runs == {job.run_id for job in survey().jobs if job.namespace == namespace}
    assert len(runs) == len(owners)


def test_alerts_can_cordon_a_node_and_change_nothing_else(apiserver, release):
    name, settings = new_node(apiserver), apiserver.settings(release.token("alerts"))

    def is_refused(changes):
        try:
            with KubernetesApi(settings) as api:
                api.patch(NODES, name, changes, dry_run=True)
        except KubernetesError as error:
            return error.status == 403
        return False

    evicting = {"spec": {"taints": [{"key": "x", "effect": "NoExecute"}]}}
    eventually(lambda: is_refused(evicting))  # a new policy takes a moment to hold
    for metadata in [{"labels": {"pool": "cpu"}}, {"annotations": {"rack": None}}, {"finalizers": ["a.b/c"]}]:
        assert is_refused({"metadata": metadata})
    apiserver.request("PATCH", NODES.path(None, name), {"metadata": {"annotations": None}})

    scheduler = KubernetesScheduler(settings)
    scheduler.take_out(scheduler.nodes()[name], "Xid 79")
    cordoned = scheduler.nodes()[name]
    assert cordoned.withheld
    scheduler.put_back(cordoned)
    assert not scheduler.nodes()[name].withheld
