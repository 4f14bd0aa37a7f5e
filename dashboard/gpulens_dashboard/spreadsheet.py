"""CSV in which no name can act as a formula."""

import polars as pl

from gpulens_core.text import inert


def safe_csv(rows: pl.DataFrame) -> bytes:
    """Times are RFC 3339. The byte order mark tells Excel that this is UTF-8."""
    columns = [_flat(column) for column in rows]
    head = pl.DataFrame([[inert(name) for name in rows.columns]], orient="row")
    body = pl.DataFrame(columns).write_csv(include_header=False, datetime_format="%Y-%m-%dT%H:%M:%S%.f%:z")
    return (head.write_csv(include_header=False) + body).encode("utf-8-sig")


def _flat(column: pl.Series) -> pl.Series:
    if isinstance(column.dtype, pl.Datetime):
        return column.dt.convert_time_zone("UTC")
    if column.dtype == pl.Duration:
        return column.dt.total_seconds(fractional=True)
    if column.dtype.is_numeric() or column.dtype.is_temporal() or column.dtype in (pl.Boolean, pl.Null):
        return column
    if column.dtype != pl.String:
        column = pl.Series(column.name, map(_words, column.to_list()), pl.String)
    names = column.drop_nulls().unique().to_list()
    return column.replace({name: safe for name in names if (safe := inert(name)) != name})


def _words(value: object) -> str | None:
    if isinstance(value, list):
        return ", ".join(map(str, value))
    return None if value is None else str(value)
