"""What the reader says. A request is a line with the seconds it may take; an answer has its length first.

Both ends are the same Python and the agent's own, so answers are marshalled: JSON cost a tenth of a read.
"""

import marshal
from typing import Literal, TypedDict

_LENGTH_BYTES = 4
NVSWITCH = "switch"

# pid, bytes of GPU memory, whether it ran kernels lately
Process = tuple[int, int | None, bool | None]


class Identity(TypedDict):
    uuid: str
    model: str | None
    pci: str | None
    minor: int | None  # N of /dev/nvidiaN, which need not be the index
    gpu_instance: int | None  # of a MIG slice


class DeviceSample(TypedDict):
    identity: Identity
    values: dict[str, float]
    processes: list[Process] | None


class Trouble(TypedDict):
    # "hidden": this process may not open the GPU, as in a job that was given only some of a node's.
    kind: Literal["lost", "failing", "hidden"]
    detail: str


class OpenCall(TypedDict):
    name: str
    seconds: float


class GpuReport(TypedDict):
    index: int
    identity: Identity | None
    samples: list[DeviceSample]  # the GPU, then its MIG slices; empty if no read has just finished
    nvlinks: tuple[str, ...] | None  # the far ends of its active links: PCI addresses or NVSWITCH
    trouble: Trouble | None
    open_call: OpenCall | None
    notes: list[str]


class Xid(TypedDict):
    index: int
    code: int | None
    gpu_instance: int | None


class StartError(TypedDict):
    reason: str
    fix: str


class Answer(TypedDict):
    start_error: StartError | None
    open_call: OpenCall | None  # a call that is about no one GPU
    gpus: list[GpuReport]  # empty until the driver has started
    xids: list[Xid]


def encode(answer: Answer) -> bytes:
    data = marshal.dumps(answer)  # type: ignore[arg-type]
    return len(data).to_bytes(_LENGTH_BYTES) + data


def decode(received: bytes) -> Answer | None:
    """None until the whole of it has come."""
    if len(received) < _LENGTH_BYTES + int.from_bytes(received[:_LENGTH_BYTES]):
        return None
    answer: Answer = marshal.loads(received[_LENGTH_BYTES:])
    return answer
