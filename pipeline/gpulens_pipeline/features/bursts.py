"""The rhythm in which a GPU works and waits."""

import polars as pl

from gpulens_pipeline.features.history import History, before, faded_mean, latest, total
from gpulens_pipeline.features.waiting import add_sure_wait

RECENT_HALF_LIFE_S = 30
RHYTHM_HALF_LIFE_S = 300
LONGEST_CYCLE_S = 60
FED_WAIT_PCT = 30


def add_bursts(history: History) -> None:
    history.carry(was_bursting=latest(pl.col("ends_bursting")))
    at_edge = (pl.col("starts_bursting") & ~before("was_bursting")).fill_null(False)
    history.add(
        burst_count=pl.when(pl.col("activity_pct").is_not_null()).then(
            pl.col("inner_bursts").fill_null(0) + at_edge
        )
    )
    # One busy sample in a slow series must not look like a minute of work.
    history.scope("recent", pl.col("reallocated"), longest_step_s=10)
    faded_mean(
        history, "recent_wait_pct", pl.col("wait_pct"), pl.col("sampled_s"), RECENT_HALF_LIFE_S, "recent"
    )
    history.carry(burst_at=latest(pl.when(pl.col("burst_count") > 0).then("window"), "allocation"))
    # Slow sampling misses most bursts: more time may pass between those that it sees, and each counts more.
    interval_s = pl.col("sampled_s") / pl.col("moments")
    cycle_ms = pl.max_horizontal(LONGEST_CYCLE_S, 12 * interval_s) * 1000
    stopped = pl.col("window") - before("burst_at", "allocation") > cycle_ms
    fed = pl.col("recent_wait_pct") < FED_WAIT_PCT
    history.scope("rhythm", stopped | fed | pl.col("reallocated"), longest_step_s=10)
    history.carry(cycles=total(pl.col("burst_count") * (interval_s / 5).clip(1, 2), "rhythm"))
    faded_mean(
        history,
        "bursts_per_s",
        pl.col("burst_count") / pl.col("sampled_s"),
        pl.col("sampled_s"),
        RHYTHM_HALF_LIFE_S,
        "rhythm",
    )
    explained = pl.col("harmed").cast(pl.Float64)
    faded_mean(history, "explained_share", explained, pl.col("sampled_s"), RHYTHM_HALF_LIFE_S, "rhythm")
    add_sure_wait(history, "rhythm", pl.lit(True), RHYTHM_HALF_LIFE_S)
    # As of the last burst, so that the idle spell after a job's end does not count.
    history.carry(
        rhythm_wait_pct=latest(pl.when(pl.col("burst_count") > 0).then("rhythm_sure_wait_pct"), "rhythm")
    )
