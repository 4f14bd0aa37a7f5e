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
EVERYTHING = {
    "imagePullSecrets": [{"name": "registry"}],
    "kafka": {
        "loginSecret": "login",
        "agentLoginSecret": "writer",
        "caSecret": "ca",
        "clientSecret": "client",
    },
    "settings": {
        "cluster": 'lab "7": #é',
        "kafka": {"sasl_mechanism": "SCRAM-SHA-512", "partitions": 16},
        "agent": {"spool_max_bytes": 2**30, "interval_s": 0.5},
        "kubernetes": {"user_keys": ["example.org/owner"]},
        "housekeeping": {"keep_days": {"features": None}},
        "actions": {"mode": "on"},
        "alerts": {
            "receivers": [
                {"name": "on-call", "type": "pagerduty", "secret": "file:/secrets/pagerduty/key"},
                {"name": "am", "type": "alertmanager", "url": "http://alertmanager:9093"},
            ]
        },
    },
    "store": {"accessMode": "ReadWriteMany", "storageClass": "nfs"},
    "agent": {
        "privileged": True,
        "metricsHost": "0.0.0.0",
        "metricsPort": 9500,
        "priorityClassName": "system-node-critical",
        "volumes": [{"name": "debug", "hostPath": {"path": "/sys/kernel/debug"}}],
        "volumeMounts": [{"name": "debug", "mountPath": "/sys/kernel/debug", "readOnly": True}],
    },
    "pipeline": {"replicas": 3, "env": [{"name": "GPULENS_WORKER__GATHER_S", "value": "1"}]},
    "poller": {
        "podLabels": {"team": "ops"},
        "podAnnotations": {"note": "7"},
        "nodeSelector": {"pool": "cpu"},
    },
    "alerts": {"webhookSecret": "hook", "secrets": ["pagerduty"]},
    "dashboard": {"service": True},
}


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
