"""GPUs side by side: a job's ranks, or a node's cards."""

from datetime import timedelta
from math import ceil
from typing import Literal, NamedTuple

import polars as pl

from gpulens_dashboard.peers import GPU

MOST_ROWS = 32
_MOST_STEPS = 120
_SLOWEST_SAMPLING_S = 60


class Measure(NamedTuple):
    """`keep` is what a cell shows of its windows: where trouble is a peak or a dip, that and not the mean."""

    title: str
    unit: str
    keep: Literal["mean", "max", "min"]
    span: float  # a difference that matters: over a narrower scale, noise would look like trouble


MEASURES = {
    "utilization_pct": Measure("Utilization", "%", "mean", 100),
    "sm_active_pct": Measure("SM active", "%", "mean", 100),
    "power_w": Measure("Power", "W", "mean", 200),
    "temperature_max_c": Measure("Temperature", "°C", "max", 30),
    "loaded_clock_mhz": Measure("Clock under load", "MHz", "min", 300),
    "memory_used_pct": Measure("Memory", "%", "max", 100),
}
_INDEX = pl.format("GPU {}", pl.col("gpu").cast(pl.String).fill_null("?"))
_NAME = pl.when(pl.col("node").n_unique() > 1).then(pl.format("{}, {}", "node", _INDEX)).otherwise(_INDEX)


def ranks(rows: pl.DataFrame) -> pl.DataFrame:
    """A row per GPU, with its `name` and its measures."""
    peaks = [name for name, measure in MEASURES.items() if measure.keep == "max"]
    # MIG slices share their card's index, and so does a card with the one that it replaced.
    told_apart = pl.when(pl.len().over("node", "gpu") > 1).then(" " + pl.col("gpu_uuid").str.tail(6))
    return (
        rows.filter(pl.col("gpu").is_not_null() | pl.col("gpu_uuid").is_not_null())
        .group_by(GPU)
        .agg(pl.col(name).max() if name in peaks else pl.col(name).mean() for name in MEASURES)
        .with_columns(name=_NAME + told_apart.fill_null(""))
    )


def oddest_first(gpus: pl.DataFrame, column: str) -> pl.DataFrame:
    return gpus.sort(-_off_median(column), *GPU, nulls_last=True)


def most_telling(gpus: pl.DataFrame, columns: list[str]) -> str:
    """The measure in which some GPU stands out most. Ranks that wait for a slow one all look busy."""
    odd = gpus.select(_off_median(name).max() / MEASURES[name].span for name in columns).row(0, named=True)
    return max(columns, key=lambda name: odd[name] or 0)


def _off_median(column: str) -> pl.Expr:
    return (pl.col(column) - pl.col(column).median()).abs()


def cells(rows: pl.DataFrame, gpus: pl.DataFrame, column: str) -> pl.DataFrame:
    """The heat map of `ranks`' GPUs: name, ts, end, value, low and high, by row and then by time.

    Of more than MOST_ROWS, the oddest get a row each, and the rest share the last. No data, no cell.
    """
    gpus = oddest_first(gpus, column)
    single = gpus.sort(GPU) if gpus.height <= MOST_ROWS else gpus.head(MOST_ROWS - 1)
    rest = gpus.slice(single.height).with_columns(name=pl.lit(f"The other {gpus.height - single.height:,}"))
    named = pl.concat([single, rest]).select(*GPU, "name").with_row_index("row")
    known = rows.select("ts", *GPU, value=column).drop_nulls("value")
    step = _step(known["ts"])
    value = pl.col("value")
    return (
        known.join(named, on=GPU, nulls_equal=True)
        .group_by("name", pl.col("ts").dt.truncate(step))
        .agg(getattr(value, MEASURES[column].keep)(), pl.min("row"), low=value.min(), high=value.max())
        .sort(pl.col("row").min().over("name"), "ts")
        .select("name", "ts", "value", "low", "high", end=pl.col("ts") + step)
    )


def _step(times: pl.Series) -> timedelta:
    """Whole windows, and no fewer than lie between two samples, so that only a real gap is blank."""
    seconds = times.unique().sort().dt.epoch("s")
    spacings = seconds.diff().drop_nulls().sort()
    if spacings.is_empty():
        return timedelta(seconds=_SLOWEST_SAMPLING_S)
    window_s, usual_s = max(spacings[0], 1), spacings[spacings.len() * 3 // 4]
    least_s = max(usual_s, (seconds[-1] - seconds[0]) / _MOST_STEPS)
    return timedelta(seconds=window_s * ceil(least_s / window_s))
