"""Reads the revisions of `findings` and `jobs` that have been committed since the last look."""

import io
import logging
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import polars as pl

from gpulens_core.errors import UserError
from gpulens_core.store import disk
from gpulens_core.store.commit_rows import rows_of_commits, was_replaced
from gpulens_core.store.lane import BOOKS, Commit, Lane, Staging
from gpulens_core.store.layout import IMPORT_PREFIX, Store
from gpulens_core.store.read import scan_files
from gpulens_core.store.s3 import StoreAway
from gpulens_core.tables import SCHEMAS, conform

log = logging.getLogger(__name__)

Row = dict[str, Any]
_LIVE_PREFIX = "summaries-"
_TABLES = ("findings", "jobs")
_COMMITS_PER_LOOK = 200  # so that a long backlog keeps no delivery waiting
_APPEAR_S = 120  # a shared disk may show a commit before its files
_JOB_COLUMNS = ("id", "namespace", "end", "revision")
_NOT_IMPORTED = pl.col("imported").ne_missing(True)
_UNREADABLE = (pl.exceptions.PolarsError, pl.exceptions.PanicException)


@dataclass
class News:
    findings: list[Row] = field(default_factory=list)
    jobs: list[Row] = field(default_factory=list)
    cursors: dict[str, int] = field(default_factory=dict)
    complete: bool = True


def lanes(store: Store, *prefixes: str) -> list[Lane]:
    names = disk.names(store.root / BOOKS / "lanes")
    return [Lane(store.root, name) for name in names if name.startswith(prefixes)]


def still_open(store: Store) -> News:
    """For a first start. The cursors come first: a revision may be read twice, but none is missed."""
    news = News()
    for lane in lanes(store, _LIVE_PREFIX, IMPORT_PREFIX):
        if (last := lane.last()) and not last.abandons:
            news.cursors[lane.name] = last.number
    news.findings = _open_rows(store, "findings", SCHEMAS["findings"].names())
    news.jobs = _open_rows(store, "jobs", list(_JOB_COLUMNS))
    return news


def _open_rows(store: Store, table: str, columns: list[str]) -> list[Row]:
    def among(files: list[Any]) -> list[Row]:
        rows = scan_files(files, table).filter(_NOT_IMPORTED, pl.col("end").is_null())
        return rows.select(columns).collect().to_dicts()

    files = store.files(table)
    try:
        return among(files)
    except _UNREADABLE:
        return among([file for file in files if _frame(disk.read(file) or b"", table, str(file)) is not None])


def since(store: Store, cursors: dict[str, int], now: float) -> News:
    """Imports are listed first and read last, so `gpulens resolve` never comes before what it ends."""
    news = News()
    listed = lanes(store, _LIVE_PREFIX, IMPORT_PREFIX)
    live = [lane for lane in listed if lane.name.startswith(_LIVE_PREFIX)]
    imports = [lane for lane in listed if lane.name.startswith(IMPORT_PREFIX) and lane.name not in cursors]
    read = 0
    for lane in live + imports:
        with _passing_over(lane) if lane.name.startswith(IMPORT_PREFIX) else nullcontext():
            for commit in _commits(lane, _past_pruned(news, lane, cursors.get(lane.name, 0))):
                if read == _COMMITS_PER_LOOK or not _take(news, lane, commit, now):
                    news.complete = False
                    return news
                if not commit.abandons:  # an import has one commit that counts, and is then done with
                    news.cursors[lane.name] = commit.number
                    read += 1
    return news


@contextmanager
def _passing_over(lane: Lane) -> Iterator[None]:
    """Anyone may import a log, and their umask must not stop all alerts. It is tried at each look."""
    try:
        yield
    except StoreAway:
        raise
    except (PermissionError, UserError):
        _complain_once(lane)


@cache
def _complain_once(lane: Lane) -> None:
    log.error("Passing over the import in %s, which cannot be read.", lane.folder)


def _commits(lane: Lane, after: int) -> Iterator[Commit]:
    while commit := lane.read(after := after + 1):
        yield commit


def _past_pruned(news: News, lane: Lane, cursor: int) -> int:
    """After a long stop, the records to come may be gone. Their rows are still in the tables."""
    last = lane.last_pruned(cursor + 1)
    if last > cursor:
        for table in _TABLES:
            rows = rows_of_commits(Store(lane.root), table, lane.name, cursor + 1, last)
            _add(news, table, rows.unique("id", keep="last", maintain_order=True))
        news.cursors[lane.name] = last
    return last


def _take(news: News, lane: Lane, commit: Commit, now: float) -> bool:
    """False if its files are not to be seen yet."""
    frames = []
    for table in _TABLES:
        files = {
            # Where it goes is tried last, as it may be moved there at any moment.
            lane.root / target: disk.read(Staging(lane, commit.number, commit.token).path(index))
            or disk.read(lane.root / target)
            for index, target in enumerate(commit.files)
            if target.startswith(f"{table}/")
        }
        if None in files.values():
            store = Store(lane.root)
            if was_replaced(store, table, lane.name, commit.number):
                frames.append((table, rows_of_commits(store, table, lane.name, commit.number, commit.number)))
                continue
            if abs(now - commit.time_us / 1e6) < _APPEAR_S:
                return False
        read = (_frame(data or b"", table, str(path)) for path, data in files.items())
        frames += [(table, frame) for frame in read if frame is not None]
    for table, frame in frames:
        _add(news, table, frame)
    return True


def _add(news: News, table: str, rows: pl.DataFrame) -> None:
    if table == "findings":
        news.findings += rows.filter(_NOT_IMPORTED).to_dicts()
    else:
        news.jobs += rows.filter(_NOT_IMPORTED).select(_JOB_COLUMNS).to_dicts()


def _frame(data: bytes, table: str, name: str) -> pl.DataFrame | None:
    try:
        return conform(pl.read_parquet(io.BytesIO(data)), SCHEMAS[table])
    except _UNREADABLE:
        log.error("%s is missing or damaged, so alerts pass over what it held.", name)
        return None
