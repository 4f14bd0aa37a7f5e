"""The calls that are about no one GPU: starting NVML, and taking Xid events."""

from collections import deque
from contextlib import suppress

import pynvml

from gpulens_producers.collectors.nvml_reader.calls import CallFailed, Calls, Lost, Unsupported
from gpulens_producers.collectors.nvml_reader.gpu import Gpu, address
from gpulens_producers.collectors.nvml_reader.protocol import Answer, StartError, Xid

XIDS_PER_ANSWER = 256  # a storm waits in the driver's queue
UNKNOWN_XID = 999
NOT_MIG = 0xFFFFFFFF

_CHECK_DRIVER = "Run nvidia-smi, and look for NVRM lines in the kernel log."
_START_ERRORS: dict[int | None, StartError] = {
    pynvml.NVML_ERROR_LIBRARY_NOT_FOUND: {
        "reason": "no NVIDIA driver: libnvidia-ml.so.1 was not found",
        "fix": "If this node has NVIDIA GPUs, install the driver; in a container, pass them in (--gpus all).",
    },
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED: {
        "reason": "the NVIDIA driver is not loaded",
        "fix": "Load it with `modprobe nvidia`, then check with nvidia-smi.",
    },
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: {
        "reason": "version mismatch between the NVIDIA kernel module and libnvidia-ml.so.1",
        "fix": "Reboot, or reload the nvidia kernel modules, to finish the driver's upgrade.",
    },
    pynvml.NVML_ERROR_NO_PERMISSION: {
        "reason": "no permission to use the NVIDIA driver",
        "fix": "Give this user read and write access to /dev/nvidia*.",
    },
}


class Driver:
    """`start` and `take_xids` may block for ever, on any thread. `answer` never blocks."""

    def __init__(self) -> None:
        self.gpus: list[Gpu] = []
        self._call = Calls()
        self._start_error: StartError | None = None
        self._event_set: object | None = None
        self._xids: deque[Xid] = deque()

    def start(self) -> None:
        try:
            self._call("nvmlInit")
            count = self._call("nvmlDeviceGetCount")
        except (CallFailed, Unsupported, Lost) as error:
            other: StartError = {"reason": f"the NVIDIA driver did not start: {error}", "fix": _CHECK_DRIVER}
            self._start_error = _START_ERRORS.get(getattr(error, "code", None), other)
            return
        if not count:
            self._start_error = {"reason": "the NVIDIA driver lists no GPU", "fix": _CHECK_DRIVER}
        with suppress(CallFailed, Unsupported, Lost):
            self._event_set = self._call("nvmlEventSetCreate")
        self.gpus = [Gpu(index, self._event_set) for index in range(count)]

    def take_xids(self) -> None:
        # TIMEOUT means that there are no more. A lost GPU is reported by its own read.
        with suppress(CallFailed, Unsupported, Lost):
            for _ in range(XIDS_PER_ANSWER if self._event_set else 0):
                event = self._call("nvmlEventSetWait", self._event_set, 0)
                for gpu in self.gpus:
                    if gpu.address == address(event.device):
                        gpu.had_xid = True
                        self._xids.append(_xid(gpu.index, event.eventData, event.gpuInstanceId))

    def answer(self) -> Answer:
        return {
            "start_error": self._start_error,
            "open_call": self._call.open_call(),
            "gpus": [gpu.report() for gpu in self.gpus],
            "xids": [self._xids.popleft() for _ in range(len(self._xids))],
        }


def _xid(index: int, code: int, gpu_instance: int) -> Xid:
    return {
        "index": index,
        "code": code if code < UNKNOWN_XID else None,
        "gpu_instance": None if gpu_instance == NOT_MIG else gpu_instance,
    }
