"""GPUs side by side: a job's ranks, or a node's cards."""

from datetime import timedelta
from math import ceil, inf
from typing import Literal, NamedTuple

import polars as pl

from gpulens_core.findings import members
from gpulens_dashboard.peers import GPU, GPU_NAMES, focused, places_of, whereabouts

MARK = "▲"
MOST_ROWS = 32
_MOST_STEPS = 120
_SLOWEST_SAMPLING_S = 60
_LEAST_ODD = 0.05  # of a measure's span


class Measure(NamedTuple):
    """`keep` is what a cell shows of its windows: where trouble is a peak or a dip, that and not the mean."""

    title: str
    unit: str
    keep: Literal["mean", "max", "min"]
    span: float  # a difference that matters: over a narrower scale, noise would look like trouble
    harmless: tuple[float, float] = (0, 0)  # how far below and above the median a sound GPU may lie


MEASURES = {
    "utilization_pct": Measure("Utilization", "%", "mean", 100),
    "sm_active_pct": Measure("SM active", "%", "mean", 100),
    "power_w": Measure("Power", "W", "mean", 200, (20, 20)),
    "temperature_max_c": Measure("Temperature", "°C", "max", 30, (inf, 12)),
    "loaded_clock_mhz": Measure("Clock under load", "MHz", "min", 300, (60, inf)),
    "memory_used_pct": Measure("Memory", "%", "max", 100),
}
# What shows a finding in which no GPU stands out from the rest.
_SHOWN_BY = {
    "thermal_throttling": "loaded_clock_mhz",
    "clock_slowdown": "loaded_clock_mhz",
    "gpu_memory_pressure": "memory_used_pct",
}
_INDEX = pl.format("GPU {}", pl.col("gpu").cast(pl.String).fill_null("?"))
_NAME = pl.when(pl.col("node").n_unique() > 1).then(pl.format("{}, {}", "node", _INDEX)).otherwise(_INDEX)


def ranks(rows: pl.DataFrame, findings: pl.DataFrame) -> pl.DataFrame:
    """A row per GPU, with its `name` and its measures. `named` orders those that the findings single out."""
    peaks = [name for name, measure in MEASURES.items() if measure.keep == "max"]
    # MIG slices share their card's index, and so does a card with the one that it replaced.
    told_apart = pl.when(pl.len().over("node", "gpu") > 1).then(" " + pl.col("gpu_uuid").str.tail(6))
    gpus = (
        rows.filter(pl.col("gpu").is_not_null() | pl.col("gpu_uuid").is_not_null())
        .group_by(GPU)
        .agg(pl.col(name).max() if name in peaks else pl.col(name).mean() for name in MEASURES)
    )
    mark = pl.when(pl.col("named").is_not_null()).then(pl.lit(f" {MARK}"))
    name = pl.concat_str(_NAME, told_apart, mark, ignore_nulls=True)
    return gpus.with_columns(named=_singled_out(gpus, findings)).with_columns(name=name)


def _singled_out(gpus: pl.DataFrame, findings: pl.DataFrame) -> pl.Expr:
    """Lowest for the finding that names fewest, and then for the first. One that names all marks none."""
    known = {name for each in GPU_NAMES for name in gpus.select(each).to_series()}
    # A finding may have the UUID of a card whose rows have only its slices', or none.
    named = (
        known.intersection(members(finding, "gpu_uuid")) or known.intersection(places_of(finding))
        for finding in map(focused, whereabouts(findings))
    )
    fewest_first = sorted((names for names in named if len(names) < gpus.height), key=len)
    order = {name: n for n, names in reversed(list(enumerate(fewest_first))) for name in names}
    if not order:
        return pl.lit(None, pl.Int64)
    return pl.min_horizontal(name.replace_strict(order, default=None) for name in GPU_NAMES)


def oddest_first(gpus: pl.DataFrame, column: str) -> pl.DataFrame:
    """After those that findings name."""
    return gpus.sort("named", -_off_median(column), *GPU, nulls_last=True)


def most_telling(gpus: pl.DataFrame, columns: list[str], findings: pl.DataFrame) -> str:
    """The measure in which the GPUs that findings name stand out most, or with no finding, any GPU does.

    Failing that, the one that shows the first finding. Ranks that wait for a slow one all look busy.
    """
    judged = pl.col("named").is_not_null() | findings.is_empty()
    odd = gpus.select(_oddness(name).filter(judged).max().alias(name) for name in columns).row(0, named=True)
    oddest = max(columns, key=lambda name: odd[name] or 0)
    if (odd[oddest] or 0) >= _LEAST_ODD:
        return oddest
    shown_by = _SHOWN_BY.get(findings["kind"][0], "") if findings.height else ""
    return shown_by if shown_by in columns else columns[0]


def _oddness(column: str) -> pl.Expr:
    off, (below, above) = pl.col(column) - pl.col(column).median(), MEASURES[column].harmless
    return pl.max_horizontal(off - above, -off - below) / MEASURES[column].span


def _off_median(column: str) -> pl.Expr:
    """Negative on the side where no trouble lies: a cool GPU is not odd."""
    off, (below, above) = pl.col(column) - pl.col(column).median(), MEASURES[column].harmless
    return off if below == inf else -off if above == inf else off.abs()


def cells(rows: pl.DataFrame, gpus: pl.DataFrame, column: str, window_s: int | None = None) -> pl.DataFrame:
    """The heat map of `ranks`' GPUs: name, ts, end, value, low and high, by row and then by time.

    Of more than MOST_ROWS, the oddest get a row each, and the last has the median of the rest.
    No data, no cell. `window_s` is the time that one of the rows covers, if that is known.
    """
    gpus = oddest_first(gpus, column)
    single = gpus.sort(GPU) if gpus.height <= MOST_ROWS else gpus.head(MOST_ROWS - 1)
    rest = gpus.slice(single.height)
    rest = rest.with_columns(name=pl.lit(f"Median of {rest.height:,} more"))
    named = pl.concat([single, rest]).select(*GPU, "name").with_row_index("row")
    known = rows.select("ts", *GPU, value=column).drop_nulls("value")
    step = _step(known["ts"], window_s)
    value = pl.col("value")
    return (
        known.join(named.drop("name"), on=GPU, nulls_equal=True)
        .group_by("row", pl.col("ts").dt.truncate(step))
        .agg(getattr(value, MEASURES[column].keep)(), low=value.min(), high=value.max())
        .join(named.select("row", "name"), on="row")
        .group_by("name", "ts")
        .agg(value.median(), pl.min("row", "low"), pl.max("high"))
        .sort(pl.col("row").min().over("name"), "ts")
        .select("name", "ts", "value", "low", "high", end=pl.col("ts") + step)
    )


def _step(times: pl.Series, window_s: int | None) -> timedelta:
    """Whole windows, and no fewer than lie between two samples, so that only a real gap is blank."""
    seconds = times.unique().sort().dt.epoch("s")
    spacings = seconds.diff().drop_nulls().sort()
    if spacings.is_empty():
        return timedelta(seconds=window_s or _SLOWEST_SAMPLING_S)
    usual_s = window_s or spacings[spacings.len() * 3 // 4]
    window_s = window_s or max(spacings[0], 1)
    least_s = max(usual_s, (seconds[-1] - seconds[0]) / _MOST_STEPS)
    return timedelta(seconds=window_s * ceil(least_s / window_s))
