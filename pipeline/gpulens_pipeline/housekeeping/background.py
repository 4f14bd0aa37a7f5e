"""Housekeeping within a worker: in a thread, and by turns with the other workers."""

import logging
import math
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import PurePath

import polars as pl

from gpulens_core.errors import UserError
from gpulens_core.monitoring import Counter, Gauge
from gpulens_core.settings.housekeeping import HousekeepingSettings
from gpulens_core.store import disk
from gpulens_core.store.damage import report_damaged
from gpulens_core.store.lane import BOOKS
from gpulens_core.store.layout import Store
from gpulens_core.store.models import take_turn
from gpulens_core.store.space import FIX, outlook
from gpulens_core.store.version import format_path
from gpulens_core.text import printable
from gpulens_pipeline.housekeeping.tidying import DISK_FULL, Tidying

log = logging.getLogger(__name__)

FREE = Gauge("gpulens_store_free_bytes", "Free space on the store's disk.")
TIME_LEFT = Gauge(
    "gpulens_store_until_full_seconds", "At the present rate; infinite if that is not in sight."
)
DAMAGED = Gauge("gpulens_store_damaged_files", "Damaged files that this worker's housekeeping has met.")
TURNS = Counter("gpulens_housekeeping_turns_total", "Tidyings by this worker.", "outcome")

_FIRST_LOOK_S = 60  # a start has enough to do
_PATIENCE_S, _PATIENCE_TURNS = 3600, 6


@contextmanager
def housekeeping(settings: HousekeepingSettings, store: Store) -> Iterator[None]:
    """Leaving the block waits for one merge at most."""
    stop = threading.Event()
    keeper = Housekeeper(settings, store, stop.is_set)

    def run() -> None:
        keeper.watch_disk(time.time())
        wait_s = min(_FIRST_LOOK_S, settings.interval_s)
        while not stop.wait(wait_s):
            keeper.turn(store_clock(store))
            wait_s = settings.interval_s

    thread = threading.Thread(target=run, name="housekeeping", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def patience_of(settings: HousekeepingSettings) -> float:
    """How long a lane's new files wait for more, in seconds."""
    return min(_PATIENCE_S, _PATIENCE_TURNS * settings.interval_s)


def store_clock(store: Store) -> Callable[[], float]:
    """This machine's clock, or a shared disk's if that is behind: too late a time would delete too much.

    It raises OSError until the two have been compared, unless the disk is too full for that.
    """

    @cache
    def ahead_s() -> float:
        if not disk.exists(format_path(store.root)):
            return 0
        probe = store.root / BOOKS / "staging" / f"{secrets.token_hex(8)}.tmp"
        try:
            disk.write(probe, b"")
        except OSError as error:
            if error.errno not in DISK_FULL:
                raise
            return 0
        ahead = time.time() - disk.stat(probe).st_mtime
        disk.remove(probe)
        return max(ahead, 0)

    return lambda: time.time() - ahead_s()


class Housekeeper:
    def __init__(self, settings: HousekeepingSettings, store: Store, stopping: Callable[[], bool]) -> None:
        self._settings, self._store, self._stopping = settings, store, stopping
        self._damaged: dict[PurePath, float | None] = {}  # with its time of change, as it may be restored
        self._said: list[str] = []
        self._was_short = False
        for outcome in ("ok", "failed"):
            TURNS.add(0, outcome)
        for gauge, value in ((FREE, math.nan), (TIME_LEFT, math.nan), (DAMAGED, 0)):
            gauge.set(value)

    def turn(self, clock: Callable[[], float]) -> None:
        """It never raises."""
        try:
            self.watch_disk(clock())
            self._store.check_present()
            start_s = int(clock()) // self._settings.interval_s * self._settings.interval_s
            if self._settings.enabled and self._is_my_turn(start_s):
                self._tidy(clock)
        # The pipeline must outlive anything here, and Polars raises its panics as BaseException.
        except (Exception, pl.exceptions.PanicException) as error:
            TURNS.add(1, "failed")
            log.warning(
                "Housekeeping failed, and the next turn tries again. %s: %s", type(error).__name__, error
            )

    def watch_disk(self, now_s: float) -> None:
        try:
            seen = outlook(self._store, self._settings, now_s)
        except (OSError, UserError):  # the pipeline itself tells of a store that fails
            return
        FREE.set(seen.free_bytes)
        unbounded = math.nan if seen.daily_bytes is None else math.inf
        TIME_LEFT.set(unbounded if seen.days_left is None else seen.days_left * 86_400)
        if seen.is_short and not self._was_short:
            log.warning("%s %s", seen, FIX)
        self._was_short = seen.is_short

    def _is_my_turn(self, start_s: int) -> bool:
        try:
            return take_turn(self._store, start_s, "housekeeping")
        except OSError as error:
            if error.errno not in DISK_FULL:
                raise
            return True  # retention is then needed most

    def _tidy(self, clock: Callable[[], float]) -> None:
        end_s = time.monotonic() + max(self._settings.interval_s, _FIRST_LOOK_S)
        damaged = {path for path, seen_s in self._damaged.items() if disk.modified_s(path) == seen_s}

        def stopping() -> bool:
            return self._stopping() or time.monotonic() > end_s

        patience_s = patience_of(self._settings)
        report = Tidying(self._store, self._settings, clock, patience_s, stopping, damaged=damaged).run()
        TURNS.add(1, "failed" if report.problems else "ok")
        self._damaged = {path: disk.modified_s(path) for path in damaged}
        DAMAGED.set(len(damaged))
        for path in sorted(self._damaged):
            report_damaged(path)
        said = report.problems + report.lines()
        for line in said:
            if line not in self._said:
                log.log(logging.WARNING if line in report.problems else logging.INFO, printable(line))
        self._said = said
