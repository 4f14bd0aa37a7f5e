from pathlib import Path

import pytest

from gpulens_core.kubernetes_api import Resource
from gpulens_core.settings import Settings
from gpulens_producers.collectors.system import System
from gpulens_producers.kubernetes.local import open_local
from support import manifests
from support.apiserver import unique
from support.kubelet import Kubelet


def documented_rules(role):
    """The rights that docs/kubernetes.md lists for the agent or the poller, which must be enough."""
    page = (Path(__file__).parents[2] / "docs/kubernetes.md").read_text(encoding="utf-8")
    table = page.partition("| API group | Resource | Agent | Poller |")[2].partition("\n\n")[0]
    rows = [[cell.strip(' `"') for cell in line.split("|")[1:5]] for line in table.splitlines()[2:]]
    column = {"agent": 2, "poller": 3}[role]
    return [
        {"apiGroups": [row[0]], "resources": [row[1]], "verbs": row[column].split(", ")}
        for row in rows
        if row[column]
    ]


@pytest.fixture(scope="session")
def tokens(apiserver):
    return {role: apiserver.token_with(documented_rules(role)) for role in ("agent", "poller")}


class Namespace:
    def __init__(self, apiserver):
        self.apiserver, self.name = apiserver, apiserver.namespace()

    def create(self, manifest):
        return self.apiserver.create(manifest | {"metadata": manifest["metadata"] | {"namespace": self.name}})

    def path(self, made):
        resource = Resource(made["apiVersion"], made["kind"].lower() + "s")
        return resource.path(self.name, made["metadata"]["name"])

    def delete(self, made):
        options = {"gracePeriodSeconds": 0, "propagationPolicy": "Background"}
        self.apiserver.request("DELETE", self.path(made), options)

    def set_status(self, made, status):
        self.apiserver.request("PATCH", f"{self.path(made)}/status", {"status": status})


@pytest.fixture
def namespace(apiserver):
    return Namespace(apiserver)


class Host:
    """A node, with its kubelet and the agent's view of it. Time passes only when a test says so."""

    def __init__(self, namespace, token, kubelet, sys_root):
        self.name, self.kubelet, self.now_s = unique("node"), kubelet, 0.0
        self._namespace = namespace
        self.settings = namespace.apiserver.settings(token, kubelet_socket=kubelet.socket)
        system = System(sys=str(sys_root), clock=lambda: self.now_s)
        self.local = open_local(Settings(kubernetes=self.settings), system, self.name)

    def run(self, *held, **pod):
        made = self._namespace.create(manifests.pod(node=self.name, status=manifests.running(), **pod))
        self.kubelet.admit(made, *held)
        # Agents read the server's cache, which trails a write by a moment.
        cached = f"{self._namespace.path(made)}?resourceVersion={made['metadata']['resourceVersion']}"
        apiserver = self._namespace.apiserver
        apiserver.wait_until(lambda: apiserver.admin.get(cached).is_success)
        return made

    def after(self, seconds=10):
        self.now_s += seconds
        return self.local.allocations(0)


@pytest.fixture
def new_host(namespace, tokens, tmp_path):
    kubelets = []

    def make(token=tokens["agent"], sees_cgroups=True):
        sys_root = tmp_path / unique("sys")
        kubelets.append(Kubelet(sys_root if sees_cgroups else None).__enter__())
        return Host(namespace, token, kubelets[-1], sys_root)

    yield make
    for kubelet in kubelets:
        kubelet.__exit__()
