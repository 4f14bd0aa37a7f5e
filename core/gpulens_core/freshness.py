"""What a store has heard lately. No findings means health only while the data is fresh."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, tzinfo
from functools import cache, cached_property, partial
from pathlib import PurePath

import polars as pl

from gpulens_core.findings import counted, zoned_clock
from gpulens_core.store.damage import whole
from gpulens_core.store.frames import scan_columns
from gpulens_core.store.layout import Store
from gpulens_core.store.names import origin
from gpulens_core.store.read import day_of, reading
from gpulens_core.store.space import stored_s
from gpulens_core.text import duration

LATELY = timedelta(minutes=5)
_LAST_COMMITS = 3  # a node may sample only once in two commits
_USUAL_DELAY_S = 120  # from a window to its commit
_NEVER = datetime.max.replace(tzinfo=UTC)
_COLUMNS = ("ts", "simulated", "cluster", "node", "gpu", "gpu_uuid")
WAYS_IN = {
    "gpulens up": "watches this machine",
    "gpulens up --demo": "adds a simulated cluster",
    "gpulens analyze FILE": "reads logs that you already have",
    "gpulens pipeline --kafka HOST:PORT": "stores what agents send",
}


@dataclass(frozen=True)
class Freshness:
    newest: datetime | None  # None in an empty store
    now: datetime
    read_nodes: Callable[[], pl.DataFrame] = pl.DataFrame
    read_clusters: Callable[[], list[str]] = list  # those of the last commits

    @cached_property
    def nodes(self) -> pl.DataFrame:
        """A row per node heard in the minutes up to `newest`."""
        return self.read_nodes()

    @property
    def stale(self) -> bool:
        return self.newest is None or abs(self.now - self.newest) > LATELY

    def __str__(self) -> str:
        return self.told(UTC)

    def told(self, zone: tzinfo) -> str:
        if self.newest is None:
            return "The store holds no measurements, so no GPU's health is known."
        age_s = (self.now - self.newest).total_seconds()
        age = f"{duration(age_s)} ago" if age_s >= 0 else f"{duration(-age_s)} ahead of this clock"
        sources = " and ".join(map(_source, self.nodes.partition_by("simulated")))
        warning = " Nothing is known of the time since." if self.stale and age_s > 0 else ""
        return f"Newest data: {zoned_clock(self.newest, zone)} ({age}), from {sources}.{warning}"


def _source(nodes: pl.DataFrame) -> str:
    gpus = int(nodes["gpus"].sum())
    where = counted(nodes.height, "simulated node" if nodes["simulated"][0] else "node")
    return f"{counted(gpus, 'GPU')} on {where}" if gpus else f"{where} with no GPU readings"


def freshness(store: Store, now: datetime) -> Freshness:
    with reading(store):
        written = {file.path: stored_s(file) for file in store.listing("features").files}
        # One node whose clock runs ahead must not hide the others, or make a stopped pipeline look alive.
        limit = now + LATELY
        newest_first = sorted(written, key=written.__getitem__, reverse=True)
        last_written = next(filter(None, (whole([file]) for file in newest_first)), [])
        at_least = _Windows(last_written).newest(limit)
        # A day has thousands of files, but none holds rows from after it was written, by the nodes' clocks.
        until_s = min(at_least.timestamp(), written[last_written[0]]) if at_least else 0
        cutoff = until_s - LATELY.total_seconds()
        files = whole(file for file, moment in written.items() if moment >= cutoff or file in last_written)
        windows, latest = _Windows(files), _Windows(_last_of_each_lane(files))
        newest = latest.newest(limit)
        # Unless those hold only a backlog, or only a node whose clock is behind.
        if newest is None or newest.timestamp() < written[last_written[0]] - _USUAL_DELAY_S:
            latest, newest = windows, windows.newest(limit) or windows.newest(_NEVER)
        if newest is None:
            return Freshness(None, now)
        return Freshness(
            newest, now, partial(_heard, store, windows, newest), partial(_clusters, store, latest, newest)
        )


def _last_of_each_lane(files: list[PurePath]) -> list[PurePath]:
    """Most pages need no more than these, a quarter of the last minutes' files."""
    lanes = defaultdict(list)
    for file in sorted(files, key=origin):
        lanes[origin(file)[0], day_of(file)].append(file)
    return [file for own in lanes.values() for file in own[-_LAST_COMMITS:]]


class _Windows:
    """The rows of some files of `features`, by day. Only the days asked for are opened, and only once."""

    def __init__(self, files: list[PurePath]) -> None:
        self._files = files
        self._days = sorted({day_of(file) or date.min for file in files}, reverse=True)
        self.of_day = cache(self._of_day)

    def _of_day(self, day: date) -> list[pl.LazyFrame]:
        files = [file for file in self._files if day_of(file) in (day, None)]
        return list(scan_columns(files, "features", _COLUMNS))

    def newest(self, limit: datetime) -> datetime | None:
        by_day = (pl.concat(self.of_day(day)).filter(pl.col("ts") <= limit) for day in self._days)
        return next(filter(None, (rows.select(pl.max("ts")).collect().item() for rows in by_day)), None)


def _clusters(store: Store, windows: _Windows, newest: datetime) -> list[str]:
    with reading(store):
        lately = pl.concat(windows.of_day(newest.date())).filter(pl.col("ts") >= newest - LATELY)
        return lately.select("cluster").drop_nulls().unique().collect()["cluster"].to_list()


def _heard(store: Store, windows: _Windows, newest: datetime) -> pl.DataFrame:
    with reading(store):
        lately = (each for day in {(newest - LATELY).date(), newest.date()} for each in windows.of_day(day))
        return _nodes(pl.concat(_recent(each, newest) for each in lately))


def gpu_count() -> pl.Expr:
    """The distinct GPUs among rows of `features`, where a node with no GPU has rows too."""
    is_gpu = pl.col("gpu").is_not_null() | pl.col("gpu_uuid").is_not_null()
    return pl.struct("cluster", "node", "gpu", "gpu_uuid").filter(is_gpu).n_unique()


def _recent(rows: pl.LazyFrame, newest: datetime) -> pl.LazyFrame:
    return rows.filter(pl.col("ts").is_between(newest - LATELY, newest)).collect().lazy()


def _nodes(rows: pl.LazyFrame) -> pl.DataFrame:
    return (
        rows.with_columns(pl.col("simulated").fill_null(False))
        .group_by("simulated", "cluster", "node")
        .agg(pl.max("ts"), gpus=gpu_count())
        .sort("simulated", "cluster", "node")
        .collect()
    )
