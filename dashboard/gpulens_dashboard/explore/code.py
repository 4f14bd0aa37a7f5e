"""Python that gives the same rows with no gpulens installed. Each program leaves them in `rows`."""

import glob
from collections.abc import Iterable, Mapping
from pathlib import PurePath

import polars as pl

from gpulens_core.store.s3 import S3Path
from gpulens_core.store.sql import IS_LATEST, literal, no_rows
from gpulens_core.tables import REVISED_TABLES, SCHEMAS, TIME
from gpulens_dashboard.explore.pick import Pick, quoted

_LINE_CHARS = 100
_ARROW_ON_S3 = """\
import os

import duckdb
import pyarrow as pa
import pyarrow.dataset as ds
from pyarrow.fs import S3FileSystem

region, endpoint = os.environ.get("AWS_REGION", "us-east-1"), os.environ.get("AWS_ENDPOINT_URL")
s3 = S3FileSystem(region=region, endpoint_override=endpoint)


def files(folder):
    found = ds.dataset(folder, filesystem=s3)
    schema = pa.unify_schemas([file.physical_schema for file in found.get_fragments()])
    return ds.dataset(found.files, schema, filesystem=s3)

"""


def duckdb_code(root: PurePath, sql: str, tables: Mapping[str, bool]) -> str:
    """`tables` are those that the SQL reads, and whether each has files."""
    lines = [_ARROW_ON_S3 if isinstance(root, S3Path) else "import duckdb\n", "db = duckdb.connect()"]
    lines.append("db.sql(\"SET TimeZone = 'UTC'\")")
    for table, has_files in tables.items():
        latest = f"\nQUALIFY {IS_LATEST}" if table in REVISED_TABLES else ""
        if not has_files:
            view = no_rows(table)
        elif isinstance(root, S3Path):
            lines.append(f'db.register("{table}_files", files("{root.relative_to("s3:")}/{table}"))')
            view = f"FROM {table}_files{latest}"
        else:
            options = "union_by_name = true, hive_partitioning = false"
            view = f"FROM read_parquet({literal(_pattern(root, table))},\n    {options}){latest}"
        lines.append(f"db.sql({_block(f'CREATE VIEW {table} AS {view}')})")
    return "\n".join([*lines, f"rows = db.sql({_block(sql)})  # rows.pl() is a Polars frame"])


def polars_code(root: PurePath, pick: Pick, *, has_files: bool) -> str:
    conditions = pick.conditions()
    is_revised = pick.table in REVISED_TABLES
    needed = {*pick.columns, *pick.order, *(name for each in conditions for name in each.columns)}
    needed |= {"id", "revision"} if is_revised else set()
    types = (f'"{name}": {_type(kind)}' for name, kind in SCHEMAS[pick.table].items() if name in needed)
    scan = [
        "pl.scan_parquet(",
        f"    {quoted(_pattern(root, pick.table))},",
        '    schema=schema, missing_columns="insert", extra_columns="ignore", hive_partitioning=False,',
        ")",
    ]
    steps = [
        *(scan if has_files else ["pl.LazyFrame(schema=schema)  # the table has no files yet"]),
        *(['.sort("revision").unique("id", keep="last")'] if is_revised else []),
        *(f".filter({condition.polars})" for condition in conditions),
        f".sort({', '.join(map(quoted, pick.order))}, nulls_last=True)",
        ".select(",
        *_wrapped(map(quoted, pick.columns)),
        ")",
        ".collect()",
    ]
    since, until = (f'datetime.fromisoformat("{moment.isoformat()}")' for moment in pick.span)
    lines = ["from datetime import datetime", "", "import polars as pl", "", f"since = {since}"]
    lines += [f"until = {until}", "schema = {", *_wrapped(types), "}"]
    return "\n".join([*lines, "rows = (", *(f"    {step}" for step in steps), ")"])


def _pattern(root: PurePath, table: str) -> str:
    return f"{glob.escape(str(root))}/{table}/*/*.parquet"


def _block(text: str) -> str:
    """As Python source, on lines of its own if it needs no escapes."""
    is_plain = text.replace("\n", "").isprintable() and "\\" not in text and '"""' not in text
    return f'"""\n{text}\n"""' if is_plain else quoted(text)


def _type(kind: object) -> str:
    if isinstance(kind, pl.List):
        return f"pl.List({_type(kind.inner)})"
    return 'pl.Datetime("us", "UTC")' if kind == TIME else f"pl.{kind}"


def _wrapped(items: Iterable[str]) -> list[str]:
    lines = ["   "]
    for item in items:
        if len(lines[-1]) + len(item) > _LINE_CHARS:
            lines.append("   ")
        lines[-1] += f" {item},"
    return lines
