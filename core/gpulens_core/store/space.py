"""How long the store's disk will last. It needs no Polars, and writes nothing."""

import math
from collections import Counter
from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple

from gpulens_core.settings.housekeeping import HousekeepingSettings, KeepDays
from gpulens_core.store import disk
from gpulens_core.store.layout import IMPORT_PREFIX, Store
from gpulens_core.store.names import TableFile, table_file
from gpulens_core.store.version import made_s
from gpulens_core.text import duration, size

FIX = "Set retention under [housekeeping.keep_days], or give the store more room: see docs/store.md."
_DAY_S = 86_400
_SHORTEST_SPAN_S = 3600  # a start, with its backlog, says little about a day


class Outlook(NamedTuple):
    free_bytes: float  # infinite in an object store
    daily_bytes: float | None  # None while too little has been stored lately to tell
    days_left: float | None  # None if that is unknown, or if retention ends the growth in time
    is_short: bool

    def __str__(self) -> str:
        if math.isinf(self.free_bytes):
            growth = f" {size(self.daily_bytes)} arrive a day." if self.daily_bytes else ""
            return f"An object store does not tell its free space.{growth}"
        free = f"The store's disk has {size(self.free_bytes)} free"
        if self.daily_bytes is None:
            return f"{free}. Too little has been stored lately to tell how long that lasts."
        rate = f"{free}, and {size(self.daily_bytes)} arrive a day"
        if self.days_left is None:
            return f"{rate}. Retention keeps the store within that."
        return f"{rate}: it will be full in {duration(self.days_left * _DAY_S)}."


class Growth(NamedTuple):
    """A table's: it grows at that rate for that many days more, or for ever."""

    daily_bytes: float
    days: float


def outlook(store: Store, settings: HousekeepingSettings, now_s: float) -> Outlook:
    free = disk.free_bytes(store.root)
    today = datetime.fromtimestamp(now_s, UTC).date()
    growths = []
    for table, daily_bytes in _daily_bytes(store, now_s, today).items():
        keep = settings.keep_days.of(table) if settings.enabled else None
        # It is at its largest just before a day goes.
        days = float("inf") if keep is None else keep + 1 - _days_held(store, table, today, keep)
        growths.append(Growth(daily_bytes, days))
    left = days_until_full(free, growths) if free else 0.0
    daily = sum(growth.daily_bytes for growth in growths) if growths else None
    return Outlook(free, daily, left, left is not None and left < settings.warn_days)


def days_until_full(free_bytes: float, growths: list[Growth]) -> float | None:
    if math.isinf(free_bytes):
        return None
    days = 0.0
    for until in sorted({growth.days for growth in growths}):
        rate = sum(growth.daily_bytes for growth in growths if growth.days >= until)
        if rate and days + free_bytes / rate <= until:
            return days + free_bytes / rate
        free_bytes, days = free_bytes - rate * (until - days), until
    return None


def stored_s(file: TableFile) -> float:
    """When its newest row was stored."""
    return disk.stat(file.path).st_mtime if file.stored_s is None else file.stored_s


def _daily_bytes(store: Store, now_s: float, today: date) -> dict[str, float]:
    """Yesterday's, which are compacted, if it was a whole day. Else the rate since the first live rows."""
    yesterday, first_s, made = today - timedelta(days=1), now_s, made_s(store.root) or 0
    sizes = {yesterday: Counter[str](), today: Counter[str]()}
    for table in KeepDays.__struct_fields__:
        for day, by_table in sizes.items():
            for file in _live_files(store, table, day):
                try:
                    by_table[table] += disk.stat(file.path).st_size
                    first_s = min(first_s, _begun_s(file, day, made))
                except FileNotFoundError:  # just replaced
                    continue
    if sizes[yesterday] and _live_files(store, "features", yesterday - timedelta(days=1)):
        return dict(sizes[yesterday])
    span_s = now_s - first_s
    if span_s < _SHORTEST_SPAN_S:
        return {}
    return {table: count * _DAY_S / span_s for table, count in (sizes[yesterday] + sizes[today]).items()}


def _begun_s(file: TableFile, day: date, store_made_s: float) -> float:
    """A merged file does not tell when its first rows came: with its day, or with the store."""
    if file.stored_s is None:
        return stored_s(file)
    midnight_s = datetime.combine(day, time(), UTC).timestamp()
    return store_made_s if midnight_s < store_made_s <= file.stored_s else midnight_s


def _live_files(store: Store, table: str, day: date) -> list[TableFile]:
    """An import is no sign of what tomorrow brings."""
    folder = f"{table}/date={day}"
    names = (f"{folder}/{name}" for name in disk.names(store.root / folder))
    files = filter(None, (table_file(name, store.root / name) for name in names))
    return [file for file in files if not file.lane.startswith(IMPORT_PREFIX)]


def _days_held(store: Store, table: str, today: date, keep: int) -> int:
    """Of the whole days that retention keeps."""
    first, last = f"date={today - timedelta(days=keep)}", f"date={today}"
    return sum(first <= name < last for name in disk.names(store.root / table))
