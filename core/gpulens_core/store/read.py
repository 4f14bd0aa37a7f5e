"""Exact reads of the store's tables."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import date, datetime
from pathlib import PurePath

import polars as pl

from gpulens_core.errors import UserError
from gpulens_core.store import disk
from gpulens_core.store.damage import report_damaged, whole
from gpulens_core.store.frames import every_row
from gpulens_core.store.layout import Store
from gpulens_core.store.revisions import latest, scan_latest
from gpulens_core.store.s3 import as_away
from gpulens_core.tables import REVISED_TABLES

UNREADABLE = (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError)


def scan(store: Store, table: str) -> pl.LazyFrame:
    """The rows committed by now, in this release's columns. A revised table shows its latest revisions."""
    with reading(store):
        return scan_files(whole(store.files(table)), table)


def scan_files(files: Sequence[PurePath], table: str) -> pl.LazyFrame:
    return scan_latest(files, table) if table in REVISED_TABLES else every_row(files, table)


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
