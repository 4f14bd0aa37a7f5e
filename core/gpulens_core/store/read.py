"""Exact reads of the store's tables."""

import polars as pl

from gpulens_core.store.layout import Store
from gpulens_core.tables import REVISED_TABLES, SCHEMAS


def scan(store: Store, table: str) -> pl.LazyFrame:
    """The rows committed by now, in this release's columns. A revised table shows its latest revisions."""
    files = store.files(table)
    if not files:
        return pl.LazyFrame(schema=SCHEMAS[table])
    rows = pl.scan_parquet(
        files,
        schema=SCHEMAS[table],
        missing_columns="insert",
        extra_columns="ignore",
        glob=False,
        hive_partitioning=False,
    )
    if table in REVISED_TABLES:
        return rows.sort("revision").unique("id", keep="last", maintain_order=True)
    return rows
