"""The Helm chart, rendered or installed on the tests' API server.

release = install(apiserver, {"settings": {"actions": {"mode": "on"}}})
settings = apiserver.settings(release.token("alerts"))
"""

import json
import os
import subprocess
from pathlib import Path

import yaml

from support.apiserver import find_tool

CHART = Path(__file__).parents[2] / "deploy/helm/gpulens"
BROKERS = "127.0.0.1:9092"


def helm(*arguments, values=None):
    """Runs it with no cluster and no configuration."""
    env = {"PATH": os.environ["PATH"], "HOME": "/nonexistent", "KUBECONFIG": os.devnull}
    command = [find_tool("helm"), *arguments, "--values=-"]
    return subprocess.run(command, input=_with_brokers(values), env=env, capture_output=True, text=True)


def render(values=None, namespace="gpulens"):
    done = helm("template", "gpulens", CHART, f"--namespace={namespace}", values=values)
    assert done.returncode == 0, done.stderr
    return [manifest for manifest in yaml.safe_load_all(done.stdout) if manifest]


def install(apiserver, values=None):
    """A real `helm install` into a new namespace. It returns once the rights hold."""
    namespace = apiserver.namespace()
    where = [CHART, f"--namespace={namespace}", "--values=-"]
    apiserver.run("helm", "install", "gpulens", *where, stdin=_with_brokers(values))
    roles = apiserver.request("GET", "/apis/rbac.authorization.k8s.io/v1/clusterroles")["items"]
    for role in roles:
        account, _, its_namespace = role["metadata"]["name"].partition(":")
        if its_namespace == namespace:
            rule = role["rules"][0]
            right = rule["verbs"][0], rule["resources"][0], rule["apiGroups"][0]
            apiserver.await_right(namespace, account, *right)
    return Release(apiserver, namespace)


class Release:
    def __init__(self, apiserver, namespace):
        self.apiserver = apiserver
        self.namespace = namespace

    def token(self, part):
        """Of agent, poller, pipeline, alerts or dashboard."""
        return self.apiserver.token(self.namespace, f"gpulens-{part}")


def _with_brokers(values):
    values = values or {}
    return json.dumps(values | {"kafka": {"bootstrap": BROKERS} | values.get("kafka", {})})
