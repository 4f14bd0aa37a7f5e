"""Cordons and undos against a real API server, with the rights that the Helm chart gives."""

import pytest

from gpulens_alerts.actions.kubernetes import ANNOTATION, KubernetesScheduler
from gpulens_alerts.actions.scheduler import SchedulerError
from support.acting import fault
from support.apiserver import unique
from support.chart import install


@pytest.fixture(scope="module")
def scheduler(apiserver):
    release = install(apiserver, {"settings": {"actions": {"mode": "on"}}})
    return KubernetesScheduler(apiserver.settings(release.token("alerts")))


def add_node(apiserver, ready="True", gpus=True):
    name = unique("node")
    capacity = {"cpu": "8"} | ({"nvidia.com/gpu": "8"} if gpus else {})
    status = {"capacity": capacity, "conditions": [{"type": "Ready", "status": ready}]}
    # As a kubelet does. The server tracks no managers on a node that was made with no field at all.
    metadata = {"name": name, "labels": {"kubernetes.io/hostname": name}}
    apiserver.create({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status})
    return name


def shown(apiserver, name):
    node = apiserver.admin.get(f"/api/v1/nodes/{name}").json()
    return node["spec"].get("unschedulable", False), ANNOTATION in node["metadata"].get("annotations", {})


def test_only_its_own_cordons_are_undone(apiserver, scheduler, start):
    nodes = before, ours, resumed, retaken = [add_node(apiserver) for _ in range(4)]
    apiserver.run("kubectl", "cordon", before)
    acting = start(scheduler, scheduler="kubernetes", max_out_pct=100)
    acting.see(*(fault(name, name) for name in [*nodes, f"../nodes/{ours}", f"{ours}/status"]))
    assert [shown(apiserver, name) for name in nodes] == [(True, False), *[(True, True)] * 3]
    assert acting.steps().count("refused") == 2
    assert f"gpulens has cordoned {ours}" in " ".join(note or "" for _, note in acting.notes())
    apiserver.run("kubectl", "uncordon", resumed, retaken)
    apiserver.run("kubectl", "cordon", retaken)
    assert [acting.undo(name).step for name in nodes[1:]] == ["undone", "released", "released"]
    acting.look(61)
    assert [shown(apiserver, name) for name in nodes] == [(True, False), *[(False, False)] * 2, (True, False)]


def test_a_write_fails_only_if_what_it_rests_on_has_changed(apiserver, scheduler):
    labelled, cordoned = add_node(apiserver), add_node(apiserver)
    seen = scheduler.nodes()
    apiserver.run("kubectl", "label", "node", labelled, "rack=7")
    apiserver.run("kubectl", "cordon", cordoned)
    scheduler.take_out(seen[labelled], "mark")
    with pytest.raises(SchedulerError, match="409"):
        scheduler.take_out(seen[cordoned], "mark")
    assert [shown(apiserver, name) for name in (labelled, cordoned)] == [(True, True), (True, False)]


def test_what_counts_against_the_cap(apiserver, scheduler):
    names = [add_node(apiserver), add_node(apiserver, ready="Unknown"), add_node(apiserver, gpus=False)]
    nodes = scheduler.nodes()
    found = [(nodes[name].has_gpus, nodes[name].unavailable) for name in names]
    assert found == [(True, False), (True, True), (False, False)]


def test_a_missing_right_is_named_to_on_call(apiserver, start):
    token = apiserver.token_with([{"apiGroups": [""], "resources": ["nodes"], "verbs": ["get", "list"]}])
    reader, name = KubernetesScheduler(apiserver.settings(token)), add_node(apiserver)
    acting = start(reader, scheduler="kubernetes", max_out_pct=100).open("f", name)
    assert "verbs: [patch]" in acting.notes()[-1][1]
    assert shown(apiserver, name) == (False, False)
