"""Each node's own time: watermarks, lateness and clock jumps.

The engine's time is in milliseconds and never runs backwards. When a node's clock jumps back, the node
moves on to a new epoch, centuries later. To all later steps that is a long gap, which starts it afresh.
"""

import polars as pl

from gpulens_core.records import EPOCH_MS
from gpulens_core.settings.pipeline import PipelineSettings
from gpulens_core.tables import TIME
from gpulens_pipeline.batch import NODE, Mark

CLOCKS_SCHEMA = pl.Schema(
    {"cluster": pl.String, "node": pl.String, "clock_ms": pl.Int64, "epoch": pl.Int64, "watermark": pl.Int64}
)


def wall_time(engine_ms: pl.Expr) -> pl.Expr:
    return (engine_ms % EPOCH_MS * 1000).cast(TIME)


def window_of(clock_ms: pl.Expr, settings: PipelineSettings) -> pl.Expr:
    return pl.col("epoch") * EPOCH_MS + clock_ms - clock_ms % (settings.window_s * 1000)


def closing_time(window: pl.Expr, settings: PipelineSettings) -> pl.Expr:
    return window + round((settings.window_s + settings.lateness_s) * 1000)


def closed_until(clock_ms: int, settings: PipelineSettings, live: bool) -> int:
    """The end of the last window that a node with this clock has closed. One that stopped has closed all."""
    window_ms = settings.window_s * 1000
    reach_ms = clock_ms - round(settings.lateness_s * 1000) if live else clock_ms + window_ms
    return reach_ms - reach_ms % window_ms


def advance(saved: pl.DataFrame, clock: pl.DataFrame, settings: PipelineSettings) -> pl.DataFrame:
    """The saved clocks, then the arrivals, each with its epoch and the watermark before and after it."""
    now, mark = pl.col("clock_ms"), pl.col("mark")
    afresh = (now.diff().over(NODE) < -settings.clock_jump_s * 1000).fill_null(False) | (mark == Mark.FORGET)
    reach = (
        pl.when(mark == Mark.FLUSH)
        .then(closing_time(window_of(now, settings), settings))
        .otherwise(pl.col("epoch") * EPOCH_MS + now)
    )
    return (
        pl.concat([saved, clock], how="diagonal")
        .with_columns(afresh=afresh.cast(pl.Int64))
        .with_columns(epoch=pl.coalesce("epoch", "afresh").cum_sum().over(NODE))
        .with_columns(watermark=pl.coalesce("watermark", reach).cum_max().over(NODE))
        .with_columns(watermark_before=pl.col("watermark").shift().over(NODE))
    )


def latest_clocks(arrivals: pl.DataFrame) -> pl.DataFrame:
    return arrivals.unique(NODE, keep="last", maintain_order=True)


def place(rows: pl.DataFrame, arrivals: pl.DataFrame, settings: PipelineSettings) -> pl.DataFrame:
    """Give each row its `window`, the `watermark` that it arrived at, and whether it is `late`."""
    times = arrivals.select("seq", "clock_ms", "epoch", "watermark", "watermark_before")
    missed = closing_time(pl.col("window"), settings) <= pl.col("watermark_before")
    # A row from far ahead of its own message would wait for its window for ever.
    ahead = pl.col("ms") > pl.col("clock_ms") + settings.clock_jump_s * 1000
    return (
        rows.join(times, on="seq", how="left", maintain_order="left")
        .with_columns(ms=pl.col("ts").dt.epoch("ms"))
        .with_columns(window=window_of(pl.col("ms"), settings))
        .with_columns(late=missed.fill_null(False) | ahead)
        .drop("seq", "clock_ms", "epoch", "watermark_before")
    )


def with_watermark(rows: pl.DataFrame, clocks: pl.DataFrame) -> pl.DataFrame:
    """The rows with their node's present watermark."""
    return rows.drop("watermark", strict=False).join(
        clocks.select(*NODE, "watermark"), on=NODE, how="left", maintain_order="left"
    )
