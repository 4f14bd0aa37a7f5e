"""The messages that the broker has yet to acknowledge, oldest first, in memory and then on disk.

Three threads share it: the sampler adds, the sender takes, and the keeper writes to disk. The lock is never
held over I/O, so neither a broker nor a disk can stall the sampler.
"""

import logging
import threading
from collections import deque
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from itertools import chain, islice, pairwise

from gpulens_producers.agent import metrics
from gpulens_producers.agent.spool import Label, Spool, footprint

log = logging.getLogger(__name__)

MEMORY_MAX_BYTES = 16 * 2**20
_BATCH_MESSAGES = 64
_BATCH_BYTES = 2**20


@dataclass(slots=True, eq=False)
class Entry:
    label: Label
    size: int
    data: bytes | None  # None once it is on disk
    when_safe: Callable[[], None] | None = None  # called once it is on disk or acknowledged
    # A failed send may yet have arrived, so dropping it would make the count of drops a guess.
    tried: bool = False
    gone: bool = False


class Backlog:
    def __init__(self, spool: Spool | None, max_bytes: int, memory_max_bytes: int = MEMORY_MAX_BYTES) -> None:
        self.dropped_samples = 0
        self._spool = spool
        self._max_bytes = max_bytes
        self._memory_max_bytes = min(memory_max_bytes, max_bytes)
        self._lock = threading.Lock()
        left = spool.recover() if spool else []
        self._entries = deque(Entry(label, footprint(size), None) for label, size in left)
        self._unsaved: deque[Entry] = deque()
        self._dropped_files: deque[Label] = deque()
        self._bytes = sum(entry.size for entry in self._entries)
        self._memory_bytes = 0
        self._run = self._position = left[-1][0].position + 1 if left else 0
        metrics.SPOOL_MAX_BYTES.set(max_bytes if spool else self._memory_max_bytes)
        metrics.DROPPED.add(0)
        self._show_size()

    def __len__(self) -> int:
        return len(self._entries)

    @property
    def is_saved(self) -> bool:
        return not self._unsaved

    def add(self, encode: Callable[[int], bytes], samples: int, when_safe: Callable[[], None] | None) -> None:
        """`encode` makes the message from the count of dropped samples, with those it displaces."""
        with self._lock:
            dropped = self.dropped_samples
            data = encode(dropped)
            # A larger count can take a few more bytes.
            self._make_room(footprint(len(data) + 32))
            if self.dropped_samples != dropped:
                data = encode(self.dropped_samples)
            entry = Entry(Label(self._position, self._run, samples), footprint(len(data)), data, when_safe)
            self._position += 1
            self._entries.append(entry)
            self._unsaved.append(entry)
            self._bytes += entry.size
            self._memory_bytes += entry.size
            self._show_size()
        metrics.SAMPLES.add(samples)

    def oldest(self, *, just_one: bool) -> list[tuple[Entry, bytes]]:
        """The next messages to send. They stay until `acknowledge`."""
        with self._lock:
            batch: list[tuple[Entry, bytes | None]] = []
            room = min(_BATCH_BYTES, self._memory_max_bytes // 4)
            for entry in islice(self._entries, 1 if just_one else _BATCH_MESSAGES):
                room -= entry.size
                if batch and room < 0:
                    break
                entry.tried = True
                batch.append((entry, entry.data))
        loaded = [(entry, data or (self._spool and self._spool.read(entry.label))) for entry, data in batch]
        if damaged := [entry for entry, data in loaded if not data]:
            log.warning("Dropped %d damaged messages from the spool.", len(damaged))
            self.acknowledge(damaged, lost=damaged)
        return [(entry, data) for entry, data in loaded if data]

    def acknowledge(self, entries: Collection[Entry], lost: Collection[Entry] = ()) -> None:
        with self._lock:
            for entry in entries:
                self._remove(entry)
            self._count_dropped(sum(entry.label.samples for entry in lost))
            self._show_size()
        for entry in entries:
            _declare_safe(entry)
        self._delete_files()

    def save(self) -> None:
        """Move what is in memory to disk. On an OSError the rest stays in memory."""
        self._delete_files()
        with self._lock:
            unsaved = [(entry, entry.data) for entry in self._unsaved]
        for entry, data in unsaved:
            if not self._spool or not data or entry.gone:
                continue
            self._spool.write(entry.label, data)
            with self._lock:
                if entry.gone:
                    self._dropped_files.append(entry.label)
                    continue
                self._leave_memory(entry)
            _declare_safe(entry)
        self._delete_files()

    def _count_dropped(self, samples: int) -> None:
        self.dropped_samples += samples
        metrics.DROPPED.add(samples)

    def _show_size(self) -> None:
        metrics.SPOOL_MESSAGES.set(len(self._entries))
        metrics.SPOOL_BYTES.set(self._bytes)

    def _make_room(self, size: int) -> None:
        while self._bytes + size > self._max_bytes and self._drop_oldest(self._entries):
            pass
        while self._memory_bytes + size > self._memory_max_bytes and self._drop_oldest(self._unsaved):
            pass

    def _drop_oldest(self, entries: deque[Entry]) -> bool:
        victim = next(self._expendable(entries), None)
        if victim:
            if not self.dropped_samples:
                log.warning("The spool is full. The oldest samples are being dropped, and counted.")
            self._count_dropped(victim.label.samples)
            self._remove(victim)
        return victim is not None

    def _expendable(self, entries: deque[Entry]) -> Iterator[Entry]:
        """Oldest first, but an earlier run's final message goes last: it holds that run's count of drops."""
        inner = (entry for entry, later in pairwise(entries) if entry.label.run == later.label.run)
        current = (entry for entry in entries if entry.label.run == self._run)
        return (entry for entry in chain(inner, current, entries) if not entry.tried)

    def _remove(self, entry: Entry) -> None:
        entry.gone = True
        self._entries.remove(entry)
        self._bytes -= entry.size
        if entry.data is None:
            self._dropped_files.append(entry.label)
        else:
            self._leave_memory(entry)

    def _leave_memory(self, entry: Entry) -> None:
        entry.data = None
        self._unsaved.remove(entry)
        self._memory_bytes -= entry.size

    def _delete_files(self) -> None:
        with self._lock:
            labels, self._dropped_files = self._dropped_files, deque()
        for label in labels:
            if self._spool:
                self._spool.remove(label)


def _declare_safe(entry: Entry) -> None:
    when_safe, entry.when_safe = entry.when_safe, None
    if when_safe:
        when_safe()
