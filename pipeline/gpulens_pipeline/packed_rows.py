"""Frames as bytes, inside a summary or a page of saved state."""

import io

import polars as pl

from gpulens_core.tables import conform
from gpulens_core.wire import MalformedMessage


def encode_rows(rows: pl.DataFrame) -> bytes:
    if not rows.height:
        return b""
    data = io.BytesIO()
    rows.write_parquet(data, statistics=False)
    return data.getvalue()


def decode_rows(data: bytes, schema: pl.Schema, limit: int) -> pl.DataFrame:
    if not data:
        return schema.to_frame()
    try:
        # Parquet can hold any number of like rows in a few bytes.
        rows = pl.read_parquet(data, n_rows=limit + 1, parallel="none")
        if rows.height > limit:
            raise MalformedMessage(f"the number of rows is over the limit of {limit}")
        return rows if rows.schema == schema else conform(rows, schema)
    except pl.exceptions.PolarsError as error:
        raise MalformedMessage(str(error)) from error
