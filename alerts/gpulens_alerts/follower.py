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
from gpulens_core.store.lane import BOOKS, Commit, Lane, Staging
from gpulens_core.store.layout import IMPORT_PREFIX, Store
from gpulens_core.store.read import scan_files
from gpulens_core.tables import SCHEMAS, conform

log = logging.getLogger(__name__)

Row = dict[str, Any]
_LIVE_PREFIX = "summaries-"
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
        return among([file for file in files if _frame(file.read_bytes(), table, str(file)) is not None])


def since(store: Store, cursors: dict[str, int], now: float) -> News:
    """Imports are listed first and read last, so `gpulens resolve` never comes before what it ends."""
    news = News()
    listed = lanes(store, _LIVE_PREFIX, IMPORT_PREFIX)
    live = [lane for lane in listed if lane.name.startswith(_LIVE_PREFIX)]
    imports = [lane for lane in listed if lane.name.startswith(IMPORT_PREFIX) and lane.name not in cursors]
    read = 0
    for lane in live + imports:
        with _passing_over(lane) if lane.name.startswith(IMPORT_PREFIX) else nullcontext():
            for commit in _commits(lane, cursors.get(lane.name, 0)):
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
    except (PermissionError, UserError):
        _complain_once(lane)


@cache
def _complain_once(lane: Lane) -> None:
    log.error("Passing over the import in %s, which cannot be read.", lane.folder)


def _commits(lane: Lane, after: int) -> Iterator[Commit]:
    while commit := lane.read(after := after + 1):
        yield commit


def _take(news: News, lane: Lane, commit: Commit, now: float) -> bool:
    """False if its files are not to be seen yet."""
    frames = []
    for index, target in enumerate(commit.files):
        table = target.partition("/")[0]
        if table in ("findings", "jobs"):
            # Where it goes is tried last, as it may be moved there at any moment.
            data = disk.read(Staging(lane, commit.number, commit.token).path(index))
            data = data or disk.read(lane.root / target)
            if data is None and abs(now - commit.time_us / 1e6) < _APPEAR_S:
                return False
            frames.append((table, _frame(data or b"", table, str(lane.root / target))))
    for table, frame in frames:
        if frame is not None and table == "findings":
            news.findings += frame.filter(_NOT_IMPORTED).to_dicts()
        elif frame is not None:
            news.jobs += frame.filter(_NOT_IMPORTED).select(_JOB_COLUMNS).to_dicts()
    return True


def _frame(data: bytes, table: str, name: str) -> pl.DataFrame | None:
    try:
        return conform(pl.read_parquet(io.BytesIO(data)), SCHEMAS[table])
    except _UNREADABLE:
        log.error("%s is missing or damaged, so alerts pass over what it held.", name)
        return None
