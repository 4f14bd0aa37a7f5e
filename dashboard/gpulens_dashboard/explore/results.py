"""How much of a result is shown, and how much can be downloaded."""

import io

import polars as pl

from gpulens_dashboard.spreadsheet import safe_csv

PREVIEW_ROWS = 200  # enough for `DESCRIBE features`
MAX_VALUES = 5_000_000  # rows times columns: a download is held in memory
_PREVIEW_CHARS = 200
_PREVIEW_VALUES = 30_000


def preview(rows: pl.DataFrame) -> pl.DataFrame:
    return pl.DataFrame(
        [_shortened(column) for column in rows.head(min(PREVIEW_ROWS, _PREVIEW_VALUES // rows.width))]
    )


def _shortened(column: pl.Series) -> pl.Series:
    if isinstance(column.dtype, pl.List):
        column = column.list.head(_PREVIEW_CHARS).cast(pl.List(pl.String))
        column = column.list.eval(pl.element().fill_null("NULL")).list.join(", ")
    if column.dtype == pl.Datetime and column.dtype.time_zone is None:  # type: ignore[attr-defined]
        return column.dt.to_string("%F %T")  # not to be moved into the reader's zone
    if column.dtype != pl.String:
        return column
    # A new column, since a slice would keep all of a long text alive.
    short = (text and text[:_PREVIEW_CHARS] + "…" * (len(text) > _PREVIEW_CHARS) for text in column)
    return pl.Series(column.name, list(short), pl.String)


def as_file(rows: pl.DataFrame, ending: str) -> bytes:
    if ending == "csv":
        return safe_csv(rows)
    file = io.BytesIO()
    rows.write_parquet(file)
    return file.getvalue()
