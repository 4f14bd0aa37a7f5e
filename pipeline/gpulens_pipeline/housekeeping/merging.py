"""Writing the rows of several files as one, in their order and in bounded memory."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePath

import msgspec
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from gpulens_core.store import disk
from gpulens_core.store.commit_rows import COMMIT, batches
from gpulens_core.store.footers import COMMITS_KEY, Damaged, parquet
from gpulens_core.store.names import is_merged

_ROW_GROUP_BYTES = 32 * 2**20  # in memory
_LOOSE_BATCHES = 64  # each costs far more than its few rows until it is joined to the others
_ZSTD_LEVEL, _QUICK_ZSTD_LEVEL = 6, 1
_LARGE_COMMIT_BYTES = 2**20


def write_merged(files: Sequence[PurePath], target: PurePath, without_ids: pl.Series | None = None) -> int:
    """Returns the number of rows. Every column of every file is kept, known to this release or not."""
    schema = _schema_of(files)
    rows: Iterable[pa.Table] = (batch for file in files for batch in batches(file))
    if without_ids is not None:
        unwanted = without_ids.to_arrow().cast(schema.field("id").type)
        rows = (batch.filter(pc.invert(pc.is_in(batch["id"], unwanted))) for batch in rows)
    counts: list[tuple[int, int]] = []
    with disk.writing(target) as file, _writer(file, schema, _zstd_level(files)) as writer:
        for group in gathered(rows, _ROW_GROUP_BYTES):
            counts += pl.Series(group[COMMIT]).rle().struct.unnest().select("value", "len").rows()
            writer.write_table(_concat([schema.empty_table(), group.drop(COMMIT)]))
        writer.add_key_value_metadata({COMMITS_KEY: msgspec.json.encode(counts)})
    return sum(count for _, count in counts)


def gathered(tables: Iterable[pa.Table], most_bytes: int) -> Iterator[pa.Table]:
    """The same rows in tables of about that size, and none that is empty."""
    joined: list[pa.Table] = []
    loose: list[pa.Table] = []
    size = 0
    for table in filter(len, tables):
        loose.append(table)
        size += table.get_total_buffer_size()
        if size >= most_bytes:
            yield _concat(joined + loose)
            joined, loose, size = [], [], 0
        elif len(loose) == _LOOSE_BATCHES:
            joined, loose = [*joined, _concat(loose).combine_chunks()], []
            size = sum(each.get_total_buffer_size() for each in joined)
    if joined or loose:
        yield _concat(joined + loose)


def _concat(tables: list[pa.Table]) -> pa.Table:
    return pa.concat_tables(tables, promote_options="default")


def _schema_of(files: Sequence[PurePath]) -> pa.Schema:
    """Columns are only ever added, so the widest file has the order of the newest release."""
    schemas: list[pa.Schema] = []
    for file in files:
        with parquet(file) as opened:
            schema = opened.schema_arrow.remove_metadata()
        if schema not in schemas:
            schemas.append(schema)
            try:
                pa.unify_schemas(schemas)
            except pa.ArrowException as error:  # no release changes a column's type
                raise Damaged(file) from error
    return pa.unify_schemas(sorted(schemas, key=len, reverse=True))


def _zstd_level(files: Sequence[PurePath]) -> int:
    """Large commits come from a busy worker, whose CPU is worth more than the last few percent of space."""
    new_bytes = sum(disk.stat(file).st_size for file in files if not is_merged(file))
    return _QUICK_ZSTD_LEVEL if new_bytes >= len(files) * _LARGE_COMMIT_BYTES else _ZSTD_LEVEL


def _writer(file: object, schema: pa.Schema, zstd_level: int) -> pq.ParquetWriter:
    return pq.ParquetWriter(
        file,
        schema,
        compression="zstd",
        compression_level=zstd_level,
        use_dictionary=[name for name in schema.names if name != "ts"],
        column_encoding={"ts": "DELTA_BINARY_PACKED"} if "ts" in schema.names else None,
        write_page_checksum=True,
    )
