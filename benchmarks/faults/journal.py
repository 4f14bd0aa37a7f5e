"""What each sender made and what Kafka acknowledged, written down by the sender itself as it happens."""

import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import msgspec

Fate = Literal[
    "made",  # about to enter the agent's backlog
    "safe",  # in its spool, or acknowledged
    "tried",  # handed to Kafka, which may or may not have it
    "acknowledged",
    "bad",  # acknowledged and unreadable; `data` is then a BadMessage
]


class BadMessage(msgspec.Struct):
    partition: int
    offset: int
    reason: str  # words that its rejection must contain


class Journal:
    """A file for each life of a process, so that a kill can cut only a file's last entry."""

    def __init__(self, folder: Path, sender: str) -> None:
        path = folder / f"{sender}.{uuid.uuid4().hex}.journal"
        self._file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def write(self, fate: Fate, data: bytes) -> None:
        entry = msgspec.msgpack.encode((fate, data))
        os.write(self._file, len(entry).to_bytes(4) + entry)

    def close(self) -> None:
        os.close(self._file)


def entries(folder: Path, sender: str = "*") -> Iterator[tuple[Fate, bytes]]:
    for path in sorted(folder.glob(f"{sender}.*.journal")):
        with path.open("rb") as file:
            while (size := int.from_bytes(file.read(4))) and len(entry := file.read(size)) == size:
                yield msgspec.msgpack.decode(entry, type=tuple[Fate, bytes])
