"""Which devices the kubelet has given to which pod: its pod-resources API."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from gpulens_core.settings.kubernetes import KubernetesSettings
from gpulens_producers.attribution.allocations import Device, Instance, Minor
from gpulens_producers.collectors.base import Unavailable
from gpulens_producers.kubernetes.demand import is_gpu
from gpulens_producers.kubernetes.dra import DRIVER, Claimed

Holdings = dict[tuple[str, str], frozenset[Device | Claimed]]  # by the pod's namespace and name

# Of each message, the fields that are read: number, name, and type if not one string.
_MESSAGES: dict[str, list[tuple[int, str, str | None]]] = {
    "List": [(1, "pods", "Pod")],
    "Pod": [(1, "name", None), (2, "namespace", None), (3, "containers", "Container")],
    "Container": [(2, "devices", "Devices"), (5, "claims", "Claim")],
    "Devices": [(1, "resource", None), (2, "ids", "string")],
    "Claim": [(4, "devices", "Claimed")],
    "Claimed": [(2, "driver", None), (3, "pool", None), (4, "device", None)],
}
_OPTIONS = (
    ("grpc.max_receive_message_length", 16 * 2**20),
    ("grpc.default_authority", "localhost"),
    ("grpc.enable_http_proxy", 0),
)
_SHARE = re.compile(r"(::|/vgpu)\d+$")  # time-slicing and MPS: NVIDIA's mark, and GKE's
_LEGACY_MIG = re.compile(r"MIG-(GPU-[^/]+)/(\d+)/\d+")
_GKE = re.compile(r"nvidia(\d+)(?:/gi(\d+))?")


def parse_device(device_id: str) -> Device | None:
    name = _SHARE.sub("", device_id)
    if found := _LEGACY_MIG.fullmatch(name):
        return Instance(found[1], int(found[2]))
    if found := _GKE.fullmatch(name):
        return Minor(int(found[1]), int(found[2]) if found[2] else None)
    return name if name.startswith(("GPU-", "MIG-")) else None


def read_holdings(settings: KubernetesSettings) -> Holdings:
    """The pods that hold GPUs. A restarted kubelet makes a new socket, so no channel is kept."""
    path = settings.kubelet_socket
    try:
        with grpc.insecure_channel(f"unix:{path}", _OPTIONS) as channel:
            method = channel.unary_unary(
                "/v1.PodResourcesLister/List", response_deserializer=_list().FromString
            )
            answer = method(b"", timeout=settings.timeout_s)
    except grpc.RpcError as error:
        raise Unavailable(
            f"the kubelet does not answer at {path} ({error.code().name}), so idle GPUs may have no owner",
            "Run as root with the socket's folder mounted, or set kubernetes.kubelet_socket.",
        ) from None
    held = {(pod.namespace, pod.name): frozenset(_gpus(pod, settings.gpu_resources)) for pod in answer.pods}
    return {pod: devices for pod, devices in held.items() if devices}


def _gpus(pod: Any, patterns: tuple[str, ...]) -> Iterator[Device | Claimed]:
    for container in pod.containers:
        for given in container.devices:
            if is_gpu(given.resource, patterns):
                yield from filter(None, map(parse_device, given.ids))
        for claim in container.claims:
            yield from (Claimed(one.pool, one.device) for one in claim.devices if one.driver == DRIVER)


@cache
def _list() -> Any:
    """The class of the answer. Generated code would tie gpulens to one release of protobuf."""
    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="pod_resources.proto", syntax="proto3")
    for message, fields in _MESSAGES.items():
        described = file.message_type.add(name=message)
        for number, name, repeated in fields:
            label = kinds.LABEL_REPEATED if repeated else kinds.LABEL_OPTIONAL
            field = described.field.add(name=name, number=number, label=label, type=kinds.TYPE_STRING)
            if repeated in _MESSAGES:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".{repeated}"
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("List"))
