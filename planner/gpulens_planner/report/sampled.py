"""What was measured of some runs within a period, and when. Their own totals tell neither."""

from collections.abc import Iterable
from datetime import timedelta

import polars as pl

from gpulens_core.tables import TIME
from gpulens_planner.report.period import HOUR_S, Period, after

RUN = ("cluster", "run_id")
_LONGER_THAN_A_WINDOW = timedelta(hours=1)
_ROUNDING = 1e-6
COLUMNS = ("ts", *RUN, "sampled_s", "sampled_pct", "wait_pct", "energy_used_j", "mig_enabled")  # of features
HOUR_COLUMNS = (
    *("ts", *RUN, "sampled_s", "energy_used_j"),
    *("utilization_pct", "utilization_sampled_s", "sm_active_pct", "sm_active_sampled_s"),
)
_SUMS = ("sampled_s", "measured_s", "busy_s", "sampled_j")
_STRETCHES = pl.Schema(
    dict.fromkeys(RUN, pl.String())
    | dict.fromkeys(_SUMS, pl.Float64())
    | dict.fromkeys(("start", "last_seen"), TIME)
    | {"hourly": pl.Boolean()}
)


def from_features(features: pl.LazyFrame, period: Period) -> pl.LazyFrame:
    """A window that the period cuts is shared out evenly."""
    start, wait = pl.col("ts"), pl.col("wait_pct")
    window_s = pl.max_horizontal(
        "sampled_s", (100 * pl.col("sampled_s") / pl.col("sampled_pct")).fill_nan(None)
    )
    # In plain numbers, which cost less than times do for so many rows.
    in_s = (start - period.since).dt.total_microseconds() / 1e6
    length_s = (period.until - period.since).total_seconds()
    outside_s = (-in_s).clip(lower_bound=0) + (in_s - length_s + window_s).clip(lower_bound=0)
    share = 1 - outside_s / window_s
    seconds = pl.col("sampled_s") * pl.col("share")
    # A GPU under MIG is counted through its slices.
    windows = features.filter(
        start > period.since - _LONGER_THAN_A_WINDOW,  # so that earlier row groups are not read
        start < period.until,
        pl.col("sampled_s") > 0,
        pl.col("mig_enabled").ne_missing(1),
    )
    return (
        windows.with_columns(share=share)
        .filter(pl.col("share") > _ROUNDING)
        .select(
            *RUN,
            sampled_s=seconds,
            measured_s=seconds * wait.is_not_null(),
            busy_s=seconds * (1 - wait / 100),
            sampled_j=pl.col("energy_used_j") * pl.col("share"),
            start=start,
            last_seen=after(start, pl.col("sampled_s")),
            hourly=False,
        )
    )


def from_hours(hours: pl.LazyFrame, runs: pl.DataFrame, period: Period) -> pl.LazyFrame:
    """So is an hour. Its samples are taken to begin with it, or with their run."""
    start = pl.col("ts")
    hours = hours.join(runs.lazy().group_by(RUN).agg(began=pl.min("start")), on=RUN)
    last_seen = after(pl.max_horizontal(start, "began"), pl.col("sampled_s"))
    share = period.seconds_of(start, start + pl.duration(hours=1)) / HOUR_S
    # Under MIG there is no utilization, only the activity of SMs.
    unknown = pl.col("utilization_pct").is_null()
    seconds = pl.when(unknown).then("sm_active_sampled_s").otherwise("utilization_sampled_s") * share
    return hours.filter(share > 0).select(
        *RUN,
        sampled_s=pl.col("sampled_s") * share,
        measured_s=seconds,
        busy_s=seconds * pl.coalesce("utilization_pct", "sm_active_pct") / 100,
        sampled_j=pl.col("energy_used_j") * share,
        start=start,
        last_seen=pl.min_horizontal(last_seen, start + pl.duration(hours=1)),
        hourly=True,
    )


def stretches(parts: Iterable[pl.LazyFrame], runs: pl.DataFrame, grain: str | None) -> pl.DataFrame:
    """The sums of those runs, apart for each `grain` of time. The parts are streamed, one at a time."""
    wanted = pl.col("run_id").is_in(runs["run_id"].implode())
    apart = [pl.col("start").dt.truncate(grain).alias("grain")] if grain else []
    sums = (
        part.filter(wanted)
        .group_by(*RUN, *apart)
        .agg(*_sums(), pl.min("start"), pl.max("last_seen", "hourly"))
        .select(_STRETCHES.names())
        .collect(engine="streaming")
        for part in parts
    )
    return pl.concat([_STRETCHES.to_frame(), *sums])


def by_run(stretches: pl.DataFrame) -> pl.DataFrame:
    return stretches.group_by(RUN).agg(*_sums(), pl.max("last_seen"))


def _sums() -> list[pl.Expr]:
    return [pl.when(pl.col(name).count() > 0).then(pl.col(name).sum()) for name in _SUMS]
