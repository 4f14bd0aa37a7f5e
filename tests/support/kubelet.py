"""A stand-in for the kubelet: its pod-resources API over real gRPC, and the cgroups that it makes for pods.

Answers are encoded here byte by byte, so that they check the agent's own description of the messages.
"""

import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(number, *parts):
    body = b"".join(part.encode() if isinstance(part, str) else part for part in parts)
    return _varint(number << 3 | 2) + _varint(len(body)) + body


def devices(*ids, resource="nvidia.com/gpu"):
    numa = _field(3, _field(1, b"\x08\x01"))
    return _field(2, _field(1, resource), *(_field(2, one) for one in ids), numa)


def claim(pool, device, driver="gpu.nvidia.com"):
    cdi = _field(1, _field(1, f"k8s.{driver}/claim={device}"))
    return _field(
        5, _field(2, "claim"), _field(4, cdi, _field(2, driver), _field(3, pool), _field(4, device))
    )


class Kubelet:
    """`with Kubelet(sys_root) as kubelet:` serves at `kubelet.socket`. With no root, no cgroups are made."""

    def __init__(self, sys_root=None):
        self.calls = 0
        self._sys_root = sys_root
        self._pods = {}
        self._folder = tempfile.mkdtemp()  # a socket's path must be short
        self.socket = f"{self._folder}/kubelet.sock"

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)

    def start(self):
        methods = {"List": grpc.unary_unary_rpc_method_handler(self._list)}
        service = grpc.method_handlers_generic_handler("v1.PodResourcesLister", methods)
        self._server = grpc.server(ThreadPoolExecutor(1), [service])
        self._server.add_insecure_port(f"unix:{self.socket}")
        self._server.start()

    def stop(self):
        self._server.stop(None).wait()

    def admit(self, pod, *containers):
        """Start a pod, given what each of its containers holds. Returns its cgroup."""
        metadata = pod["metadata"]
        self._pods[metadata["namespace"], metadata["name"]] = containers
        if self._sys_root:
            self._cgroup_folder(pod).mkdir(parents=True, exist_ok=True)
        return self.cgroup(pod)

    def end(self, pod, still_listed=False):
        if not still_listed:
            del self._pods[pod["metadata"]["namespace"], pod["metadata"]["name"]]
        if self._sys_root:
            shutil.rmtree(self._cgroup_folder(pod))

    @staticmethod
    def cgroup(pod):
        uid = pod["metadata"]["uid"].replace("-", "_")
        return f"/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{uid}.slice"

    def _cgroup_folder(self, pod):
        return Path(f"{self._sys_root}/fs/cgroup{self.cgroup(pod)}")

    def _list(self, request, context):
        self.calls += 1
        return b"".join(
            _field(
                1, _field(1, name), _field(2, namespace), *(_field(3, _field(1, "c"), one) for one in held)
            )
            for (namespace, name), held in list(self._pods.items())
        )
