"""The audit record: a numbered file for each step, made only if its number is free.

So a step that was decided on an outdated record cannot be written, and nothing is done before it is written.
"""

from dataclasses import dataclass
from pathlib import PurePath
from typing import Literal

import msgspec

from gpulens_alerts.folder import Damaged, Folder
from gpulens_alerts.journal import Overtaken
from gpulens_core.settings.actions import SchedulerName
from gpulens_core.store.lane import BOOKS
from gpulens_core.store.layout import Store

Step = Literal[
    "would_act",  # in a dry run
    "refused",  # for now
    "skipped",  # for good: the node was out of service already
    "acting",
    "acted",
    "failed",
    "undoing",
    "undone",
    "undo_failed",
    "released",  # someone else has resumed the node, or made its drain their own
]
HELD: tuple[Step, ...] = ("acted", "undoing", "undo_failed")
FINAL: tuple[Step, ...] = ("skipped", "undone", "released")


class Action(msgspec.Struct, frozen=True):
    """What one finding asks for. Its id is the same in every process, and at every try."""

    id: str
    cluster: str
    scheduler: SchedulerName
    node: str
    finding: str
    summary: str

    @property
    def mark(self) -> str:
        """What gpulens leaves on the node, and later knows its own drain by. It must never change."""
        return f"gpulens: hardware fault, see gpulens actions list {self.id}"


class Record(msgspec.Struct, frozen=True):
    at: float
    by: str
    action: Action
    step: Step
    detail: str | None = None
    cause: str | None = None  # of a refusal, which is recorded again only when this changes


@dataclass(frozen=True)
class _AuditFolder(Folder):
    """Apart from the alerts' own, which may be moved away to start afresh."""

    @property
    def root(self) -> PurePath:
        return self.store.root / BOOKS / "actions"

    def damaged(self, what: str) -> Damaged:
        return Damaged(f"{what} Nothing is drained or undone until {self.root} is restored or moved away.")


class Audit:
    def __init__(self, store: Store) -> None:
        self.folder = _AuditFolder(store)
        self.records: list[Record] = []
        self.latest: dict[str, Record] = {}  # by action
        self._checked = False

    def catch_up(self) -> None:
        written = 0
        if not self._checked:
            self.folder.check_format()
            written = max(map(int, filter(str.isdecimal, self.folder.stems("log"))), default=0)
        while record := self.folder.read("log", self._next_stem(), Record):
            self._take(record)
        if written > len(self.records):
            raise self.folder.damaged(f"Record {len(self.records) + 1} of the audit is missing.")
        self._checked = True

    def append(self, record: Record) -> None:
        """Raises Overtaken if anything has been written since `catch_up`."""
        if not self.records:
            self.folder.prepare()
        if not self.folder.create("log", self._next_stem(), record):
            raise Overtaken
        self._take(record)

    def conclude(self, intent: Record, outcome: Record) -> None:
        """Write how an act went, unless another process has seen that and written it first."""
        while self.latest[intent.action.id] == intent:
            try:
                self.append(outcome)
            except Overtaken:
                self.catch_up()

    def _take(self, record: Record) -> None:
        self.records.append(record)
        self.latest[record.action.id] = record

    def _next_stem(self) -> str:
        return f"{len(self.records) + 1:012}"
