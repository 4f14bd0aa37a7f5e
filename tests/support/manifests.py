"""Kubernetes objects as their controllers would make them, for an API server that runs none."""

import uuid
from datetime import UTC, datetime, timedelta

from support.apiserver import unique

NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)


def at(minutes):
    return (NOON + timedelta(minutes=minutes)).strftime("%Y-%m-%dT%H:%M:%SZ")


def us(minutes):
    return int((NOON.timestamp() + 60 * minutes) * 10**6)


def absent(api_version, kind, name):
    """An owner that only references tell of."""
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "uid": str(uuid.uuid4())}}


def container(gpus=0, resource="nvidia.com/gpu", **requests):
    resources = {"requests": requests, "limits": {resource: str(gpus)} if gpus else {}}
    return {"name": unique("c"), "image": "image", "resources": resources}


def template(gpus=0, **requests):
    spec = {"restartPolicy": "Never", "containers": [container(gpus, **requests)]}
    return {"metadata": {"labels": {"app": "a"}}, "spec": spec}


def running(start=0):
    return {"phase": "Running", "startTime": at(start)}


def ended(start, end, reason="Completed"):
    state = {"terminated": {"exitCode": int(reason != "Completed"), "reason": reason, "finishedAt": at(end)}}
    status = {"name": "c", "image": "image", "imageID": "", "ready": False, "restartCount": 0, "state": state}
    phase = "Succeeded" if reason == "Completed" else "Failed"
    return {"phase": phase, "startTime": at(start), "containerStatuses": [status]}


def condition(kind, minutes=0, status="True", **more):
    return {"conditions": [{"type": kind, "status": status, "lastTransitionTime": at(minutes), **more}]}


def manifest(api_version, kind, name, spec, owner=None, status=None, **metadata):
    metadata |= {"generateName" if name.endswith("-") else "name": name}
    if owner:
        reference = {key: owner[key] for key in ("apiVersion", "kind")} | {"controller": True}
        metadata["ownerReferences"] = [reference | {key: owner["metadata"][key] for key in ("name", "uid")}]
    made = {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}
    return made | ({"status": status} if status else {})


def pod(name="pod-", owner=None, node=None, gpus=1, status=None, spec=None, **metadata):
    spec = template(gpus, cpu="2", memory="1Gi")["spec"] | {"nodeName": node} | (spec or {})
    return manifest("v1", "Pod", name, spec, owner, status, **metadata)


def job(name, owner=None, gpus=1, status=None, spec=None, **metadata):
    spec = {"template": template(gpus, cpu="2", memory="1Gi")} | (spec or {})
    return manifest("batch/v1", "Job", name, spec, owner, status, **metadata)


def stateful_set(name, owner=None, **metadata):
    pods = template()
    pods["spec"]["restartPolicy"] = "Always"
    spec = {"selector": {"matchLabels": {"app": "a"}}, "template": pods}
    return manifest("apps/v1", "StatefulSet", name, spec, owner, **metadata)


def node(name, gpus=8, spec=None, resource="nvidia.com/gpu", **labels):
    has = {"cpu": "63500m", "memory": "512Gi", resource: str(gpus)}
    status = {"allocatable": has, "capacity": has} | condition("Ready")
    return manifest("v1", "Node", name, spec or {}, status=status, labels=labels)


def resource_slice(node, uuids, driver="gpu.nvidia.com"):
    devices = [{"name": name, "attributes": {"uuid": {"string": uuid}}} for name, uuid in uuids.items()]
    pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": driver, "nodeName": node, "pool": pool, "devices": devices}
    return manifest("resource.k8s.io/v1", "ResourceSlice", f"{node}-", spec)


def define(apiserver, api_version, kind):
    """Give the cluster a custom resource that accepts anything."""
    (group, version), plural = api_version.split("/"), f"{kind.lower()}s"
    listing = f"/apis/{api_version}/{plural}"
    if not apiserver.admin.get(listing).is_success:
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        served = {"name": version, "served": True, "storage": True, "schema": schema}
        spec = {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}}
        spec["versions"] = [served | {"subresources": {"status": {}}}]
        apiserver.create(
            manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", f"{plural}.{group}", spec)
        )
        apiserver.wait_until(lambda: apiserver.admin.get(listing).is_success)
