"""A visitor's SQL, run over the store's tables."""

from functools import partial
from typing import NamedTuple

import duckdb
import polars as pl
from duckdb.sqltypes import DuckDBPyType

from gpulens_core.errors import UserError
from gpulens_core.store.damage import whole
from gpulens_core.store.datasets import dataset
from gpulens_core.store.layout import Store
from gpulens_core.store.sql import add_arrow_view, as_user_errors, distinct, no_rows, without_ending
from gpulens_core.tables import SCHEMAS
from gpulens_dashboard.confined import Limits, confined
from gpulens_dashboard.explore import guard
from gpulens_dashboard.explore.results import MAX_VALUES, parquet, preview
from gpulens_dashboard.spreadsheet import safe_csv

LIMITS = Limits(
    30, 2**30, "Ask for fewer columns or a shorter time, or use `gpulens query`, which has no limit."
)
MAX_BYTES = 64 * 2**20
MAX_COLUMNS = 500
_MAX_ERROR_CHARS = 2000
_BATCH_ROWS = 2048

_INTEGERS = {sign + size for sign in ("", "u") for size in ("tinyint", "smallint", "integer", "bigint")}
_PLAIN = {*_INTEGERS, "boolean", "decimal", "double", "float", "varchar"}
_TIMES = {"date", "timestamp", "timestamp with time zone"}


class Answer(NamedTuple):
    tables: dict[str, bool]  # those that were read, and whether each has files
    preview: pl.DataFrame
    rows: int  # with no `files`, as many as were read before the limit
    files: dict[str, bytes]  # by ending; none for a result past the limit, lest a part pass for the whole


def ask(store: Store, sql: str) -> Answer:
    return confined(partial(answer, str(store.root), sql), LIMITS)


def answer(location: str, sql: str) -> Answer:
    """It has no limit of time, and only a loose one of memory: see `ask`."""
    try:
        with as_user_errors(), guard.sealed_database() as connection:
            return _answer(connection, Store.open(location), without_ending(sql))
    except UserError as error:
        if "Out of Memory Error" in str(error):  # DuckDB's own advice is to change its settings
            raise UserError(f"Stopped at the limit of memory. {LIMITS.advice}") from None
        raise UserError(str(error)[:_MAX_ERROR_CHARS]) from None


def _answer(connection: duckdb.DuckDBPyConnection, store: Store, sql: str) -> Answer:
    files = {table: whole(store.files(table)) for table in guard.tables_read(connection, sql)}
    for table in SCHEMAS:
        if files.get(table):
            add_arrow_view(connection, table, dataset(files[table], table, frugal=True))
        else:
            connection.execute(f"CREATE VIEW {table} AS {no_rows(table)}")
    rows, is_whole = _fetch(connection.sql(sql))
    downloads = {"csv": safe_csv(rows), "parquet": parquet(rows)} if is_whole else {}
    return Answer(
        {table: bool(paths) for table, paths in files.items()}, preview(rows), rows.height, downloads
    )


def _fetch(result: duckdb.DuckDBPyRelation) -> tuple[pl.DataFrame, bool]:
    names = distinct(result.columns)
    if len(names) > MAX_COLUMNS:
        raise UserError(f"The result has {len(names):,} columns, and the limit is {MAX_COLUMNS}.")
    columns = (f"{_portable(f'#{n}', kind)} AS c{n}" for n, kind in enumerate(result.types, 1))
    reader = result.project(", ".join(columns)).to_arrow_reader(_BATCH_ROWS)
    parts, values, size = [pl.DataFrame(reader.schema.empty_table())], 0, 0
    for batch in reader:
        parts.append(pl.DataFrame(batch))
        values, size = values + batch.num_rows * len(names), size + batch.nbytes
        if values > MAX_VALUES or size > MAX_BYTES:
            break
    rows = pl.concat(parts)
    rows.columns = names
    return rows, values <= MAX_VALUES and size <= MAX_BYTES


def _portable(column: str, kind: DuckDBPyType) -> str:
    """In a type that Polars, Parquet and Python all have."""
    if kind.id in _PLAIN or (kind.id == "list" and kind.children[0][1].id in _PLAIN):  # type: ignore[union-attr]
        return column
    if kind.id == "hugeint":  # which a sum of integers is
        return f"{column}::DECIMAL(38, 0)"
    if kind.id in _TIMES:
        is_fit = f"{column} IS NULL OR year({column}) BETWEEN 2 AND 9998"
        return (
            f"CASE WHEN {is_fit} THEN {column} ELSE error('A time is out of range: cast it to VARCHAR.') END"
        )
    return f"{column}::VARCHAR"
