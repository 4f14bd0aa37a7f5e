"""Exact reads of the store's tables."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import date, datetime
from pathlib import PurePath

import polars as pl

from gpulens_core.errors import UserError
from gpulens_core.store import disk
from gpulens_core.store.damage import report_damaged, whole
from gpulens_core.store.layout import Store
from gpulens_core.store.s3 import S3Path, as_away, client_options
from gpulens_core.tables import REVISED_TABLES, SCHEMAS

UNREADABLE = (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError)
_SMALL_BYTES, _SMALL_FILES_AT_ONCE = 2**18, 1000


def scan(store: Store, table: str) -> pl.LazyFrame:
    """The rows committed by now, in this release's columns. A revised table shows its latest revisions."""
    with reading(store):
        return scan_files(whole(store.files(table)), table)


def scan_files(files: Sequence[PurePath], table: str) -> pl.LazyFrame:
    rows = _every_row(files, table)
    return newest_revisions(rows) if table in REVISED_TABLES else rows


def scan_columns(files: Sequence[PurePath], table: str, columns: Sequence[str]) -> Iterator[pl.LazyFrame]:
    """Those columns, in pieces of bounded size. Small files are read at once and joined.

    Polars pays for each step of a query once a file, and a live store has a thousand for its newest hour.
    """
    stats = disk.for_each(files[0], disk.stat, files) if files else []
    small = {file: stat.st_size < _SMALL_BYTES for file, stat in zip(files, stats, strict=True)}
    yield _every_row([file for file in files if not small[file]], table).select(columns)
    together = [file for file in files if small[file]]
    for first in range(0, len(together), _SMALL_FILES_AT_ONCE):
        rows = _every_row(together[first : first + _SMALL_FILES_AT_ONCE], table).select(columns)
        yield rows.collect().rechunk().lazy()


def newest_revisions(rows: pl.LazyFrame) -> pl.LazyFrame:
    return rows.sort("revision").unique("id", keep="last", maintain_order=True)


def latest(files: Sequence[PurePath], table: str, *wanted: pl.Expr, rare: bool = False) -> pl.DataFrame:
    """The latest revisions that pass that filter, which should name few columns.

    Most rows are earlier revisions, so the right ones are found first, and only those are read whole.
    It is quicker to say so where it is `rare` for any revision to pass.
    """
    rows = candidates = _every_row(files, table).with_row_index()
    if rare:
        ids = _every_row(files, table).filter(*wanted).select("id").unique().collect()
        candidates = rows.filter(pl.col("id").is_in(ids["id"].implode()))
    newest = candidates.group_by("id").agg(pl.exclude("id").max_by(pl.col("revision").fill_null(0)))
    found = newest.filter(True, *wanted).select("index", "revision").collect(engine="streaming")
    # The bound changes nothing, but lets Polars pass over the row groups of earlier days.
    revision = pl.col("revision")
    bound = revision.is_null() | (revision >= (found["revision"].min() or 0))
    chosen = rows.filter(bound, pl.col("index").is_in(found["index"].implode())).collect(engine="streaming")
    return chosen.sort("revision", "index").drop("index")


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
        storage_options={**client_options(), "max_retries": 3} if isinstance(files[0], S3Path) else None,
        credential_provider=None,
    )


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


def read(store: Store, table: str, *wanted: pl.Expr, rare: bool = False) -> pl.DataFrame:
    """The rows that pass that filter, but for those of damaged files, which are named in the log."""

    def rows_of(files: list[PurePath]) -> pl.DataFrame:
        if table in REVISED_TABLES:
            return latest(files, table, *wanted, rare=rare)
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
