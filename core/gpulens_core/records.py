"""What producers report. Times are microseconds since the Unix epoch, on the node's own clock."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Annotated, NamedTuple

import msgspec

MAX_LABEL_CHARS = 1024
MAX_DETAIL_CHARS = 4096
YEAR_2200_US = 7_258_118_400_000_000
EPOCH_MS = 10**13  # what the pipeline adds to a node's time whenever its clock jumps back

Label = Annotated[str, msgspec.Meta(max_length=MAX_LABEL_CHARS)]
Micros = Annotated[int, msgspec.Meta(ge=0, lt=YEAR_2200_US)]
SmallInt = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


class Subject(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """What a sample or event is about, and who owned it then. The node itself is `Subject()`."""

    gpu: SmallInt | None = None
    gpu_uuid: Label | None = None
    gpu_model: Label | None = None
    pci_bus_id: Label | None = None
    parent_uuid: Label | None = None
    cgroup: Label | None = None
    job: Label | None = None
    run_id: Label | None = None
    user: Label | None = None
    namespace: Label | None = None
    other_jobs: Label | None = None
    command: Label | None = None  # beside `job`, where there is a scheduler


class Sample(NamedTuple):
    """One reading. A metric that is unknown is left out of `values`."""

    ts: int
    subject: Subject
    values: Mapping[str, float]


class EventKind(StrEnum):
    XID = "xid"  # `code` is the Xid
    OOM_KILL = "oom_kill"
    GPU_LOST = "gpu_lost"
    GPU_RESET = "gpu_reset"  # a reset or a driver reload, or a lost GPU that answers again
    REBOOT = "reboot"
    COLLECTOR_UNAVAILABLE = "collector_unavailable"  # it has nothing to read on this node: no fault
    COLLECTOR_FAILED = "collector_failed"  # it hangs, or fails where it should work
    COLLECTOR_RECOVERED = "collector_recovered"
    # The pipeline adds these.
    AGENT_STARTED = "agent_started"
    COLLECTOR_SILENT = "collector_silent"  # it failed, and has not recovered in time
    NODE_SILENT = "node_silent"
    NODE_BACK = "node_back"
    NODE_STOPPED = "node_stopped"
    NODE_FORGOTTEN = "node_forgotten"
    SAMPLES_DROPPED = "samples_dropped"  # `code` is how many
    MESSAGE_REJECTED = "message_rejected"


class Event(msgspec.Struct, frozen=True, omit_defaults=True):
    """Something that happened at one moment. `kind` is text, so that a newer agent's kinds are kept."""

    ts: Micros
    kind: Label
    subject: Subject = Subject()
    source: Label | None = None  # the collector
    code: SmallInt | None = None
    detail: Annotated[str, msgspec.Meta(max_length=MAX_DETAIL_CHARS)] | None = None
