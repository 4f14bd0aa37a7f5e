"""A replayable transport in a folder: it outlives a killed worker, and has no group to wait for."""

import os
import struct
import time
import zlib
from collections.abc import Sequence
from pathlib import Path

from gpulens_core.transport.base import Outgoing, Record, Topic

_HEADER = struct.Struct("<qI")


class FileTransport:
    """One worker holds every partition. The log's clock moves only when `publish` is given a time."""

    replayable = True

    def __init__(self, folder: Path, partitions: int = 1, per_poll: int = 10_000) -> None:
        folder.mkdir(exist_ok=True)
        self.folder = folder
        self.per_poll = per_poll
        self.stream = "first"
        self.oldest = 0  # retention has removed the samples before this offset
        self.reports: dict[tuple[Topic, int], int] = {}
        self.positions: dict[tuple[Topic, int], int] = {}
        self._partitions = {"samples": partitions, "summaries": 1}
        self._now_us = max((each[-1].arrived_us for each in self.logs("samples") if each), default=0)

    def stream_id(self, topic: Topic) -> str:
        return self.stream

    def partitions(self, topic: Topic) -> int:
        return self._partitions[topic]

    def publish(self, topic: Topic, messages: Sequence[Outgoing], now_us: int = 0) -> None:
        self._now_us = max(self._now_us, now_us)
        for value, key, partition in messages:
            index = zlib.crc32(key or b"") % self.partitions(topic) if partition is None else partition
            with self._path(topic, index).open("ab", buffering=0) as file:
                file.write(_HEADER.pack(self._now_us, len(value)) + value)

    def logs(self, topic: Topic) -> list[list[Record]]:
        return [self._read(topic, index) for index in range(self.partitions(topic))]

    def lose_tail(self, topic: Topic, kept: int) -> None:
        """Of partition 0, as in a power cut. A reader has to seek again."""
        size = sum(_HEADER.size + len(record.value) for record in self._read(topic, 0)[:kept])
        os.truncate(self._path(topic, 0), size)
        self.positions.pop((topic, 0), None)

    def has_read(self, topic: Topic) -> bool:
        return all(self.positions.get((topic, i)) == len(log) for i, log in enumerate(self.logs(topic)))

    def subscribe(self, topic: Topic) -> "_Subscription":
        self.positions = {key: offset for key, offset in self.positions.items() if key[0] != topic}
        return _Subscription(self, topic)

    def close(self) -> None:
        """No file stays open."""

    def _path(self, topic: Topic, index: int) -> Path:
        return self.folder / f"{self.stream}-{topic}-{index}"

    def _read(self, topic: Topic, index: int) -> list[Record]:
        path = self._path(topic, index)
        data, at, records = path.read_bytes() if path.exists() else b"", 0, []
        while at + _HEADER.size <= len(data):
            arrived_us, size = _HEADER.unpack_from(data, at)
            at += _HEADER.size + size
            if at <= len(data):
                records.append(Record(index, len(records), arrived_us, data[at - size : at]))
        return records


class _Subscription:
    def __init__(self, transport: FileTransport, topic: Topic) -> None:
        self._transport, self._topic = transport, topic

    def poll(self, timeout_s: float) -> list[Record]:
        transport, records = self._transport, []
        for index, log in enumerate(transport.logs(self._topic)):
            if (offset := transport.positions.get((self._topic, index))) is None:
                continue
            if self._topic == "samples":
                batch = log[max(offset, transport.oldest) :][: transport.per_poll]
            else:
                batch = log[offset:]
            if batch:
                transport.positions[self._topic, index] = batch[-1].offset + 1
            records += batch
        if not records:
            time.sleep(min(timeout_s, 0.02))
        return records

    def assigned(self) -> frozenset[int]:
        return frozenset(range(self._transport.partitions(self._topic)))

    def awaiting_seek(self) -> frozenset[int]:
        return frozenset(i for i in self.assigned() if (self._topic, i) not in self._transport.positions)

    def first_unread(self, partition: int, offset: int, newest_us: int) -> int:
        log = self._transport.logs(self._topic)[partition]
        return min(offset, len(log), *(record.offset for record in log if record.arrived_us > newest_us))

    def seek(self, partition: int, offset: int) -> None:
        self._transport.positions[self._topic, partition] = offset

    def report(self, partition: int, offset: int) -> None:
        self._transport.reports[self._topic, partition] = offset

    def close(self) -> None:
        """No file stays open."""
