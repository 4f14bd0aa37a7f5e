"""DuckDB over a store: a view of each table."""

import glob
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import PurePath

import duckdb
import polars as pl

from gpulens_core.errors import UserError
from gpulens_core.store import disk
from gpulens_core.store.damage import whole
from gpulens_core.store.layout import Store
from gpulens_core.store.s3 import S3Path
from gpulens_core.tables import REVISED_TABLES, SCHEMAS, TIME

IS_LATEST = "row_number() OVER (PARTITION BY id ORDER BY revision DESC) = 1"
_FAILED_REQUEST = re.compile(r"AWS Error ([A-Z_]+)")
_SQL_TYPES: dict[object, str] = {
    pl.Boolean(): "BOOLEAN",
    pl.Float64(): "DOUBLE",
    pl.Int32(): "INTEGER",
    pl.Int64(): "BIGINT",
    pl.String(): "VARCHAR",
    TIME: "TIMESTAMPTZ",
}


def database(**config: str | bool | int) -> duckdb.DuckDBPyConnection:
    """An empty one, in memory and in UTC."""
    connection = duckdb.connect(
        config={"autoinstall_known_extensions": False, "python_enable_replacements": False, **config}
    )
    connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    return connection


def connect(store: Store, query: str = "") -> duckdb.DuckDBPyConnection:
    """Damaged files are left out of the tables that the query names. A look at all would slow it."""
    connection = database()
    for table, listed in zip(SCHEMAS, disk.for_each(store.root, store.files, list(SCHEMAS)), strict=True):
        files = whole(listed) if table in query.lower() else listed
        if files and isinstance(store.root, S3Path):
            # DuckDB's own S3 client is an extension that it would have to download.
            from gpulens_core.store.datasets import dataset

            add_arrow_view(connection, table, dataset(files, table))
        else:
            connection.execute(f"CREATE VIEW {table} AS {_rows(files, table) if files else no_rows(table)}")
    return connection


def add_arrow_view(connection: duckdb.DuckDBPyConnection, table: str, dataset: object) -> None:
    """DuckDB is given rows, and neither paths, credentials nor an endpoint."""
    rows = connection.from_arrow(dataset)
    if table in REVISED_TABLES:
        rows = rows.select(f"*, {IS_LATEST} AS is_latest").filter("is_latest").select("* EXCLUDE is_latest")
    rows.create_view(table)


def no_rows(table: str) -> str:
    nulls = ", ".join(f'NULL::{_sql_type(dtype)} AS "{name}"' for name, dtype in SCHEMAS[table].items())
    return f"SELECT {nulls} WHERE false"


def _rows(paths: Sequence[PurePath], table: str) -> str:
    files = ", ".join(literal(glob.escape(str(file))) for file in paths)
    # With the schema given, no file is opened until its table is read. `union_by_name` would open them all.
    schema = ", ".join(
        f"'{name}': {{name: '{name}', type: '{_sql_type(dtype)}', default_value: NULL}}"
        for name, dtype in SCHEMAS[table].items()
    )
    rows = f"FROM read_parquet([{files}], schema = MAP {{{schema}}}, hive_partitioning = false)"
    return f"{rows} QUALIFY {IS_LATEST}" if table in REVISED_TABLES else rows


def _sql_type(dtype: object) -> str:
    return f"{_sql_type(dtype.inner)}[]" if isinstance(dtype, pl.List) else _SQL_TYPES[dtype]


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def without_ending(text: str) -> str:
    """A relation cannot be built on a statement whose last semicolon has a comment after it."""
    try:
        data = text.encode()
    except UnicodeEncodeError:
        raise UserError("The query is not UTF-8. Convert it, or check the terminal's encoding.") from None
    starts = [start for start, kind in duckdb.tokenize(text) if kind != duckdb.token_type.comment]
    while starts and data[starts[-1]] == ord(";"):
        data = data[: starts.pop()]
    return data.decode()


def distinct(columns: list[str]) -> list[str]:
    """A join may repeat a name, and an object would then lose one of the values."""
    names: list[str] = []
    for column in columns:
        name, number = column, 0
        while name in names or (number and name in columns):
            number += 1
            name = f"{column}_{number}"
        names.append(name)
    return names


@contextmanager
def as_user_errors() -> Iterator[None]:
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
