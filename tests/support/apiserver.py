"""A real kube-apiserver and etcd on loopback, with RBAC on, as the fixture `apiserver`.

No controller, scheduler or kubelet runs. All tests share the server, so each makes its own namespace and
names its own nodes.
"""

import json
import os
import secrets
import shutil
import ssl
import subprocess
import time
from contextlib import ExitStack, suppress

import httpx
import pytest

from gpulens_core.kubernetes_api import Resource
from gpulens_core.settings.kubernetes import KubernetesSettings
from support.broker import HOST, free_port

START_TIMEOUT_S = 180
INSTALL = "micromamba install -c conda-forge kubernetes-server kubernetes-client etcd kubernetes-helm"


def find_tool(name):
    return shutil.which(name) or pytest.skip(f"{name} is not on PATH: {INSTALL}")


def unique(prefix):
    return f"{prefix}-{secrets.token_hex(4)}"


class ApiServer:
    """`with ApiServer(folder) as server:` runs one. `admin` is an httpx client that may do anything."""

    def __init__(self, folder):
        self.folder = folder
        self._port = free_port()
        self.url = f"https://{HOST}:{self._port}"
        self.ca_file = folder / "certs/apiserver.crt"
        self.admin_token = secrets.token_hex(16)
        self.kubeconfig = folder / "kubeconfig"
        self._audit_log = folder / "audit.log"
        self._processes = []

    def __enter__(self):
        with ExitStack() as cleanup:
            self._start(cleanup)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def settings(self, token=None, **more):
        """[kubernetes] for this server, as the administrator unless a token is given."""
        token_file = self.folder / unique("token")
        token_file.write_text(token or self.admin_token)
        files = {"token_file": str(token_file), "ca_file": str(self.ca_file)}
        return KubernetesSettings(**{"server": self.url, "timeout_s": 120.0} | files | more)

    def run(self, tool, *arguments, stdin=None, check=True):
        """kubectl or helm, as the administrator of this server and with no other configuration."""
        command = [find_tool(tool), f"--kubeconfig={self.kubeconfig}", *map(str, arguments)]
        private = {"PATH": os.environ["PATH"], "HOME": str(self.folder)}
        done = subprocess.run(command, input=stdin, env=private, capture_output=True, text=True)
        assert not (check and done.returncode), done.stderr
        return done

    def create(self, manifest, plural=None):
        """The object as stored. Unlike kubectl, it sets the manifest's status too."""
        resource = Resource(manifest["apiVersion"], plural or manifest["kind"].lower() + "s")
        namespace = manifest["metadata"].get("namespace")
        made = self.request("POST", resource.path(namespace), manifest)
        if "status" not in manifest:
            return made
        path = resource.path(namespace, made["metadata"]["name"])
        return self.request("PATCH", f"{path}/status", {"status": manifest["status"]})

    def request(self, method, path, body=None):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        answer = self.admin.request(method, path, json=body, headers={"Content-Type": kind})
        assert answer.is_success, answer.text
        return answer.json()

    def namespace(self, name=None):
        """A new one, ready for pods."""
        name = name or unique("test")
        self.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        self._service_account(name, "default")
        return name

    def token(self, namespace, service_account):
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{service_account}/token"
        return self.request("POST", path, {"spec": {}})["status"]["token"]

    def token_with(self, rules):
        """The token of a new service account that has these RBAC rules and no others."""
        name, rbac = unique("account"), "rbac.authorization.k8s.io"
        self._service_account("default", name)
        common = {"apiVersion": f"{rbac}/v1", "metadata": {"name": name}}
        self.create(common | {"kind": "ClusterRole", "rules": rules})
        role = {"apiGroup": rbac, "kind": "ClusterRole", "name": name}
        subject = {"kind": "ServiceAccount", "namespace": "default", "name": name}
        self.create(common | {"kind": "ClusterRoleBinding", "roleRef": role, "subjects": [subject]})
        for rule in rules[:1]:
            self.await_right("default", name, rule["verbs"][0], rule["resources"][0], rule["apiGroups"][0])
        return self.token("default", name)

    def await_right(self, namespace, service_account, verb, resource, group=""):
        """A new binding takes a moment to reach the authorizer."""
        spec = {
            "user": f"system:serviceaccount:{namespace}:{service_account}",
            "resourceAttributes": {"verb": verb, "resource": resource, "group": group},
        }
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        self.wait_until(lambda: self.request("POST", path, {"spec": spec})["status"]["allowed"])

    def questions(self):
        """The URLs that service accounts have asked for so far, by the server's own audit log."""
        return [json.loads(line)["requestURI"] for line in self._audit_log.read_text().splitlines()]

    def _service_account(self, namespace, name):
        metadata = {"name": name, "namespace": namespace}
        self.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})

    def _start(self, cleanup):
        etcd, peer = f"http://{HOST}:{free_port()}", f"http://{HOST}:{free_port()}"
        self._write_files()
        self._spawn(
            cleanup,
            *("etcd", "--data-dir=etcd", f"--listen-client-urls={etcd}", f"--advertise-client-urls={etcd}"),
            *(f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"),
            f"--initial-cluster=default={peer}",
        )
        self._spawn(
            cleanup,
            *("kube-apiserver", f"--etcd-servers={etcd}", "--cert-dir=certs", "--allow-privileged"),
            *(f"--bind-address={HOST}", f"--advertise-address={HOST}", f"--secure-port={self._port}"),
            *("--authorization-mode=RBAC", "--token-auth-file=tokens.csv", "--endpoint-reconciler-type=none"),
            *("--service-account-key-file=accounts.key", "--service-account-signing-key-file=accounts.key"),
            *(f"--service-account-issuer={self.url}", "--service-cluster-ip-range=10.96.0.0/16"),
            *("--audit-policy-file=audit.json", f"--audit-log-path={self._audit_log}"),
        )
        self.wait_until(
            lambda: self.ca_file.with_suffix(".key").exists()
        )  # it is written after the certificate
        trust = ssl.create_default_context(cafile=self.ca_file)
        trust.verify_flags &= ~ssl.VERIFY_X509_STRICT
        headers = {"Authorization": f"Bearer {self.admin_token}"}
        client = httpx.Client(base_url=self.url, verify=trust, headers=headers, timeout=120, trust_env=False)
        self.admin = cleanup.enter_context(client)
        self.wait_until(lambda: self.admin.get("/readyz").is_success)
        self.wait_until(lambda: self.admin.get("/api/v1/namespaces/default").is_success)

    def _write_files(self):
        (self.folder / "tokens.csv").write_text(f"{self.admin_token},admin,admin,system:masters\n")
        key = ["ecparam", "-name", "prime256v1", "-genkey", "-noout", "-out", self.folder / "accounts.key"]
        subprocess.run(["openssl", *key], check=True)
        audited = {"level": "Metadata", "userGroups": ["system:serviceaccounts"]}
        audited["omitStages"] = ["ResponseStarted", "ResponseComplete"]
        policy = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [audited]}
        (self.folder / "audit.json").write_text(json.dumps(policy))
        cluster = {"server": self.url, "certificate-authority": str(self.ca_file)}
        config = {
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "admin", "user": {"token": self.admin_token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
            "current-context": "test",
        }
        self.kubeconfig.touch(0o600)
        self.kubeconfig.write_text(json.dumps({"apiVersion": "v1", "kind": "Config"} | config))

    def _spawn(self, cleanup, tool, *arguments):
        command = [find_tool(tool), *arguments]
        with (self.folder / f"{tool}.log").open("wb") as log:
            # Collecting garbage less often saves much of the CPU time of a start.
            process = subprocess.Popen(command, cwd=self.folder, env={"GOGC": "300"}, stdout=log, stderr=log)
        cleanup.callback(process.wait)
        cleanup.callback(process.kill)
        self._processes.append(process)

    def wait_until(self, condition):
        deadline = time.monotonic() + START_TIMEOUT_S
        while time.monotonic() < deadline and all(process.poll() is None for process in self._processes):
            with suppress(httpx.TransportError):
                if condition():
                    return
            time.sleep(0.1)
        logs = (f"{log.name}:\n{log.read_text()[-1500:]}" for log in self.folder.glob("*.log"))
        pytest.fail("The API server did not get there.\n" + "\n".join(logs))


@pytest.fixture(scope="session")
def apiserver(tmp_path_factory):
    with ApiServer(tmp_path_factory.mktemp("apiserver")) as running:
        yield running


@pytest.fixture(scope="session", autouse=True)
def no_surrounding_cluster():
    """Where the tests themselves run in a pod, nothing that they start may find that pod's cluster."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
        yield
