"""Keeps alerting's folder small. It is only housekeeping, so no failure here may disturb the alerts."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from gpulens_alerts import history
from gpulens_alerts.controls import Controls
from gpulens_alerts.folder import Folder
from gpulens_alerts.journal import Journal, Writer
from gpulens_core.text import printable

log = logging.getLogger(__name__)

_REST_S = 600.0  # after a failure


class Tidier:
    def __init__(self, folder: Folder, journal: Journal, controls: Controls, keep_log_s: float) -> None:
        self._folder, self._journal, self._controls = folder, journal, controls
        self._keep_log_s = keep_log_s
        self._due = 0.0

    def tidy(self, writer: Writer, now: float) -> None:
        """Call it right after a commit."""
        folder, journal, state = self._folder, self._journal, self._journal.state
        if not journal.snapshot_due or now < self._due:
            return
        with self._trying("archive the delivery log", now):
            history.archive(folder, list(state.log.values()))
            state.log = {}
        journal.commit(writer, now)
        with self._trying("shorten the journal", now):
            journal.snapshot()
        with self._trying("remove old files", now):
            history.prune(folder, now - self._keep_log_s)
            self._controls.tidy(set(state.alerts), now)
            folder.sweep(now)

    @contextmanager
    def _trying(self, task: str, now: float) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            log.warning(printable(f"Cannot {task} in {self._folder.root}: {error.strerror}."))
            self._due = now + _REST_S
