"""A table's files as Polars frames, in this release's columns."""

from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import Any

import polars as pl

from gpulens_core.store import disk
from gpulens_core.store.s3 import S3Path, client_options
from gpulens_core.tables import SCHEMAS

TINY_BYTES = 2**18  # such a file costs more to open than to read
_TINY_FILES_AT_ONCE = 1000


def every_row(files: Sequence[PurePath], table: str) -> pl.LazyFrame:
    if not files:
        return pl.LazyFrame(schema=SCHEMAS[table])
    return pl.scan_parquet(
        [str(file) for file in files],
        schema=SCHEMAS[table],
        missing_columns="insert",
        extra_columns="ignore",
        glob=False,
        hive_partitioning=False,
        **_access(files[0]),
    )


def footer_keys(file: PurePath) -> dict[str, str]:
    """Polars reads them in a tenth of the time that PyArrow takes to open the file."""
    return pl.read_parquet_metadata(str(file), **_access(file))


def _access(file: PurePath) -> dict[str, Any]:
    """The keywords with which Polars can reach it."""
    options = {**client_options(), "max_retries": 3} if isinstance(file, S3Path) else None
    return {"storage_options": options, "credential_provider": None}


def sizes_of(files: Sequence[PurePath]) -> dict[PurePath, int]:
    stats = disk.for_each(files[0], disk.stat, files) if files else []
    return {file: stat.st_size for file, stat in zip(files, stats, strict=True)}


def scan_columns(files: Sequence[PurePath], table: str, columns: Sequence[str]) -> Iterator[pl.LazyFrame]:
    """Those columns, in pieces of bounded size. Tiny files are read at once and joined.

    Polars pays for each step of a query once a file, and a live store has a thousand for its newest hour.
    """
    sizes = sizes_of(files)
    yield every_row([file for file in files if sizes[file] >= TINY_BYTES], table).select(columns)
    tiny = [file for file in files if sizes[file] < TINY_BYTES]
    for first in range(0, len(tiny), _TINY_FILES_AT_ONCE):
        rows = every_row(tiny[first : first + _TINY_FILES_AT_ONCE], table).select(columns)
        yield rows.collect().rechunk().lazy()
