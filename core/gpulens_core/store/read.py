"""Exact reads of the store's tables."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import date, datetime
from itertools import groupby
from pathlib import PurePath
from typing import Any

import polars as pl

from gpulens_core.errors import UserError
from gpulens_core.store import disk
from gpulens_core.store.damage import report_damaged, whole
from gpulens_core.store.layout import Store
from gpulens_core.store.names import is_merged
from gpulens_core.store.s3 import S3Path, as_away, client_options
from gpulens_core.tables import REVISED_TABLES, SCHEMAS

UNREADABLE = (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError)
TINY_BYTES = 2**18  # such a file costs more to open than to read
# A merged file of a revised table begins with the rows that its others supersede. This key counts them.
SUPERSEDED_KEY = "gpulens.superseded"
_TINY_FILES_AT_ONCE = 1000


def scan(store: Store, table: str) -> pl.LazyFrame:
    """The rows committed by now, in this release's columns. A revised table shows its latest revisions."""
    with reading(store):
        return scan_files(whole(store.files(table)), table)


def scan_files(files: Sequence[PurePath], table: str) -> pl.LazyFrame:
    if table in REVISED_TABLES:
        return newest_revisions(pl.concat(_contenders(files, table)))
    return _every_row(files, table)


def scan_columns(files: Sequence[PurePath], table: str, columns: Sequence[str]) -> Iterator[pl.LazyFrame]:
    """Those columns, in pieces of bounded size. Tiny files are read at once and joined.

    Polars pays for each step of a query once a file, and a live store has a thousand for its newest hour.
    """
    tiny = _which_are_tiny(files)
    yield _every_row([file for file in files if not tiny[file]], table).select(columns)
    for together in _in_batches([file for file in files if tiny[file]]):
        yield _every_row(together, table).select(columns).collect().rechunk().lazy()


def _which_are_tiny(files: Sequence[PurePath]) -> dict[PurePath, bool]:
    stats = disk.for_each(files[0], disk.stat, files) if files else []
    return {file: stat.st_size < TINY_BYTES for file, stat in zip(files, stats, strict=True)}


def _in_batches(files: list[PurePath]) -> Iterator[list[PurePath]]:
    return (files[first : first + _TINY_FILES_AT_ONCE] for first in range(0, len(files), _TINY_FILES_AT_ONCE))


def newest_revisions(rows: pl.LazyFrame) -> pl.LazyFrame:
    return rows.sort("revision").unique("id", keep="last", maintain_order=True)


def latest(files: Sequence[PurePath], table: str, *wanted: pl.Expr) -> pl.DataFrame:
    """The latest revisions that pass that filter, which must judge each row alone.

    They are found first, by few columns, and only the files that hold them are read whole.
    """
    parts = [part.with_row_index() for part in _parts(files, table)]
    keys = pl.concat(part.with_columns(part=place) for place, part in enumerate(parts))
    keys = keys.select("id", "revision", "part", "index", passes=pl.all_horizontal(True, *wanted))
    newest = keys.group_by("id").agg(pl.all().max_by(pl.col("revision").fill_null(0)))
    found = newest.filter("passes").group_by("part").agg("index").sort("part").collect(engine="streaming")
    chosen = [
        parts[place].filter(pl.col("index").is_in(indexes.implode())).drop("index")
        for place, indexes in zip(found["part"], found["index"], strict=True)
    ]
    return pl.concat([_every_row([], table), *chosen]).collect().sort("revision", maintain_order=True)


def _parts(files: Sequence[PurePath], table: str) -> Iterator[pl.LazyFrame]:
    """Every revision that may be the latest. Tiny files are read now, so as to be opened only once."""
    yield _every_row([], table)
    for is_tiny, run in groupby(files, _which_are_tiny(files).__getitem__):
        if is_tiny:
            for together in _in_batches(list(run)):
                rows = pl.concat(_contenders(together, table)).collect().rechunk()
                yield newest_revisions(rows.lazy()).collect().lazy()
        else:
            yield from _contenders(list(run), table)


def _contenders(files: Sequence[PurePath], table: str) -> list[pl.LazyFrame]:
    """The rows of the files, in their order, but for those that a merged one knows to be superseded."""
    counts = disk.for_each(files[0], _superseded, files) if files else []
    runs = groupby(zip(files, counts, strict=True), lambda each: each if each[1] else (None, 0))
    parts = [_every_row([file for file, _ in run], table).slice(count) for (_, count), run in runs]
    return parts or [_every_row([], table)]


def _superseded(file: PurePath) -> int:
    footer = pl.read_parquet_metadata(str(file), **_access(file)) if is_merged(file) else {}
    return int(footer.get(SUPERSEDED_KEY, 0))


def _every_row(files: Sequence[PurePath], table: str) -> pl.LazyFrame:
    if not files:
        return pl.LazyFrame(schema=SCHEMAS[table])
    return pl.scan_parquet(
        [str(file) for file in files],
        schema=SCHEMAS[table],
        missing_columns="insert",
        extra_columns="ignore",
        glob=False,
        hive_partitioning=False,
        **_access(files[0]),
    )


def _access(file: PurePath) -> dict[str, Any]:
    options = {**client_options(), "max_retries": 3} if isinstance(file, S3Path) else None
    return {"storage_options": options, "credential_provider": None}


def day_of(file: PurePath) -> date | None:
    """None for a committed file that is yet to be moved under its date."""
    key, _, day = file.parent.name.partition("=")
    return date.fromisoformat(day) if key == "date" else None


def files_between(files: list[PurePath], since: datetime, until: datetime | None) -> list[PurePath]:
    """Those that can hold rows of that time (in UTC), so that the others need not even be opened."""
    first, last = since.date(), until.date() if until else date.max
    return [file for file in files if first <= (day_of(file) or first) <= last]


@contextmanager
def reading(store: Store) -> Iterator[None]:
    """Reports a damaged or unreadable file as something that the user can put right."""
    try:
        yield
    except (pl.exceptions.ComputeError, pl.exceptions.SchemaError, OSError) as error:
        if away := as_away(error, store.root):
            raise away from None
        cause = str(error).partition("\n")[0]
        raise UserError(
            f"Cannot read the store at {store.root}: {cause}. `gpulens tidy --verify` names damaged files."
        ) from error


def read(store: Store, table: str, *wanted: pl.Expr) -> pl.DataFrame:
    """The rows that pass that filter, but for those of damaged files, which are named in the log."""

    def rows_of(files: list[PurePath]) -> pl.DataFrame:
        if table in REVISED_TABLES:
            return latest(files, table, *wanted)
        return scan_files(files, table).filter(True, *wanted).collect()

    with reading(store):
        files = whole(store.files(table))
        try:
            return rows_of(files)
        except UNREADABLE as error:
            if as_away(error, store.root):
                raise
            return rows_of([file for file in files if _can_read(file, table)])


def _can_read(file: PurePath, table: str) -> bool:
    try:
        scan_files([file], table).collect()
    except UNREADABLE as error:
        if as_away(error, file) or not disk.exists(file) or getattr(error, "errno", None):
            raise
        report_damaged(file)
        return False
    return True
