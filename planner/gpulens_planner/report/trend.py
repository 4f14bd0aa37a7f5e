"""The accounts over time. The steps add up to the report's totals."""

from datetime import tzinfo

import polars as pl

from gpulens_planner.report.period import HOUR_S, Period, seconds_between
from gpulens_planner.report.totals import J_PER_KWH, PARTS, Accounts

_MOST_STEPS = 62
_STEP_MINUTES = {"1m": 1, "5m": 5, "15m": 15, "1h": 60, "3h": 180, "1d": 1440, "1w": 10_080, "1mo": 44_640}
_NOT_LOST = ("used", "idle", "unmeasured")
_SHARE = pl.col("share")


def steps_of(period: Period, zone: tzinfo) -> pl.DataFrame:
    """`since` and `until` of each, on the zone's round hours or midnights, but for the first and the last."""
    minutes = (period.until - period.since).total_seconds() / 60
    every = next((name for name, size in _STEP_MINUTES.items() if minutes / size <= _MOST_STEPS), "1y")
    # A local midnight may be skipped or come twice, so the edges are picked among UTC's quarter hours.
    grain = every if every in ("1m", "5m") else "15m"
    ticks = pl.datetime_range(pl.lit(period.since).dt.truncate(grain), period.until, grain, eager=True)
    wall = ticks.dt.convert_time_zone(str(zone)).dt.replace_time_zone(None).dt.truncate(every)
    inner = ticks.filter((wall != wall.shift()) & (ticks > period.since) & (ticks < period.until))
    edges = pl.concat([pl.Series(list(period)), inner]).sort()
    return pl.DataFrame({"since": edges[:-1], "until": edges[1:]})


def trend(accounts: Accounts, steps: pl.DataFrame) -> pl.DataFrame:
    """A loss is spread evenly over its finding's time, and all else of a run over the run's."""
    lost = _spread(accounts.lost, steps).group_by("id", "since").agg(lost=(pl.col("lost_s") * _SHARE).sum())
    runs = accounts.entries.select("id", "start", "stop", "energy_j", *(f"{part}_s" for part in PARTS))
    allocated, lost_s = pl.col("allocated_s"), pl.col("lost_s")
    rest = pl.when(allocated > lost_s).then((allocated * _SHARE - pl.col("lost")) / (allocated - lost_s))
    energy = pl.col("energy_j") * _SHARE
    sums = (
        _spread(runs, steps)
        .join(lost, on=["id", "since"], how="left")
        .with_columns(pl.col("lost").fill_null(0))
        .group_by("since")
        .agg(
            allocated_gpu_h=(allocated * _SHARE).sum() / HOUR_S,
            lost_gpu_h=pl.sum("lost") / HOUR_S,
            **{f"{part}_gpu_h": (pl.col(f"{part}_s") * rest).sum() / HOUR_S for part in _NOT_LOST},
            energy_kwh=pl.when(energy.count() > 0).then(energy.sum() / J_PER_KWH),
        )
    )
    hours = pl.col(f"{part}_gpu_h" for part in PARTS)
    rows = steps.join(sums.collect(), on="since", how="left", maintain_order="left")
    return rows.select("since", "until", hours.fill_null(0), "energy_kwh")


def _spread(rows: pl.DataFrame, steps: pl.DataFrame) -> pl.LazyFrame:
    """Each row once for each step that it reaches into, with the `share` of its time that is there."""
    start, stop = pl.col("start"), pl.col("stop")
    first = pl.lit(steps["until"]).search_sorted(start, "right")
    after_last = pl.lit(steps["since"]).search_sorted(stop, "left")
    seconds = seconds_between(pl.max_horizontal(start, "since"), pl.min_horizontal(stop, "until"))
    return (
        rows.lazy()
        .with_row_index("row")
        .with_columns(step=pl.int_ranges(first, after_last, dtype=pl.UInt32))
        .explode("step")
        .join(steps.lazy().with_row_index("step"), on="step")
        .with_columns(share=seconds / seconds.sum().over("row"))
    )
