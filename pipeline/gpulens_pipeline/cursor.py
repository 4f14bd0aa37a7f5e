"""Sorting a partition's records into those whose output the store already has, and new ones."""

import logging
from collections.abc import Iterable

from gpulens_core.transport.base import Record

log = logging.getLogger(__name__)


class Cursor:
    """Reads on from a snapshot's `offset`. The store has the output of all records before `committed`."""

    def __init__(self, label: str, offset: int, committed: int, newest_us: int) -> None:
        self.offset = offset
        self.newest_us = newest_us  # the latest arrival that any owner has read
        self.replay_had_holes = False
        self._label = label
        self._committed = committed
        self._replayed: list[Record] = []
        self._new: list[Record] = []

    def add(self, records: Iterable[Record]) -> None:
        for record in records:
            if (first := record.offset - record.span + 1) > self.offset:
                self._note_hole(first)
            (self._replayed if record.offset < self._committed else self._new).append(record)
            self.offset = record.offset + 1
            self.newest_us = max(self.newest_us, record.arrived_us)

    def rewind(self, offset: int) -> None:
        """The log has other records from `offset` on than those that were read."""
        self.replay_had_holes |= self.offset < self._committed and offset < self._committed
        self.offset, self._committed = min(self.offset, offset), min(self._committed, offset)

    def take(self) -> tuple[list[Record], list[Record]]:
        """The replayed records and, after them, the new ones."""
        taken, self._replayed, self._new = (self._replayed, self._new), [], []
        return taken

    def _note_hole(self, end: int) -> None:
        self.replay_had_holes |= self.offset < self._committed
        first_lost = max(self.offset, self._committed)
        if end > first_lost > 0:  # a new store has lost nothing by starting at the oldest record
            log.warning(
                f"{self._label}: {end - first_lost} messages are lost (offsets {first_lost} to {end - 1}). "
                "Kafka's retention removed them before they were read."
            )
