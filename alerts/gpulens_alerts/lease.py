"""Which of several processes on one store does the alerting. The journal keeps a wrong guess harmless."""

from contextlib import ExitStack, suppress

from gpulens_alerts.folder import Folder
from gpulens_alerts.journal import Journal, Writer
from gpulens_core.store import disk

BEAT_S = 5.0  # the leader writes a record at least this often
TAKEOVER_S = 30.0


class Lease:
    def __init__(self, folder: Folder, writer: Writer) -> None:
        self._folder, self._writer = folder, writer
        self._lock = ExitStack()
        self._locked = False
        self._number, self._since = -1, 0.0

    def is_free(self, journal: Journal, now: float) -> bool:
        """Silence is timed on this process's clock, so the machines' clocks need not agree."""
        lock_came_free = self.take_lock()
        journal.catch_up()
        if journal.number != self._number:
            self._number, self._since = journal.number, now
        last = journal.last
        if last is None or last.stopped or last.writer == self._writer:
            return True
        return lock_came_free or now - self._since >= TAKEOVER_S

    def take_lock(self) -> bool:
        """The kernel frees a killed leader's lock, which spares its successor the wait."""
        if self._locked:
            return False
        with suppress(OSError):
            self._lock.enter_context(disk.lock(self._folder.root / "leader.lock"))
            self._locked = True
        return self._locked

    def close(self) -> None:
        self._lock.close()
