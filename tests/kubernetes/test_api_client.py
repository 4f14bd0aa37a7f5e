"""The client, against a real API server."""

from pathlib import Path

import pytest
from msgspec.structs import replace

from gpulens_core import kubernetes_api
from gpulens_core.errors import UserError
from gpulens_core.kubernetes_api import NODES, KubernetesApi, KubernetesError
from gpulens_core.settings import load_settings
from gpulens_core.settings.kubernetes import KubernetesSettings
from support.apiserver import unique
from support.broker import free_port

READ_NODES = [{"apiGroups": [""], "resources": ["nodes"], "verbs": ["get", "list"]}]


def new_node(apiserver, **labels):
    metadata = {"name": unique("node") + ".example.org", "labels": labels}
    return apiserver.create({"apiVersion": "v1", "kind": "Node", "metadata": metadata})["metadata"]


def failure(settings, name="absent"):
    with KubernetesApi(settings) as api, pytest.raises(KubernetesError) as caught:
        api.get(NODES, name, dict)
    return caught.value


def test_a_list_is_read_through_all_its_pages(apiserver, monkeypatch):
    monkeypatch.setattr(kubernetes_api, "PAGE_ITEMS", 2)
    rack = unique("rack")
    names = sorted(new_node(apiserver, rack=rack)["name"] for _ in range(5))
    with KubernetesApi(apiserver.settings(apiserver.token_with(READ_NODES))) as api:
        before = len(apiserver.questions())
        assert [n["metadata"]["name"] for n in api.list(NODES, dict, labelSelector=f"rack={rack}")] == names
    assert len(apiserver.questions()) - before >= 3


def test_requests_stay_out_of_the_log(apiserver, caplog):
    caplog.set_level("INFO")
    failure(apiserver.settings())
    assert caplog.messages == []


def test_a_patch_can_be_tried_and_loses_a_race(apiserver):
    node, cordon = new_node(apiserver), {"spec": {"unschedulable": True}}
    with KubernetesApi(apiserver.settings()) as api:
        assert api.patch(NODES, node["name"], cordon, dry_run=True)["spec"]["unschedulable"]
        assert "unschedulable" not in api.get(NODES, node["name"], dict)["spec"]
        api.patch(NODES, node["name"], cordon)
        stale = {"metadata": {"resourceVersion": node["resourceVersion"]}, "spec": {"unschedulable": None}}
        with pytest.raises(KubernetesError) as caught:
            api.patch(NODES, node["name"], stale)
        assert caught.value.status == 409
        assert api.get(NODES, node["name"], dict)["spec"]["unschedulable"]


def test_a_refusal_gives_the_missing_rule(apiserver):
    with KubernetesApi(apiserver.settings(apiserver.token_with(READ_NODES))) as api:
        with pytest.raises(UserError, match="system:serviceaccount:default:account-") as caught:
            api.patch(NODES, "any", {})
        assert '{apiGroups: [""], resources: [nodes], verbs: [patch]}' in caught.value.fix


@pytest.mark.parametrize("name", ["..", "../pods", "a?watch=1", "a/status", "é \n"])
def test_a_name_stays_a_name(apiserver, name):
    assert failure(apiserver.settings(), name).status in (400, 403, 404)


def test_a_pod_uses_its_service_account_and_follows_a_new_token(apiserver, tmp_path, monkeypatch):
    monkeypatch.setattr(kubernetes_api, "SERVICE_ACCOUNT", str(tmp_path))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", apiserver.url.rpartition(":")[2])
    (tmp_path / "ca.crt").write_bytes(apiserver.ca_file.read_bytes())
    (tmp_path / "token").write_text("expired-secret")
    name = new_node(apiserver)["name"]
    with KubernetesApi(KubernetesSettings(timeout_s=120)) as api:
        with pytest.raises(KubernetesError, match="has expired") as caught:
            api.get(NODES, name, dict)
        assert "expired-secret" not in str(caught.value)
        (tmp_path / "token").write_text(apiserver.token_with(READ_NODES) + "\n")
        assert api.get(NODES, name, dict)["metadata"]["name"] == name
    # A server that the settings name is not given the pod's token.
    assert "system:anonymous" in failure(replace(apiserver.settings(), token_file=None), name).reason


def test_each_mistake_in_the_settings_is_named(apiserver, tmp_path):
    good, junk = apiserver.settings(), tmp_path / "junk"
    junk.write_text("top secret\nand more")
    mistakes = [
        ({"server": None}, "no API server is known"),
        ({"server": f"https://127.0.0.1:{free_port()}"}, "no answer from"),
        ({"server": "https://127.0.0.1:port"}, "no answer from"),
        ({"server": good.server.replace("https", "http")}, "plain HTTP"),
        ({"ca_file": None}, "kubernetes.ca_file"),
        ({"ca_file": str(junk)}, "cannot read the CA"),
        ({"token_file": str(tmp_path / "absent")}, "No such file"),
        ({"token_file": str(junk)}, "does not hold one token"),
    ]
    for mistake, words in mistakes:
        message = str(failure(replace(good, **mistake)))
        assert words in message
        assert "top secret" not in message
        assert Path(good.token_file).read_text() not in message


def test_a_password_in_the_address_is_refused_unrepeated():
    with pytest.raises(UserError, match=r"kubernetes\.server") as caught:
        load_settings(environ={"GPULENS_KUBERNETES__SERVER": "https://me:hunter2@127.0.0.1"})
    assert "hunter2" not in str(caught.value)
