"""A visitor's SQL, run over the store's tables."""

from functools import partial
from typing import NamedTuple

import duckdb
import polars as pl
from duckdb.sqltypes import DuckDBPyType

from gpulens_core.errors import UserError
from gpulens_core.store.damage import whole
from gpulens_core.store.layout import Store
from gpulens_core.store.sql import add_arrow_view, as_user_errors, distinct, no_rows, without_ending
from gpulens_core.tables import SCHEMAS
from gpulens_core.text import size
from gpulens_dashboard.confined import Limits, confined
from gpulens_dashboard.explore import guard
from gpulens_dashboard.explore.results import MAX_VALUES, as_file, preview

LIMITS = Limits(
    30, 2**30, "Ask for fewer columns or a shorter time, or use `gpulens query`, which has no limit."
)
MAX_BYTES = 64 * 2**20
MAX_COLUMNS = 500
TOO_LARGE = (
    f"A download holds up to {MAX_VALUES:,} values and {size(MAX_BYTES)}. Add a WHERE, a GROUP BY or a LIMIT."
)
_KEPT_BYTES = 2**20
_MAX_ERROR_CHARS = 2000
_BATCH_ROWS = 2048

_INTEGERS = {sign + size for sign in ("", "u") for size in ("tinyint", "smallint", "integer", "bigint")}
_PLAIN = {*_INTEGERS, "boolean", "decimal", "double", "float", "varchar"}
_TIMES = {"date", "timestamp", "timestamp with time zone"}


class Answer(NamedTuple):
    tables: dict[str, bool]  # those that were read, and whether each has files
    preview: pl.DataFrame
    rows: int
    is_whole: bool  # else `rows` is as far as the limit let it read
    kept: pl.DataFrame | None  # all the rows, if they are few


def ask(store: Store, sql: str) -> Answer:
    return confined(partial(answer, str(store.root), sql), LIMITS)


def download(store: Store, sql: str, shown: Answer, ending: str) -> bytes:
    """A large result is asked for again, since keeping every visitor's would fill the dashboard's memory."""
    if shown.kept is not None:
        return as_file(shown.kept, ending)
    return confined(partial(file, str(store.root), sql, ending), LIMITS)


def answer(location: str, sql: str) -> Answer:
    tables, rows, is_whole = _run(location, sql)
    kept = rows if is_whole and rows.estimated_size() <= _KEPT_BYTES else None
    return Answer(tables, preview(rows), rows.height, is_whole, kept)


def file(location: str, sql: str, ending: str) -> bytes:
    _, rows, is_whole = _run(location, sql)
    if not is_whole:  # lest a part pass for the whole
        raise UserError(TOO_LARGE)
    return as_file(rows, ending)


def _run(location: str, sql: str) -> tuple[dict[str, bool], pl.DataFrame, bool]:
    """It has no limit of time, and only a loose one of memory, unless it is `confined`."""
    from gpulens_core.store.datasets import dataset  # slow to import, and only that process needs it

    store, sql = Store.open(location), without_ending(sql)
    try:
        with as_user_errors(), guard.sealed_database() as connection:
            files = {table: whole(store.files(table)) for table in guard.tables_read(connection, sql)}
            for table in SCHEMAS:
                if files.get(table):
                    add_arrow_view(connection, table, dataset(files[table], table, frugal=True))
                else:
                    connection.execute(f"CREATE VIEW {table} AS {no_rows(table)}")
            return {table: bool(paths) for table, paths in files.items()}, *_fetch(connection.sql(sql))
    except UserError as error:
        if "Out of Memory Error" in str(error):  # DuckDB's own advice is to change its settings
            raise UserError(f"Stopped at the limit of memory. {LIMITS.advice}") from None
        raise UserError(str(error)[:_MAX_ERROR_CHARS]) from None


def _fetch(result: duckdb.DuckDBPyRelation) -> tuple[pl.DataFrame, bool]:
    names = distinct(result.columns)
    if len(names) > MAX_COLUMNS:
        raise UserError(f"The result has {len(names):,} columns, and the limit is {MAX_COLUMNS}.")
    columns = (f"{_portable(f'#{n}', kind)} AS c{n}" for n, kind in enumerate(result.types, 1))
    reader = result.project(", ".join(columns)).to_arrow_reader(_BATCH_ROWS)
    parts, values, held = [pl.DataFrame(reader.schema.empty_table())], 0, 0
    for batch in reader:
        parts.append(pl.DataFrame(batch))
        values, held = values + batch.num_rows * len(names), held + batch.nbytes
        if values > MAX_VALUES or held > MAX_BYTES:
            break
    rows = pl.concat(parts)
    rows.columns = names
    return rows, values <= MAX_VALUES and held <= MAX_BYTES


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
