"""Keeps what a consumer decompresses within bounds. See docs/limits.md.

kafka-python expands a batch whatever its size, counts a poll in records, and raises for ever at a batch
that it cannot expand. It has no option for any of this, so `bound` reaches into its fetcher.
"""

import gzip
import io
import zlib
from collections.abc import Iterator
from typing import Any

import zstandard
from kafka import KafkaConsumer
from kafka.consumer.fetcher import Fetcher
from kafka.record.default_records import DefaultRecord, DefaultRecordBatch

MAX_EXPANDED_BYTES = 32 * 2**20
POLL_BYTES = 16 * 2**20
_PIECE_BYTES = 2**18
_XERIAL_MAGIC, _XERIAL_HEADER_BYTES = b"\x82SNAPPY\0", 16


class Unreadable(bytes):
    """The empty value of the one record that stands for a refused batch of `span` records."""

    reason: str
    span: int


def bound(consumer: KafkaConsumer) -> None:
    fetcher = consumer._fetcher
    append = fetcher._append

    def append_until_full(drained: dict[object, list[Any]], part: Any, room: int, update: bool) -> int:
        taken: int = append(drained, part, room, update)
        size = sum(each.serialized_value_size + each.serialized_key_size for each in _all(drained))
        return room if size >= POLL_BYTES else taken  # using up its room for records ends the poll

    fetcher._append, fetcher.PartitionRecords = append_until_full, _Fetched


def _all(drained: dict[object, list[Any]]) -> Iterator[Any]:
    return (record for records in drained.values() for record in records)


class _Fetched(Fetcher.PartitionRecords):  # type: ignore[misc]
    """One partition's part of a fetch."""

    def __init__(self, offset: int, partition: object, batches: Any, **options: object) -> None:
        super().__init__(offset, partition, _Batches(batches), **options)

    def take(self, n: int) -> list[Any]:
        records: list[Any] = []
        until = self.bytes_read + POLL_BYTES
        while self and len(records) < n and self.bytes_read < until and (more := super().take(1)):
            records += more
        return records


class _Batches:
    def __init__(self, batches: Any) -> None:
        self._batches = batches

    def next_batch(self) -> Any:
        batch = self._batches.next_batch()
        if type(batch) is DefaultRecordBatch and batch.compression_type:
            batch.__class__ = _CompressedBatch
        return batch


class _CompressedBatch(DefaultRecordBatch):  # type: ignore[misc]
    __slots__ = ()  # the same layout, so that a batch can be turned into one
    _buffer: bytearray
    _pos: int

    def __iter__(self) -> Iterator[Any]:
        try:
            expanded = expand(self.compression_type, bytes(memoryview(self._buffer)[self._pos :]))
        except ValueError as error:
            value = Unreadable()
            value.span = self.last_offset_delta + 1
            value.reason = f"a compressed batch of {value.span} {error}"
            time = (self.max_timestamp, self.timestamp_type)
            return iter([DefaultRecord(0, self.last_offset, *time, None, value, [])])
        self._buffer, self._pos, self._decompressed = expanded, 0, True  # type: ignore[misc]
        return self


def expand(codec: int, data: bytes) -> bytearray:
    """Raises ValueError, with words that follow "the batch"."""
    expanded = bytearray()
    try:
        for piece in _pieces(codec, data):
            if piece is None or len(expanded) + len(piece) > MAX_EXPANDED_BYTES:
                break
            expanded += piece
        else:
            return expanded
    except (OSError, EOFError, ValueError, IndexError, zlib.error, zstandard.ZstdError) as error:
        raise ValueError(f"cannot be decompressed: {error}") from error
    raise ValueError(f"expands past the limit of {MAX_EXPANDED_BYTES} bytes")


def _pieces(codec: int, data: bytes) -> Iterator[bytes | None]:
    """None stands for a piece that is too large to make."""
    if codec == DefaultRecordBatch.CODEC_SNAPPY:
        return map(_from_snappy, _snappy_blocks(data))
    stream: Any
    if codec == DefaultRecordBatch.CODEC_ZSTD:
        stream = zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True)
    elif codec == DefaultRecordBatch.CODEC_GZIP:
        stream = gzip.GzipFile(fileobj=io.BytesIO(data))
    else:
        import pyarrow as pa  # the agent, which only writes, must not load it

        stream = pa.CompressedInputStream(pa.BufferReader(data), "lz4")
    return iter(lambda: stream.read(_PIECE_BYTES), b"")


def _snappy_blocks(data: bytes) -> Iterator[bytes]:
    """Java's clients frame their blocks; librdkafka sends one bare."""
    if not data.startswith(_XERIAL_MAGIC):
        yield data
        return
    stream = io.BytesIO(data[_XERIAL_HEADER_BYTES:])
    while length := stream.read(4):
        yield stream.read(int.from_bytes(length, "big"))


def _from_snappy(block: bytes) -> bytes | None:
    import pyarrow as pa

    size = 0  # a block begins with its expanded size, seven bits to a byte
    for place in range(5):
        size |= (block[place] & 0x7F) << 7 * place
        if block[place] < 0x80:
            break
    return None if size > MAX_EXPANDED_BYTES else pa.decompress(block, size, "snappy", asbytes=True)
