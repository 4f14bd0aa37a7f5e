"""A summary that the transport refuses as too large goes in pieces, which the cluster stage joins."""

import zlib
from collections.abc import Mapping

import msgspec
import polars as pl

from gpulens_core.transport.base import MessagesRefused, Outgoing, Transport, TransportUnavailable
from gpulens_core.wire import MalformedMessage

_HEADER = b"GP\x01"
_PIECE_BYTES = (2**19, 2**12)  # the first suits a topic with Kafka's default limit
_SAVED = pl.Schema({"lane": pl.String, "commit": pl.Int64, "checksum": pl.Int64, "data": pl.Binary})


class Piece(msgspec.Struct, frozen=True, array_like=True):
    lane: str
    commit: int  # the lane's latest when it was sent, so no earlier than the summary's own
    checksum: int  # of the whole
    total: int
    start: int
    data: bytes

    def __post_init__(self) -> None:
        if not all(0 <= each < 2**62 for each in (self.commit, self.checksum, self.total, self.start)):
            raise ValueError("a piece's numbers are out of range")


def publish_summary(transport: Transport, summary: bytes, lane: str, commit: int) -> None:
    """Returns once all of it is acknowledged, or raises TransportUnavailable."""
    for size in (None, *_PIECE_BYTES):
        values = pieces_of(summary, lane, commit, size) if size else [summary]
        try:
            return transport.publish("summaries", [Outgoing(each, partition=0) for each in values])
        except MessagesRefused:
            continue
    raise TransportUnavailable(
        f"The summaries topic refuses even {_PIECE_BYTES[-1]} bytes. Raise its max.message.bytes."
    )


def pieces_of(summary: bytes, lane: str, commit: int, size: int) -> list[bytes]:
    whole = (lane, commit, zlib.crc32(summary), len(summary))
    return [
        _HEADER + msgspec.msgpack.encode(Piece(*whole, start, summary[start : start + size]))
        for start in range(0, len(summary), size)
    ]


class Joiner:
    """A sender that fails starts again from the first byte, so only a summary's beginning need be kept."""

    def __init__(self, saved: pl.DataFrame | None) -> None:
        rows = () if saved is None else saved.iter_rows()
        self._begun = {(lane, commit, checksum): bytearray(data) for lane, commit, checksum, data in rows}

    def state(self) -> pl.DataFrame:
        return pl.DataFrame([(*key, bytes(data)) for key, data in self._begun.items()], _SAVED, orient="row")

    def whole(self, value: bytes) -> bytes | None:
        """The summary that this record is or completes."""
        if not value.startswith(_HEADER):
            return value
        try:
            piece = msgspec.msgpack.decode(value[len(_HEADER) :], type=Piece)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise MalformedMessage(str(error)) from error
        key = (piece.lane, piece.commit, piece.checksum)
        begun = self._begun.setdefault(key, bytearray())
        if piece.start <= len(begun):
            begun += piece.data[len(begun) - piece.start :]
        return bytes(self._begun.pop(key)) if len(begun) >= piece.total else None

    def forget(self, taken: Mapping[str, int]) -> None:
        """Drop what senders left unfinished. `taken` is the number of each lane's last summary."""
        self._begun = {key: data for key, data in self._begun.items() if key[1] > taken.get(key[0], -1)}
