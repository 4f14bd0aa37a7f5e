"""Writing the rows of several files as one, in bounded memory."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePath

import msgspec
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from gpulens_core.store import disk
from gpulens_core.store.commit_rows import COMMIT, batches
from gpulens_core.store.footers import COMMITS_KEY, Damaged, parquet
from gpulens_core.store.names import is_merged
from gpulens_core.store.revisions import REVISION, SUPERSEDED_KEY

_ROW_GROUP_BYTES = 32 * 2**20  # in memory
_LOOSE_BATCHES = 64  # each costs far more than its few rows until it is joined to the others
_ZSTD_LEVEL, _QUICK_ZSTD_LEVEL = 6, 1
_LARGE_COMMIT_BYTES = 2**20


def write_merged(files: Sequence[PurePath], target: PurePath) -> int:
    """Returns the number of rows. Every column of every file is kept, known to this release or not."""
    return _write(files, _schema_of(files), target, superseded=(), standing=_rows(files))


def write_revisions(files: Sequence[PurePath], target: PurePath, without_ids: pl.Series | None = None) -> int:
    """Likewise for a revised table. Most rows are superseded, and go first, where readers pass over them."""
    schema = _schema_of(files)  # first, as it tells which file is damaged if their types differ
    newest = _newest(files)
    if without_ids is not None:
        newest = newest.filter(~pl.col("id").is_in(without_ids.implode()).fill_null(False))

    def rows(wanted: pl.Expr) -> Iterator[pa.Table]:
        for group in gathered(_rows(files), _ROW_GROUP_BYTES):
            known = _keys(group).join(newest, "id", "left", nulls_equal=True, maintain_order="left")
            yield group.filter(known.select(wanted).to_series().to_arrow())

    superseded, standing = rows(pl.col("newest") > REVISION), rows(pl.col("newest") == REVISION)
    return _write(files, schema, target, superseded, standing)


def _newest(files: Sequence[PurePath]) -> pl.DataFrame:
    """Each id's `newest` revision."""
    found = pl.DataFrame(schema={"id": pl.String, "newest": pl.Int64})
    for group in gathered(_rows(files, ("id", "revision")), _ROW_GROUP_BYTES):
        found = pl.concat([found, _keys(group).select("id", newest=REVISION)]).group_by("id").max()
    return found


def _keys(rows: pa.Table) -> pl.DataFrame:
    return pl.DataFrame(rows.select(["id", "revision"]))


def _rows(files: Sequence[PurePath], columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
    return (batch for file in files for batch in batches(file, columns))


def _write(
    files: Sequence[PurePath],
    schema: pa.Schema,
    target: PurePath,
    superseded: Iterable[pa.Table],
    standing: Iterable[pa.Table],
) -> int:
    counts: list[tuple[int, int]] = []
    with disk.writing(target) as file, _writer(file, schema, _zstd_level(files)) as writer:

        def write(rows: Iterable[pa.Table]) -> int:
            """In row groups of their own. Returns how many rows the file now has."""
            for group in gathered(rows, _ROW_GROUP_BYTES):
                counts.extend(pl.Series(group[COMMIT]).rle().struct.unnest().select("value", "len").rows())
                writer.write_table(_concat([schema.empty_table(), group.drop(COMMIT)]))
            return sum(count for _, count in counts)

        if skipped := write(superseded):
            writer.add_key_value_metadata({SUPERSEDED_KEY: str(skipped)})
        total = write(standing)
        writer.add_key_value_metadata({COMMITS_KEY: msgspec.json.encode(counts)})
    return total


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
