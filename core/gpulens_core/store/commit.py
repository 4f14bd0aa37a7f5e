"""Putting frames into the store: as Parquet files of a draft, or at one go as an import."""

import io
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import date
from types import TracebackType
from typing import Self

import polars as pl

from gpulens_core.errors import UserError
from gpulens_core.ordering import series_order
from gpulens_core.store import disk
from gpulens_core.store.lane import CommitLost, Draft, Staging, stagings
from gpulens_core.store.layout import IMPORT_PREFIX, Store
from gpulens_core.tables import REVISED_TABLES, SCHEMAS, conform

ABANDONED_AFTER_S = 86_400
_ROW_GROUP_ROWS = 2**17
# A GPU's series lies together, which compresses well and lets a reader skip other nodes' row groups.
_SERIES_ORDER = ("cluster", "node", "gpu", "gpu_uuid", "cgroup", "ts")
_DATED_BY = {"findings": ["start"], "jobs": ["start", "submitted", "end"]}  # a queued job has no start


def add_tables(draft: Draft, tables: Mapping[str, pl.DataFrame]) -> None:
    """Stage a file for each table and date."""
    for table, frame in tables.items():
        if frame.is_empty():
            continue
        day = pl.coalesce(_DATED_BY.get(table, ["ts"])).dt.date().fill_null(date(1970, 1, 1))
        rows = _sorted(conform(frame, SCHEMAS[table]), table)
        days = rows.select(day).to_series()
        for key in days.unique(maintain_order=True):
            part = rows.filter(days == key)  # which copies nothing where all are of one day
            # Through memory, so that a full disk is an OSError from the one module that touches files.
            data = io.BytesIO()
            part.write_parquet(data, compression="zstd", compression_level=1, row_group_size=_ROW_GROUP_ROWS)
            draft.add_table_file(table, str(key), data.getvalue())


def _sorted(rows: pl.DataFrame, table: str) -> pl.DataFrame:
    *series, last = _order(table)
    if last != "ts":
        return rows.sort(*series, last, maintain_order=True)
    return rows.rechunk()[series_order(rows, series, [last])["place"]]


def _order(table: str) -> list[str]:
    if table in REVISED_TABLES:
        return ["id", "revision"]
    if table == "events":
        return ["ts", "cluster", "node"]
    return [column for column in _SERIES_ORDER if column in SCHEMAS[table]]


def sweep(store: Store) -> None:
    """Finish or remove what dead writers left in any lane, as far as this user may."""
    for staging in stagings(store.root):
        with suppress(OSError, CommitLost):
            # No later commit comes to decide a killed import's fate. Taking its number does so
            # safely: if it was only asleep, it loses.
            if staging.lane.name.startswith(IMPORT_PREFIX) and _idle_s(staging) > ABANDONED_AFTER_S:
                Draft(staging.lane, staging.number).commit(time.time_ns() // 1000, abandons=True)
            staging.settle()


def _idle_s(staging: Staging) -> float:
    return time.time() - (disk.last_change_s(staging.folder) or time.time())


class Import:
    """Commits all that was added on a clean exit, or nothing. Each name is imported only once."""

    def __init__(self, store: Store, name: str) -> None:
        self._store = store
        self._lane = store.import_lane(name)
        with self._writing():
            sweep(store)
            last = self._lane.last()
        self.already_done = last is not None and not last.abandons
        self._draft = Draft(self._lane, last.number + 1 if last else 1)

    def __enter__(self) -> Self:
        return self

    def add(self, tables: Mapping[str, pl.DataFrame]) -> None:
        if not self.already_done:
            with self._writing():
                add_tables(self._draft, tables)

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if error or self.already_done:
            self._draft.discard()
            return
        with self._writing():
            self._draft.commit(time.time_ns() // 1000)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        root = self._store.root
        try:
            yield
        except CommitLost:
            last = self._lane.last()
            if last is None or last.abandons:
                raise UserError(f"This import's staged files in {root} were removed. Run it again.") from None
            self.already_done = True
        except OSError as error:
            raise UserError(
                f"Cannot write to the store in {root}: {error.strerror}. "
                "Put that right and run this again: no row is stored twice."
            ) from error
