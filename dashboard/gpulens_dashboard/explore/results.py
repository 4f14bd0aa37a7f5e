"""How much of a result is shown, and how much can be downloaded."""

import io

import polars as pl

PREVIEW_ROWS = 100
MAX_VALUES = 5_000_000  # rows times columns: a download is held in memory
_PREVIEW_CHARS = 200


def preview(rows: pl.DataFrame) -> pl.DataFrame:
    return pl.DataFrame([_shortened(column) for column in rows.head(PREVIEW_ROWS)])


def _shortened(column: pl.Series) -> pl.Series:
    if isinstance(column.dtype, pl.List):
        column = column.list.head(_PREVIEW_CHARS).cast(pl.List(pl.String)).list.join(", ")
    if column.dtype != pl.String:
        return column
    # A new column, since a slice would keep all of a long text alive.
    short = (text and text[:_PREVIEW_CHARS] + "…" * (len(text) > _PREVIEW_CHARS) for text in column)
    return pl.Series(column.name, list(short), pl.String)


def parquet(rows: pl.DataFrame) -> bytes:
    file = io.BytesIO()
    rows.write_parquet(file)
    return file.getvalue()
