"""The message from the node stage to the cluster stage, and how either saves its small state."""

import zlib
from typing import TypeVar

import msgspec
import polars as pl

from gpulens_core.wire import MalformedMessage
from gpulens_pipeline.hearsay import Hearsay
from gpulens_pipeline.released_usage import HostUsage, Usage
from gpulens_pipeline.verdicts import Verdict

_HEADER = b"GS\x01"
MAX_EXPANDED_BYTES = 128 * 2**20

State = TypeVar("State", bound=msgspec.Struct)


class NodeClock(msgspec.Struct, frozen=True, array_like=True, gc=False):
    cluster: str
    node: str
    closed_ms: int  # the end of its last closed window, on its own clock
    live: bool


class Summary(msgspec.Struct, frozen=True):
    """What one commit of one partition found."""

    lane: str
    number: int
    watermark_us: int  # the arrival time that the partition has been read to
    verdicts: list[Verdict]
    usage: list[Usage] = []  # this and `hosts` only from earlier releases
    node_stopped: bool = False
    clocks: list[NodeClock] = []
    pulses: bytes = b""
    hosts: list[HostUsage] = []
    hearsay: dict[str, Hearsay] = {}  # by cluster
    on_gpus: bytes = b""  # these two and `pulses` are from `encode_rows`
    on_hosts: bytes = b""


def encode_summary(summary: Summary) -> bytes:
    """In zlib's frame but uncompressed: Kafka's zstd is far quicker, and no true summary passes the limit."""
    return _HEADER + zlib.compress(msgspec.msgpack.encode(summary), level=0)


def decode_summary(data: bytes) -> Summary:
    if not data.startswith(_HEADER):
        raise MalformedMessage("not a summary that this release can read")
    limit, expander = max(MAX_EXPANDED_BYTES, len(data)), zlib.decompressobj()
    try:
        packed = expander.decompress(memoryview(data)[len(_HEADER) :], limit + 1)
        if len(packed) > limit:
            raise MalformedMessage(f"it expands past the limit of {limit} bytes")
        if not expander.eof:
            raise MalformedMessage("it is cut short")
        return msgspec.msgpack.decode(packed, type=Summary)
    except (zlib.error, msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise MalformedMessage(str(error)) from error


def to_frame(state: msgspec.Struct) -> pl.DataFrame:
    return pl.DataFrame({"json": [msgspec.json.encode(state)]})


def from_frame(frame: pl.DataFrame | None, kind: type[State]) -> State:
    return kind() if frame is None else msgspec.json.decode(frame.item(), type=kind)
