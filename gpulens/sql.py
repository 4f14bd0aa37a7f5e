"""DuckDB over a store. DuckDB itself turns values into text and JSON, since it knows all its types."""

import glob
import json
import re
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from pathlib import PurePath
from typing import Any

import duckdb
import polars as pl
from duckdb.sqltypes import DuckDBPyType

from gpulens_core.errors import UserError
from gpulens_core.store import disk
from gpulens_core.store.damage import whole
from gpulens_core.store.layout import Store
from gpulens_core.store.s3 import S3Path
from gpulens_core.tables import REVISED_TABLES, SCHEMAS, TIME

_BATCH_ROWS = 2048
_IS_LATEST = "row_number() OVER (PARTITION BY id ORDER BY revision DESC) = 1"
_FAILED_REQUEST = re.compile(r"AWS Error ([A-Z_]+)")
_SQL_TYPES: dict[object, str] = {
    pl.Boolean(): "BOOLEAN",
    pl.Float64(): "DOUBLE",
    pl.Int32(): "INTEGER",
    pl.Int64(): "BIGINT",
    pl.String(): "VARCHAR",
    TIME: "TIMESTAMPTZ",
}


def connect(store: Store, query: str = "") -> duckdb.DuckDBPyConnection:
    """An in-memory database, in UTC, with a view of each table.

    Damaged files are left out of the tables that the query names. A look at all would slow it.
    """
    connection = duckdb.connect(
        config={"autoinstall_known_extensions": False, "python_enable_replacements": False}
    )
    connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    for table, listed in zip(SCHEMAS, disk.for_each(store.root, store.files, list(SCHEMAS)), strict=True):
        files = whole(listed) if table in query.lower() else listed
        if files and isinstance(store.root, S3Path):
            _rows_on_s3(connection, files, table).create_view(table)
        else:
            connection.execute(f"CREATE VIEW {table} AS {_rows(files, table)}")
    return connection


def _rows_on_s3(
    connection: duckdb.DuckDBPyConnection, paths: list[Any], table: str
) -> duckdb.DuckDBPyRelation:
    """DuckDB is given rows, and neither credentials nor an endpoint."""
    from gpulens.sql_s3 import dataset

    rows = connection.from_arrow(dataset(paths, table))
    if table in REVISED_TABLES:
        return rows.select(f"*, {_IS_LATEST} AS is_latest").filter("is_latest").select("* EXCLUDE is_latest")
    return rows


def _rows(paths: list[PurePath], table: str) -> str:
    types = {name: _sql_type(dtype) for name, dtype in SCHEMAS[table].items()}
    files = ", ".join(_literal(glob.escape(str(file))) for file in paths)
    if not files:
        nulls = ", ".join(f'NULL::{kind} AS "{name}"' for name, kind in types.items())
        return f"SELECT {nulls} WHERE false"
    # With the schema given, no file is opened until its table is read. `union_by_name` would open them all.
    schema = ", ".join(
        f"'{name}': {{name: '{name}', type: '{kind}', default_value: NULL}}" for name, kind in types.items()
    )
    rows = f"FROM read_parquet([{files}], schema = MAP {{{schema}}}, hive_partitioning = false)"
    return f"{rows} QUALIFY {_IS_LATEST}" if table in REVISED_TABLES else rows


def _sql_type(dtype: object) -> str:
    return f"{_sql_type(dtype.inner)}[]" if isinstance(dtype, pl.List) else _SQL_TYPES[dtype]


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def run(connection: duckdb.DuckDBPyConnection, text: str) -> duckdb.DuckDBPyRelation | None:
    """The result of the last statement; None if that gives no rows."""
    try:
        data = text.encode()
    except UnicodeEncodeError:
        raise UserError("The query is not UTF-8. Convert it, or check the terminal's encoding.") from None
    # A relation cannot be built on a statement whose last semicolon has a comment after it.
    starts = [start for start, kind in duckdb.tokenize(text) if kind != duckdb.token_type.comment]
    while starts and data[starts[-1]] == ord(";"):
        data = data[: starts.pop()]
    if not connection.extract_statements(data.decode()):
        raise UserError('The query is empty. Try: gpulens query "SHOW TABLES"')
    return connection.sql(data.decode())


@contextmanager
def as_a_command() -> Iterator[None]:
    """DuckDB's errors become the user's, and Ctrl-C ends the process at once, which DuckDB may not."""
    handler = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    except BrokenPipeError:
        raise
    except (duckdb.Error, OSError) as error:  # once a result streams, its errors come as OSError
        if failed := _FAILED_REQUEST.search(str(error)):  # the rest names the endpoint, and may quote keys
            raise UserError(
                f"The object store did not give a file ({failed[1]}). Run the query again."
            ) from None
        raise UserError(str(error)) from None
    finally:
        signal.signal(signal.SIGINT, handler)


def is_number(kind: DuckDBPyType) -> bool:
    return kind.id.endswith(("int", "integer")) or kind.id in ("float", "double", "decimal")


def text_rows(result: duckdb.DuckDBPyRelation) -> Iterator[list[str]]:
    # Ten digits hide the noise of floating-point sums; --json gives them all.
    casts = [
        "coalesce(printf('%.10g', {0}), 'NULL')" if kind.id == "double" else "coalesce({0}::VARCHAR, 'NULL')"
        for kind in result.types
    ]
    return map(list, _fetch(result, casts))


def json_rows(result: duckdb.DuckDBPyRelation) -> Iterator[dict[str, Any]]:
    """NaN and infinite numbers, which JSON lacks, become null."""
    names, kinds = _distinct(result.columns), result.types
    decode = json.JSONDecoder(parse_float=Decimal, parse_constant=lambda _: None).decode
    for row in _fetch(result, ["coalesce(to_json({0})::VARCHAR, 'null')"] * len(names)):
        yield {name: _rfc3339(decode(text), kind) for name, text, kind in zip(names, row, kinds, strict=True)}


def _fetch(result: duckdb.DuckDBPyRelation, casts: list[str]) -> Iterator[tuple[str, ...]]:
    texts = result.project(", ".join(cast.format(f"#{n}") for n, cast in enumerate(casts, 1)))
    # Of a relation's readers only this one streams: `iter_rows` first gathers the whole result.
    for batch in texts.to_arrow_reader(_BATCH_ROWS):
        yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)


def _distinct(columns: list[str]) -> list[str]:
    """A join may repeat a name, and an object would then lose one of the values."""
    names: list[str] = []
    for column in columns:
        name, number = column, 0
        while name in names or (number and name in columns):
            number += 1
            name = f"{column}_{number}"
        names.append(name)
    return names


def _rfc3339(value: Any, kind: Any) -> Any:
    """The value with DuckDB's "2026-03-01 14:00:00+00" respelt, at any depth."""
    if isinstance(value, str) and kind.id.startswith("timestamp"):
        respelt = value.replace(" ", "T", 1)
        return respelt.removesuffix("+00") + "Z" if respelt.endswith("+00") else respelt
    if isinstance(value, list) and kind.id in ("list", "array"):
        return [_rfc3339(item, kind.children[0][1]) for item in value]
    if isinstance(value, dict) and kind.id == "struct":
        fields = dict(kind.children)
        return {
            name: _rfc3339(item, fields[name]) if name in fields else item for name, item in value.items()
        }
    if isinstance(value, dict) and kind.id == "map":
        return {name: _rfc3339(item, kind.children[1][1]) for name, item in value.items()}
    return value
