"""What dcgm-exporter serves at /metrics: one scrape, or many appended."""

import re
from typing import cast

import polars as pl

from gpulens_producers.logs.cut import is_whole_value
from gpulens_producers.logs.dcgm import Readings
from gpulens_producers.logs.exposition import parse_labels
from gpulens_producers.logs.source import Source
from gpulens_producers.logs.times import UNREADABLE_TIME, epoch_times

# DCGM_FI_DEV_GPU_TEMP{gpu="0",UUID="GPU-c452...",Hostname="gpu-node-1"} 30 1739999999000
_SERIES = re.compile(r'[A-Za-z_:][\w:]*\s*\{\s*\w+\s*=\s*".*\}\s+\S')
_SHAPE = r"^[A-Za-z_:][\w:]*(?:\s*\{.*\}\s*|\s+)[^\s{}]+(?:\s+[\d.e+]+)?\s*$"


def is_scrape(texts: list[str]) -> bool:
    return any(_SERIES.match(text) for text in texts)


def read_scrape(source: Source, readings: Readings) -> int:
    notes, count = source.notes, 0
    for rows in source.lines():
        rows = rows.filter(~pl.col("text").str.starts_with("#"))
        rows = notes.without(rows, ~rows["text"].str.contains(_SHAPE), "not a metric with a value")
        rows = _parts(rows)
        rows = notes.without(rows, rows["value"].is_null(), "a value that is not a number")
        if rows.height and rows["cut"][-1] and rows["stamp"][-1] is None and not _ends_whole(rows):
            notes.cut_value(rows["line"][-1])
            rows = rows.with_columns(pl.when(~pl.col("cut")).then("value"))
        rows = rows.with_columns(pl.col("value").fill_nan(None))
        if 2 * rows["stamp"].count() > rows.height:
            rows = rows.with_columns(ts=epoch_times(rows["stamp"], cast(float, rows["stamp"].median())))
            rows = notes.without(rows, rows["ts"].is_null(), UNREADABLE_TIME)
        count += readings.add(source, rows, parse_labels)
    return count


def _ends_whole(rows: pl.DataFrame) -> bool:
    return is_whole_value(rows.filter(name=rows["name"][-1])["tail"])


def _parts(rows: pl.DataFrame) -> pl.DataFrame:
    """Split by position, which is many times faster than a pattern with groups on lines this long."""
    text = pl.col("text").str.strip_chars()
    tail = pl.col("tail").str.strip_chars().str.replace_all(r"\s+", " ").str.split_exact(" ", 1)
    return (
        rows.with_columns(text)
        .with_columns(name=text.str.extract(r"^[\w:]+", 0))
        .with_columns(rest=text.str.strip_prefix(pl.col("name")))
        .with_columns(tail=pl.col("rest").str.split("}").list.last())
        .with_columns(
            labels=pl.col("rest").str.strip_suffix(pl.col("tail")),
            value=tail.struct[0].cast(pl.Float64, strict=False),
            stamp=tail.struct[1].cast(pl.Float64, strict=False),
        )
    )
