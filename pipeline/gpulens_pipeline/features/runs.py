"""How much time a window stands for, and where in a run it lies."""

import polars as pl

from gpulens_pipeline.event_time import wall_time
from gpulens_pipeline.features.history import History, before, keep, total

LONGEST_INTERVAL_S = 60
WARM_UP_WORK_S = 10
ACTIVE_PCT = 15
FULL_LOAD_PCT = 70


def add_sampling(history: History, window_s: int) -> None:
    moments = pl.col("moments")
    history.carry(last_sample_ms=keep(pl.col("last_ms")))
    inside = (pl.col("last_ms") - pl.col("first_ms")) / (moments - 1)
    since_last = pl.col("first_ms") - before("last_sample_ms")
    history.carry(interval_s=keep(pl.when(moments > 1).then(inside).otherwise(since_last) / 1000))
    interval = pl.col("interval_s")
    # A lone sample stands for the time since the last one, unless that was a hole in a faster series.
    lone = pl.min_horizontal(interval.fill_null(1), before("interval_s"), LONGEST_INTERVAL_S)
    # At an interval that does not divide the window, some windows stand for more than their length.
    spanned = (pl.col("last_ms") - pl.col("first_ms") + pl.min_horizontal(inside, since_last)) / 1000
    several = pl.min_horizontal(moments * interval, spanned.clip(window_s))
    history.add(sampled_s=pl.when(moments > 1).then(several).otherwise(lone))
    history.add(
        pulse_s=pl.when(moments > 1).then(pl.col("sampled_s").clip(0, window_s)).otherwise("sampled_s"),
        ts=wall_time(pl.col("window")),
        sampled_pct=(pl.col("sampled_s") / window_s * 100).clip(0, 100),
        energy_used_j=pl.col("power_w") * pl.col("sampled_s"),
    )


def add_runs(history: History) -> None:
    """Add the scopes "run", and "allocation": one program's hold on the GPU's memory."""
    used, low = pl.col("memory_used_bytes"), pl.col("memory_low_bytes")
    history.carry(
        kept_job=keep(pl.col("job")),
        kept_run_id=keep(pl.col("run_id")),
        kept_user=keep(pl.col("user")),
        kept_memory_bytes=keep(used),
    )
    another_run = pl.col("run_id").ne_missing(before("kept_run_id"))
    # A log names no jobs, but memory that empties or fills shows a program ending or starting.
    history.add(
        another_run=another_run,
        reallocated=another_run | (low < pl.max_horizontal(used, before("kept_memory_bytes")) / 4),
    )
    history.scope("run", another_run)
    history.scope("allocation", pl.col("reallocated"))

    # Loading weights shows some activity too, but memory leaps meanwhile. A GPU under full load is at work.
    leaping = used > 1.1 * pl.min_horizontal(low, before("kept_memory_bytes"))
    loading = leaping.fill_null(False) & (pl.col("activity_pct") < FULL_LOAD_PCT).fill_null(True)
    at_work = (pl.col("activity_pct").fill_null(100) >= ACTIVE_PCT) & ~loading
    history.carry(worked_s=total(pl.when(at_work).then("sampled_s"), "allocation"))
    history.add(started=(pl.col("worked_s") > WARM_UP_WORK_S) & pl.col("process_count").ne_missing(0))
