"""Each run's GPU time within a period, in parts that add up to what it was allocated."""

from datetime import datetime

import polars as pl

from gpulens_core.scheduling import QUEUED
from gpulens_planner.report.period import Period, after, seconds_between
from gpulens_planner.report.sampled import RUN
from gpulens_planner.slices import card_share

# These show as time with no kernel running. Under the other kinds a GPU looks busy, and gets less done.
WAITING_KINDS = (
    "idle_allocation",
    "gpu_starvation",
    "io_contention",
    "cpu_contention",
    "host_memory_pressure",
)
_LONGEST_EVEN_S, _LONGEST_GAP_S = 3600, 60
_START, _END, _STOP = pl.col("start"), pl.col("end"), pl.col("stop")


def gpu_runs(jobs: pl.DataFrame) -> pl.DataFrame:
    """With `stop`: the end or, for an unfinished run, as far as it is known to have got."""
    known_s = pl.coalesce("run_s", pl.col("gpu_time_s") / pl.col("gpus"), 0)
    return _once(jobs.filter(pl.col("gpus") > 0)).with_columns(
        pl.col("simulated").fill_null(False),
        stop=pl.coalesce(_END, after(_START, known_s)),
        card_share=card_share(pl.col("gpu_model")),
    )


def _once(runs: pl.DataFrame) -> pl.DataFrame:
    """A run that was imported under another name for its cluster is in `jobs` twice."""
    imported = (pl.col("imported") & (pl.col("scheduler") == "slurm")).fill_null(False)
    best_first = runs.sort(imported, _END.is_null(), "revision", descending=[False, False, True])
    return best_first.filter(~imported | pl.struct("run_id", "user").is_first_distinct())


def to_sample(runs: pl.DataFrame, period: Period, *, for_trend: bool) -> pl.DataFrame:
    """The runs whose own totals will not do. One `crosses` an edge of the period, or is still growing.

    A trend also needs those that are too long, or have too much of a gap, to be spread evenly.
    """
    run_s = seconds_between(_START, _STOP)
    uneven = (run_s > _LONGEST_EVEN_S) | (run_s - pl.col("gpu_time_s") / pl.col("gpus") > _LONGEST_GAP_S)
    wanted = _touches(period) & (_crosses(period) | uneven) if for_trend else _crosses(period)
    return runs.filter(wanted, pl.col("gpu_time_s") > 0).with_columns(crosses=_crosses(period))


def _touches(period: Period) -> pl.Expr:
    return (pl.col("start") < period.until) & (pl.col("end") > period.since).fill_null(True)


def _crosses(period: Period) -> pl.Expr:
    start, end = _START, _END
    return _touches(period) & ((start < period.since) | (end > period.until).fill_null(True))


def ledger(
    runs: pl.DataFrame, sampled: pl.DataFrame, sampled_since: datetime, period: Period
) -> pl.DataFrame:
    """The runs that held GPUs in the period, with their seconds there as whole GPUs, and their energy.

    `sampled` has the crossing runs, from `sampled_since` on. An older one gets its share of its totals.
    """
    # Suspension makes this less than `gpus`.
    held = pl.col("gpu_allocated_s") / seconds_between(_START, _STOP)
    runs = (
        runs.with_columns(width=pl.min_horizontal("gpus", held.fill_nan(None)) * pl.col("card_share"))
        .with_columns(share=(period.seconds_of(_START, _STOP) / seconds_between(_START, _STOP)).fill_nan(0))
        .join(sampled, on=RUN, how="left")
        .with_columns(stop=pl.coalesce(_END, pl.max_horizontal(_STOP, "last_seen")))
    )
    seen_from = _START.clip(lower_bound=period.since)
    exact = _crosses(period) & (seen_from >= sampled_since) & (pl.col("gpu_time_s") > 0)
    busy_share = pl.col("utilization_pct") / 100
    prorated_s = pl.col("gpu_time_s") * pl.col("share")

    def figure(column: pl.Expr, otherwise: pl.Expr) -> pl.Expr:
        return pl.when(exact).then(column).otherwise(otherwise)

    # A slice has no power of its own, and `jobs` has its part of the card's.
    at_mean_power = pl.col("energy_j") / pl.col("gpu_time_s") * pl.col("sampled_s")
    return (
        runs.with_columns(
            allocated_s=pl.col("width") * period.seconds_of(_START, _STOP),
            measured_s=figure(pl.col("measured_s"), prorated_s * busy_share.is_not_null()).fill_null(0),
            busy_share=figure(pl.col("busy_s") / pl.col("measured_s"), busy_share).fill_nan(None).clip(0, 1),
            energy_j=figure(pl.coalesce("sampled_j", at_mean_power), pl.col("energy_j") * pl.col("share")),
        )
        .filter(pl.col("allocated_s") > 0)
        .with_columns(
            measured_s=pl.min_horizontal(pl.col("measured_s") * pl.col("card_share"), "allocated_s")
        )
        .with_columns(busy_s=pl.col("measured_s") * pl.col("busy_share").fill_null(0))
    )


def losses(runs: pl.DataFrame, entries: pl.DataFrame, findings: pl.DataFrame, period: Period) -> pl.DataFrame:
    """A row for each run (`id`) and finding, with its `kind`, `start`, `stop` and `lost_s`.

    A finding's cost is spread evenly over the GPU time that its runs held while it was open. No run loses
    more than was measured of it.
    """
    costs = findings.filter(pl.col("lost_gpu_seconds") > 0).select(
        *RUN, "kind", finding="id", opened="start", closed="end", cost_s="lost_gpu_seconds"
    )
    listed = runs.select("id", finding="findings").explode("finding").drop_nulls()
    named = runs.filter(pl.col("findings").is_null()).join(costs, on=RUN).select("id", "finding")
    stops = entries.select("id", later="stop")
    start, end = (
        pl.max_horizontal(_START, "opened"),
        pl.min_horizontal(pl.max_horizontal(_STOP, "later"), "closed"),
    )
    whole, own = pl.col("whole_s"), pl.col("lost_gpu_seconds")
    return (
        pl.concat([listed, named])
        .unique()
        .join(costs.drop(RUN), on="finding")
        .join(runs.select("id", "start", "stop", "gpus", "card_share", "lost_gpu_seconds"), on="id")
        .join(stops, on="id", how="left")
        .with_columns(held_s=seconds_between(start, end), within_s=period.seconds_of(start, end))
        .filter(pl.col("held_s") > 0)
        .with_columns(whole_s=_part_of(pl.col("cost_s"), pl.col("held_s") * pl.col("gpus"), "finding"))
        # Where the pipeline has kept each run's own loss, the even spread only divides it among the kinds.
        .with_columns(whole_s=pl.coalesce(_part_of(own, whole, "id"), whole))
        .select(
            "id",
            "kind",
            start=start,
            stop=end,
            lost_s=whole * pl.col("card_share") * pl.col("within_s") / pl.col("held_s"),
        )
        .filter(pl.col("lost_s") > 0)
        .join(entries.select("id", "measured_s"), on="id")
        .with_columns(
            lost_s=pl.min_horizontal("lost_s", _part_of(pl.col("measured_s"), pl.col("lost_s"), "id"))
        )
        .drop("measured_s")
    )


def _part_of(total: pl.Expr, weight: pl.Expr, group: str) -> pl.Expr:
    return total * weight / weight.sum().over(group)


def balanced(entries: pl.DataFrame, lost: pl.DataFrame) -> pl.DataFrame:
    """With `used_s`, `lost_s`, `idle_s` and `unmeasured_s`, which add up to `allocated_s`."""
    lost_s, measured_s = pl.col("lost_s"), pl.col("measured_s")
    by_run = lost.group_by("id").agg(
        lost_s.sum(), in_vain_s=lost_s.filter(~pl.col("kind").is_in(WAITING_KINDS)).sum()
    )
    used_s = pl.min_horizontal(pl.col("busy_s") - pl.col("in_vain_s"), measured_s - lost_s).clip(
        lower_bound=0
    )
    return (
        entries.join(by_run, on="id", how="left")
        .with_columns(pl.col("lost_s", "in_vain_s").fill_null(0))
        .with_columns(used_s=used_s)
        .with_columns(
            idle_s=(measured_s - lost_s - pl.col("used_s")).clip(lower_bound=0),
            unmeasured_s=pl.col("allocated_s") - measured_s,
        )
    )


def waits(runs: pl.DataFrame, news: pl.DataFrame, period: Period) -> pl.DataFrame:
    """The runs that waited in the period, with the GPU time that they waited for there.

    `wait_s` is kept for those that started in it. One that still waits has done so until the last
    `stop` that `news` has for its cluster.
    """
    runs = runs.join(news.group_by("cluster").agg(last_news=_STOP.max()), on="cluster", how="left")
    # An import cannot tell what became of a job that was queued when its file was written.
    still = (pl.col("state") == QUEUED) & ~pl.col("imported").fill_null(False)
    left = pl.coalesce(_START, _END, pl.when(still).then("last_news"))
    submitted = pl.col("submitted")
    return runs.with_columns(
        waited_s=pl.col("gpus") * pl.col("card_share") * period.seconds_of(submitted, left),
        wait_s=pl.when(period.holds(_START)).then(seconds_between(submitted, _START)),
    ).filter((pl.col("waited_s") > 0) | pl.col("wait_s").is_not_null())
