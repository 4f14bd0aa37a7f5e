"""The accounts over time. The steps add up to the report's totals."""

from datetime import tzinfo

import polars as pl

from gpulens_planner.report.ledger import WAITING_KINDS
from gpulens_planner.report.period import HOUR_S, Period, seconds_between
from gpulens_planner.report.sampled import RUN
from gpulens_planner.report.totals import J_PER_KWH, PARTS, Accounts

_MOST_STEPS = 62
_STEP_MINUTES = {"1m": 1, "5m": 5, "15m": 15, "1h": 60, "3h": 180, "1d": 1440, "1w": 10_080, "1mo": 44_640}
_LEAST_FOUND = 0.9  # of a run's measured time; with less, the samples that are left do not tell its shape
_SHARE = pl.col("share")


def steps_of(period: Period, zone: tzinfo, *, hourly: bool = False) -> pl.DataFrame:
    """`since` and `until` of each, on the zone's round hours or midnights, but for the first and the last.

    Figures that are `hourly` do not tell what happened in a shorter step.
    """
    every = _step(period, 60 if hourly else 1)
    grain = _grain(every)
    ticks = pl.datetime_range(pl.lit(period.since).dt.truncate(grain), period.until, grain, eager=True)
    wall = ticks.dt.convert_time_zone(str(zone)).dt.replace_time_zone(None).dt.truncate(every)
    inner = ticks.filter((wall != wall.shift()) & (ticks > period.since) & (ticks < period.until))
    edges = pl.concat([pl.Series(list(period)), inner]).sort()
    return pl.DataFrame({"since": edges[:-1], "until": edges[1:]})


def grain_of(runs: pl.DataFrame, period: Period) -> str:
    """A length that divides the steps of those runs' report, in any zone."""
    first, last = runs.select(pl.min("start"), pl.max("stop")).row(0)
    held = Period(max(period.since, first or period.since), min(period.until, last or period.until))
    return _grain(_step(held, 1))


def _step(period: Period, least_minutes: int) -> str:
    minutes = max((period.until - period.since).total_seconds() / 60 / _MOST_STEPS, least_minutes)
    return next((name for name, size in _STEP_MINUTES.items() if size >= minutes), "1y")


def _grain(step: str) -> str:
    """A local midnight may be skipped or come twice, so the edges are picked among UTC's quarter hours."""
    return step if step in ("1m", "5m") else "15m"


def trend(accounts: Accounts, steps: pl.DataFrame) -> pl.DataFrame:
    """Each run's totals, shared among the steps by what was sampled of it in each."""
    runs = accounts.entries.with_row_index("run").lazy()
    totals = runs.select("run", "start", "stop", "energy_j", "measured_s", *(f"{part}_s" for part in PARTS))
    rows = (
        _spread(totals, steps)
        .join(_sampled(accounts.stretches, runs, steps), on=["run", "step"], how="left")
        .join(_lost(accounts.lost, runs, steps), on=["run", "step"], how="left")
        .with_columns(pl.col("measured", "busy", "lost", "in_vain").fill_null(0))
    )
    energy = pl.col("energy")
    sums = (
        _shared_out(rows)
        .group_by("since")
        .agg(
            *((pl.sum(part) / HOUR_S).alias(f"{part}_gpu_h") for part in PARTS),
            energy_kwh=pl.when(energy.count() > 0).then(energy.sum() / J_PER_KWH),
        )
    )
    hours = pl.col(f"{part}_gpu_h" for part in PARTS)
    over_time = steps.join(sums.collect(), on="since", how="left", maintain_order="left")
    return over_time.select("since", "until", hours.fill_null(0), "energy_kwh")


def _sampled(stretches: pl.DataFrame, runs: pl.LazyFrame, steps: pl.DataFrame) -> pl.LazyFrame:
    """What was sampled of each run in each step."""
    lives = runs.select(*RUN, "run", "card_share", began="start", ended="stop")
    within = (
        stretches.lazy()
        .join(lives, on=RUN)
        .with_columns(
            stop=pl.when("hourly").then(pl.col("start") + pl.duration(hours=1)).otherwise("last_seen")
        )
        .with_columns(pl.col("start", "stop").clip("began", "ended"))
        .filter(pl.col("start") < pl.col("stop"))
    )
    # A slice has no power of its own, so its energy follows its time.
    figures = {
        "measured": pl.col("measured_s") * pl.col("card_share"),
        "busy": pl.col("busy_s") * pl.col("card_share"),
        "energy": pl.col("sampled_j"),
        "heard": pl.col("sampled_s"),
    }
    return (
        _spread(within.select("run", "start", "stop", **figures), steps)
        .group_by("run", "step")
        .agg((pl.col(*figures) * _SHARE).sum())
    )


def _lost(lost: pl.DataFrame, runs: pl.LazyFrame, steps: pl.DataFrame) -> pl.LazyFrame:
    """A loss is spread evenly over its finding's time."""
    lost_s, looks_busy = pl.col("lost_s") * _SHARE, ~pl.col("kind").is_in(WAITING_KINDS)
    return (
        _spread(lost.lazy().join(runs.select("id", "run"), on="id"), steps)
        .group_by("run", "step")
        .agg(lost=lost_s.sum(), in_vain=(lost_s * looks_busy).sum())
    )


def _shared_out(rows: pl.LazyFrame) -> pl.LazyFrame:
    """As in `ledger.balanced`, the parts of a step are never negative, and add up to what is allocated."""
    measured, lost, energy = pl.col("measured"), pl.col("lost"), pl.col("energy")
    found = _of_run(measured) >= _LEAST_FOUND * pl.col("measured_s")
    power = pl.when(_of_run(energy) > 0).then(energy).otherwise("heard")
    not_lost = (measured - lost).clip(lower_bound=0)
    unheard = (pl.col("allocated_s") * _SHARE - measured).clip(lower_bound=0)
    return (
        rows.with_columns(
            pl.when(found).then(pl.col("measured", "busy")).otherwise(0), energy=pl.when(found).then(power)
        )
        .with_columns(measured=_divided("measured_s", measured), energy=_divided("energy_j", energy))
        .with_columns(
            lost=_divided("lost_s", pl.min_horizontal(lost, measured)),
            unmeasured=_divided("unmeasured_s", unheard),
        )
        .pipe(_fitted, "lost", measured)
        .with_columns(used=_divided("used_s", (pl.col("busy") - pl.col("in_vain")).clip(0, not_lost)))
        .pipe(_fitted, "used", not_lost)
        .with_columns(
            idle=(not_lost - pl.col("used")).clip(lower_bound=0), allocated=measured + pl.col("unmeasured")
        )
    )


def _of_run(value: pl.Expr) -> pl.Expr:
    return value.sum().over("run")


def _divided(total: str, weight: pl.Expr) -> pl.Expr:
    """Evenly over the run's time if no step has any weight."""
    return pl.col(total) * pl.when(_of_run(weight) > 0).then(weight / _of_run(weight)).otherwise(_SHARE)


def _fitted(rows: pl.LazyFrame, part: str, room: pl.Expr) -> pl.LazyFrame:
    """What a step has no room for goes to the run's other steps, by the room that they have left."""
    fits = pl.min_horizontal(part, room)
    moved = _of_run(pl.col(part) - fits) * (room - fits) / _of_run(room - fits)
    return rows.with_columns((fits + pl.when(moved.is_finite()).then(moved).otherwise(0)).alias(part))


def _spread(rows: pl.LazyFrame, steps: pl.DataFrame) -> pl.LazyFrame:
    """Each row once for each step that it reaches into, with the `share` of its time that is there."""
    start, stop = pl.col("start"), pl.col("stop")
    first = pl.lit(steps["until"]).search_sorted(start, "right")
    after_last = pl.lit(steps["since"]).search_sorted(stop, "left")
    seconds = seconds_between(pl.max_horizontal(start, "since"), pl.min_horizontal(stop, "until"))
    return (
        rows.with_row_index("row")
        .with_columns(step=pl.int_ranges(first, after_last, dtype=pl.UInt32))
        .explode("step")
        .join(steps.lazy().with_row_index("step"), on="step")
        .with_columns(share=seconds / seconds.sum().over("row"))
    )
