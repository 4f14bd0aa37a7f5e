"""The state in the store: a snapshot, and numbered records of what has changed since.

A record is created only if its number is free, and nothing is sent before its record exists. So of two
processes that both believe that they lead, one fails to write, and has sent nothing new.
"""

from typing import Any

import msgspec

from gpulens_alerts.folder import Folder
from gpulens_alerts.state import State

_TABLES = State.__struct_fields__
_RECORDS_PER_SNAPSHOT = 200


class Overtaken(Exception):
    """Another process has written the state."""


class Writer(msgspec.Struct, frozen=True):
    token: str
    host: str
    pid: int


class Record(msgspec.Struct, omit_defaults=True):
    """A snapshot is one too, which puts everything."""

    writer: Writer
    at: float
    put: State = msgspec.field(default_factory=State)
    drop: dict[str, list[str]] = {}
    stopped: bool = False


class Journal:
    """Change `state`, then `commit`. After any failure, load a new one."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self.state = State()
        self.number = self._snapshot_number = 0
        self.last: Record | None = None
        self._saved = _tables(self.state)
        self.catch_up()

    def catch_up(self) -> None:
        """Read what the leader has written meanwhile."""
        while True:
            newest = self._newest_snapshot()
            if newest > self.number and (snapshot := self._folder.read("snapshots", _stem(newest), Record)):
                self.state, self.number, self.last = snapshot.put, newest, snapshot
            written = max(map(int, self._folder.stems("journal")), default=0)
            while record := self._folder.read("journal", _stem(self.number + 1), Record):
                _apply(self.state, record)
                self.number, self.last = self.number + 1, record
            if newest == self._newest_snapshot():  # or else records were removed under this reader
                break
        if written > self.number:
            raise self._folder.damaged(f"Record {self.number + 1} of the alerts' journal is missing.")
        self._snapshot_number, self._saved = newest, _tables(self.state)

    def commit(self, writer: Writer, now: float, *, always: bool = False, stopped: bool = False) -> None:
        """Write a record if anything has changed, or `always`."""
        record = Record(writer, now, stopped=stopped)
        for name, saved in self._saved.items():
            table = getattr(self.state, name)
            setattr(record.put, name, {k: v for k, v in table.items() if _differs(v, saved.get(k))})
            if dropped := sorted(saved.keys() - table.keys()):
                record.drop[name] = dropped
        if not (always or stopped or record.drop or record.put != State()):
            return
        number = self.number + 1
        # The number is also free for a writer that slept while a snapshot replaced the records.
        if not self._folder.create("journal", _stem(number), record) or self._newest_snapshot() >= number:
            raise Overtaken
        self.number, self.last, self._saved = number, record, _tables(self.state)

    @property
    def snapshot_due(self) -> bool:
        return self.number - self._snapshot_number >= _RECORDS_PER_SNAPSHOT

    def snapshot(self) -> None:
        """Replace the records so far. Call it right after a commit."""
        assert self.last
        self._folder.create(
            "snapshots", _stem(self.number), Record(self.last.writer, self.last.at, self.state)
        )
        self._snapshot_number = self.number
        for shelf, first_kept in (("journal", self.number + 1), ("snapshots", self.number)):
            for stem in self._folder.stems(shelf):
                if int(stem) < first_kept:
                    self._folder.remove(shelf, stem)

    def _newest_snapshot(self) -> int:
        return max(map(int, self._folder.stems("snapshots")), default=0)


def _stem(number: int) -> str:
    return f"{number:012}"


def _tables(state: State) -> dict[str, dict[str, Any]]:
    return {name: dict(getattr(state, name)) for name in _TABLES}


def _differs(value: object, saved: object) -> bool:
    return value is not saved and value != saved


def _apply(state: State, record: Record) -> None:
    for name in _TABLES:
        table = getattr(state, name)
        table.update(getattr(record.put, name))
        for key in record.drop.get(name, ()):
            table.pop(key, None)
