"""gpulens's own Parquet: a file of samples or events, a folder of them, or a whole store."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq
from pyarrow import ArrowException

from gpulens_core.errors import UserError
from gpulens_core.metrics import METRICS
from gpulens_core.store.layout import Store
from gpulens_core.tables import SCHEMAS
from gpulens_producers.logs.source import Source

_TABLES = (*METRICS, "events")
_BATCH_ROWS = 131_072
_DERIVED = ("late", "invalid")  # these are worked out afresh


def is_parquet(path: Path) -> bool:
    if path.is_dir():
        return True
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def parquet_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    try:
        store = Store.open(str(path))
    except UserError:
        if files := sorted(path.rglob("*.parquet")):
            return files
        raise UserError(f"{path} is a folder with no store or Parquet in it. Name the log files.") from None
    return [Path(file) for table in _TABLES for file in store.files(table)]


def read_parquet(source: Source) -> Iterator[tuple[str, pl.DataFrame]]:
    position = 0
    for path in parquet_files(source.path):
        name = str(path) if source.path.is_dir() else source.name
        try:
            yield from _read_file(source, path, name)
        except (ArrowException, OSError, pl.exceptions.PolarsError) as error:
            raise UserError(f"{name} is damaged, or is not gpulens's Parquet: {error}") from None
        position += path.stat().st_size
        source.on_read(position)


def _read_file(source: Source, path: Path, name: str) -> Iterator[tuple[str, pl.DataFrame]]:
    with pq.ParquetFile(path) as file:
        columns = set(file.schema_arrow.names)
        table = max(_TABLES, key=lambda table: len(columns & _telling_columns(table)))
        if "ts" not in columns or "sampled_s" in columns or not columns & _telling_columns(table):
            raise UserError(f"{name} is not a table of {', '.join(_TABLES)}. Give the store's folder.")
        schema = {column: SCHEMAS[table][column] for column in SCHEMAS[table] if column in columns}
        source.notes.ignored |= columns - schema.keys()
        wanted = [column for column in schema if column not in _DERIVED]
        for batch in file.iter_batches(_BATCH_ROWS, columns=wanted):
            frame = pl.DataFrame(batch).cast({column: schema[column] for column in wanted}).drop_nulls("ts")
            node = pl.col("node").fill_null(source.node) if "node" in columns else pl.lit(source.node)
            if table == "events":
                source.notes.nodes_with_kernel_log |= set(frame.select(node).to_series().unique())
            yield table, frame.with_columns(node=node)


def _telling_columns(table: str) -> set[str]:
    return {metric.name for metric in METRICS[table]} if table in METRICS else {"kind", "code"}
