"""The wire format, version 1: see docs/wire-format.md. Encoding needs only msgspec."""

import math
import struct
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import msgspec

from gpulens_core.metrics import METRICS
from gpulens_core.records import MAX_LABEL_CHARS, YEAR_2200_US, Event, Label, Micros, Sample, Subject
from gpulens_core.scheduling import NodeCapacity, SchedulerJob
from gpulens_core.topology import GpuPlace

MAGIC = b"GL"
VERSION = 1
MAX_MESSAGE_BYTES = 8 * 2**20
# An empty item takes a byte on the wire and a hundred in memory, so bytes alone are no bound.
MAX_BLOCKS = 256
MAX_SUBJECTS = 4096  # of one block
MAX_ROWS = 100_000  # of one message
MAX_LISTED = 50_000  # events, jobs or nodes in one message

Name = Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_LABEL_CHARS)]
Counter = Annotated[int, msgspec.Meta(ge=0, le=2**62)]
_LISTED = msgspec.Meta(max_length=MAX_LISTED)
if TYPE_CHECKING:
    _Packed = bytes | memoryview
else:
    _Packed = memoryview  # decoding then copies none of what is nine tenths of a message

_BYTES = bytes(range(256))
_SURELY_BEFORE_2200 = _BYTES[: YEAR_2200_US >> 48]  # as a time's seventh byte, if its eighth is 0
_FIELD_IDS = {table: {metric.name: metric.id for metric in metrics} for table, metrics in METRICS.items()}


class MalformedMessage(Exception):
    """The bytes are no message that this release can read. The text says why."""


class Block(msgspec.Struct, frozen=True):
    """Rows of one table, as packed little-endian arrays."""

    table: str
    subjects: Annotated[list[Subject], msgspec.Meta(max_length=MAX_SUBJECTS)]
    subject_index: bytes  # uint16 per row, into `subjects`
    ts: bytes  # int64 per row
    fields: tuple[int, ...]  # metric ids
    values: _Packed  # float64, one whole column after another; NaN is null

    @property
    def rows(self) -> int:
        return len(self.ts) // 8

    def __post_init__(self) -> None:
        ts, index, subjects = self.ts, self.subject_index, len(self.subjects)
        size = len(ts)
        if size % 8 or len(index) * 4 != size or len(self.values) != size * len(self.fields):
            raise ValueError("a block's arrays differ in length")
        # Single bytes clear nearly every block, at a fraction of the cost of making a number of each row.
        doubtful = index[1::2].strip(b"\0") or index[::2].strip(_BYTES[:subjects])
        if doubtful and max(struct.unpack(f"<{self.rows}H", index)) >= subjects:
            raise ValueError("a row names a subject that the block lacks")
        doubtful = ts[7::8].strip(b"\0") or ts[6::8].strip(_SURELY_BEFORE_2200)
        # Read as unsigned, a negative time is out of range too.
        if doubtful and max(struct.unpack(f"<{self.rows}Q", ts)) >= YEAR_2200_US:
            raise ValueError("a row's time is not in microseconds between 1970 and 2200")


class Message(msgspec.Struct, frozen=True, omit_defaults=True, tag="samples"):
    """A few seconds of one node."""

    cluster: Name
    node: Name
    agent_run: Name  # new at each start of the agent
    sequence: Counter  # rises by one within a run; a number that was seen before marks a repeat
    ts: Micros  # the node's clock when it sealed the message: no earlier sample is still to come
    blocks: Annotated[list[Block], msgspec.Meta(max_length=MAX_BLOCKS)] = []
    events: Annotated[list[Event], _LISTED] = []
    boot_id: Label | None = None
    dropped_samples: Counter = 0  # all that this run has had to drop so far
    simulated: bool = False
    closing: bool = False  # a clean shutdown: the silence that follows is no gap
    jobs: Annotated[
        list[SchedulerJob], _LISTED
    ] = []  # the scheduler's word on runs that are new to this node
    topology: Annotated[list[GpuPlace], _LISTED] = []  # all the node's GPUs, whenever it is sent


class Roster(msgspec.Struct, frozen=True, omit_defaults=True, tag="roster"):
    """Part of what a cluster's poller heard from the scheduler."""

    cluster: Name
    ts: Micros  # when the survey began
    jobs: Annotated[list[SchedulerJob], _LISTED] = []
    nodes: Annotated[list[NodeCapacity], _LISTED] = []
    simulated: bool = False
    gone: dict[Label, Micros] = {}  # unfinished runs that it lists no more, and when it last did
    complete: Label | None = None  # the scheduler, once all its unfinished runs have been sent with this `ts`


class Tick(msgspec.Struct, frozen=True, tag="tick"):
    """Workers write these into their own partitions, so that time passes in the log when nodes are silent."""


class Learned(msgspec.Struct, frozen=True, tag="learned"):
    """A worker writes new models into every partition, so that a replay changes model where the run did."""

    models: bytes  # the pipeline reads and checks them
    partitions: Annotated[int, msgspec.Meta(ge=1, le=2**31)] = 1  # that share the budget of findings


class _Glance(msgspec.Struct, gc=False):
    events: msgspec.Raw = msgspec.Raw()


Payload = Message | Roster | Tick | Learned
_DECODER: msgspec.msgpack.Decoder[Payload] = msgspec.msgpack.Decoder(Payload)
_GLANCE = msgspec.msgpack.Decoder(_Glance)


def pack_block(table: str, samples: Sequence[Sample]) -> Block:
    """Turn samples into columns. A metric that none of them has takes no room."""
    ids = _FIELD_IDS[table]
    names = sorted({name for sample in samples for name in sample.values}, key=ids.__getitem__)
    subjects: dict[Subject, int] = {}
    index = [subjects.setdefault(sample.subject, len(subjects)) for sample in samples]
    values = [sample.values.get(name, math.nan) for name in names for sample in samples]
    return Block(
        table=table,
        subjects=list(subjects),
        subject_index=struct.pack(f"<{len(index)}H", *index),
        ts=struct.pack(f"<{len(samples)}q", *(sample.ts for sample in samples)),
        fields=tuple(ids[name] for name in names),
        values=struct.pack(f"<{len(values)}d", *values),
    )


def encode(message: Payload) -> bytes:
    return MAGIC + bytes([VERSION]) + msgspec.msgpack.encode(message)


def decode(data: bytes) -> Payload:
    if len(data) > MAX_MESSAGE_BYTES:
        raise MalformedMessage(f"{len(data)} bytes is over the limit of {MAX_MESSAGE_BYTES}")
    if len(data) < 3 or data[:2] != MAGIC:
        raise MalformedMessage("not a gpulens message")
    if data[2] != VERSION:
        raise MalformedMessage(f"wire version {data[2]} is unknown to this release, which reads {VERSION}")
    try:
        message = _DECODER.decode(memoryview(data)[3:])
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise MalformedMessage(str(error)) from error
    if len(data) > MAX_ROWS and isinstance(message, Message):  # a shorter one is not worth counting
        rows = sum(block.rows for block in message.blocks)
        if rows > MAX_ROWS:
            raise MalformedMessage(f"{rows} rows is over the limit of {MAX_ROWS}")
    return message


def has_events(data: bytes) -> bool:
    """A glance that leaps over the samples. It checks nothing, and serves only to order the work."""
    try:
        return len(_GLANCE.decode(memoryview(data)[3:]).events) > 1  # an empty list is one byte
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return False


def node_key(cluster: str, node: str) -> bytes:
    """The Kafka key, which keeps all of a node's messages in one partition."""
    return f"{cluster}/{node}".encode()


def roster_key(cluster: str) -> bytes:
    """No node has an empty name."""
    return node_key(cluster, "")
