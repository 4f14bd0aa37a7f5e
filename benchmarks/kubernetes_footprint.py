"""What the poller costs on a large Kubernetes cluster, and what Kubernetes adds to the agent's memory.

The cluster is made up, and served over plain HTTP on loopback by another process. Each node has 8 GPUs and 30
pods: 8 daemons, 14 of services, and 8 of Jobs. Between surveys 1% of the pods change.
"""

import argparse
import json
import multiprocessing
import subprocess
import sys
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread
from urllib.parse import parse_qs, urlsplit

import psutil

from gpulens_core.settings import Settings
from gpulens_core.settings.kubernetes import KubernetesSettings
from gpulens_producers.kubernetes.survey import open_survey

PODS_PER_NODE, PAGE, MIB = 30, 500, 2**20
TIME = "2026-01-01T00:00:00Z"
# Fields that the poller skips, to bring a pod to the 8 kB that real ones have.
BULK = [{"name": f"VARIABLE_{number}", "value": "x" * 40} for number in range(90)]


def metadata(name, **more):
    uid = str(uuid.uuid5(uuid.NAMESPACE_DNS, name))
    return {"name": name, "namespace": "ns", "uid": uid, "creationTimestamp": TIME} | more


def spec(gpus):
    resources = {"requests": {"cpu": "2", "memory": "8Gi", "nvidia.com/gpu": str(gpus)}}
    return {"containers": [{"name": "main", "env": BULK, "resources": resources}]}


def pod(number):
    node, slot = divmod(number, PODS_PER_NODE)
    api, kind, owner = "batch/v1", "Job", f"job-{node * 2 + slot % 2}"
    if slot < 22:
        api, kind, owner = (
            "apps/v1",
            *(("DaemonSet", f"d-{slot}") if slot < 8 else ("ReplicaSet", f"r-{node}")),
        )
    reference = {"apiVersion": api, "kind": kind, "controller": True} | metadata(owner)
    labels = {f"label-{label}": "value" for label in range(8)} | {"user": "ada"}
    return {
        "metadata": metadata(
            f"pod-{number}", labels=labels, ownerReferences=[reference], resourceVersion="2"
        ),
        "spec": spec(int(kind == "Job")) | {"nodeName": f"node-{node}"},
        "status": {"phase": "Running", "startTime": TIME},
    }


def job(number):
    return {"metadata": metadata(f"job-{number}"), "spec": {"parallelism": 4, "template": {"spec": spec(1)}}}


def node(number):
    has = {"cpu": "96", "memory": "1Ti", "nvidia.com/gpu": "8"}
    status = {"allocatable": has, "conditions": [{"type": "Ready", "status": "True"}], "images": BULK}
    return {"metadata": metadata(f"node-{number}"), "status": status}


def server_for(nodes):
    kinds = {
        "/api/v1/pods": (pod, nodes * PODS_PER_NODE),
        "/api/v1/nodes": (node, nodes),
        "/apis/batch/v1/jobs": (job, nodes * 2),
    }

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url = urlsplit(self.path)
            query, (make, count) = parse_qs(url.query), kinds.get(url.path, (None, 0))
            if "watch" in query:
                changed = range(0, count, 100) if make is pod and query["resourceVersion"] != ["3"] else ()
                events = [{"type": "MODIFIED", "object": pod(number)} for number in changed]
                # After the catching up, the next survey finds changes again.
                version = "3" if len(events) >= PAGE else "2"
                events.append({"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": version}}})
                body = "".join(f"{json.dumps(event)}\n" for event in events)
            else:
                start = int(query.get("continue", ["0"])[0])
                page = {"resourceVersion": "1", "continue": str(start + PAGE) if start + PAGE < count else ""}
                items = [make(number) for number in range(start, min(start + PAGE, count))]
                body = json.dumps({"metadata": page, "items": items})
            self.send_response(200)
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, *_):
            pass

    return ThreadingHTTPServer(("127.0.0.1", 0), Handler)


def measure_poller(nodes):
    server = server_for(nodes)
    serving = multiprocessing.get_context("fork").Process(target=server.serve_forever, daemon=True)
    serving.start()
    survey = open_survey(Settings(kubernetes=KubernetesSettings(f"http://127.0.0.1:{server.server_port}")))
    print(f"{nodes:,} nodes, {nodes * PODS_PER_NODE:,} pods")
    for name in ("First survey", "Second survey", "Third survey"):
        began = time.process_time()
        runs = len(survey().jobs)
        cpu_s, memory = time.process_time() - began, psutil.Process().memory_info().rss / MIB
        print(f"{name}: {runs:,} runs, {cpu_s:.2f} CPU-s, {memory:.0f} MiB")
    serving.terminate()


AGENT = """
import sys, time, psutil
import gpulens_producers.agent
from gpulens_core.settings import load_settings
from gpulens_producers.collectors.system import System
from gpulens_producers.kubernetes.local import open_local
before, now = psutil.Process().memory_info().rss, [0]
flags = {"kubernetes.kubelet_socket": sys.argv[1], "kubernetes.server": sys.argv[2]}
system = System(sys=sys.argv[3], clock=lambda: now[0])
local = open_local(load_settings(flags=flags, environ={}), system, "node-0")
assert len(local.allocations(0)) == 22
began = time.process_time()
for now[0] in range(3600):
    local.allocations(0)
print(f"Agent: {(psutil.Process().memory_info().rss - before) / 2**20:.0f} MiB more,",
      f"{time.process_time() - began:.1f} CPU-s for an hour's samples")
"""


def measure_agent():
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    from support.kubelet import Kubelet, devices

    server = server_for(1)
    Thread(target=server.serve_forever, daemon=True).start()
    with TemporaryDirectory() as root, Kubelet(root) as kubelet:
        for number in range(PODS_PER_NODE):
            kubelet.admit(pod(number), *([devices(f"GPU-{number}")] if number >= 22 else []))
        address = f"http://127.0.0.1:{server.server_port}"
        subprocess.run([sys.executable, "-c", AGENT, kubelet.socket, address, root], check=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    measure_poller(parser.parse_args().nodes)
    measure_agent()
