"""The rhythm in which a GPU works and waits."""

import polars as pl

from gpulens_core.settings import Settings
from gpulens_pipeline.features.history import History, before, faded, faded_mean, keep, latest, total
from gpulens_pipeline.features.waiting import add_sure_wait
from gpulens_pipeline.windows import PAUSE_PCT

RECENT_HALF_LIFE_S = 30
RHYTHM_HALF_LIFE_S = 300
BEAT_HALF_LIFE_S = 20
HABIT_HALF_LIFE_S = 3600
LONGEST_CYCLE_S = 60
LONGEST_TIMING_INTERVAL_S = 3  # slower samples miss too many bursts to time them
SLOW_INTERVAL_S = 4.5
FED_WAIT_PCT = 30
REPEATED_CYCLES = 3
READING_BYTES_PER_S = 20_000


def add_bursts(history: History, settings: Settings) -> None:
    history.carry(was_bursting=latest(pl.col("ends_bursting")))
    at_edge = (pl.col("starts_bursting") & ~before("was_bursting")).fill_null(False)
    history.add(
        burst_count=pl.when(pl.col("activity_pct").is_not_null()).then(
            pl.col("inner_bursts").fill_null(0) + at_edge
        )
    )
    _add_rhythm(history)
    _add_irregularity(history, settings.pipeline.window_s)
    _add_reading(history)

    # The first bursts of a rhythm belong to its finding, if it comes to one. Those of a job that only
    # paused for a checkpoint must neither start a later finding early, nor keep an earlier one open.
    repeated = pl.col("cycles") >= REPEATED_CYCLES * pl.col("burst_weight")
    history.carry(repeated_at=latest(pl.when(repeated).then("window")))
    since_ms = pl.col("window") - pl.col("repeated_at")
    afresh = (since_ms > settings.detectors.starvation.clear_s * 1000).fill_null(True)
    history.add(
        rhythmic=~pl.col("_start_rhythm") & (repeated | (afresh & (pl.col("cycles") > 0))),
        false_start=pl.col("_start_rhythm") & afresh & (before("cycles") > 0),
    )


def _add_rhythm(history: History) -> None:
    # One busy sample in a slow series must not look like a minute of work.
    history.scope("recent", pl.col("reallocated"), longest_step_s=10)
    faded_mean(
        history, "recent_wait_pct", pl.col("wait_pct"), pl.col("sampled_s"), RECENT_HALF_LIFE_S, "recent"
    )
    # Slow sampling misses most bursts: more time may pass between those that it sees, and each counts more.
    interval_s, slow = pl.col("sampled_s") / pl.col("moments"), pl.col("slowly_sampled")
    history.add(slowly_sampled=interval_s >= SLOW_INTERVAL_S, burst_weight=(interval_s / 5).clip(1, 2))
    # Power is a mean over a longer time than utilization, and shows a burst that has just ended.
    history.carry(paused_w=keep(pl.when(pl.col("activity_pct") <= PAUSE_PCT).then("power_w")))
    glimpsed = (slow & (pl.col("paused_w") > 1.3 * before("paused_w"))).fill_null(False)
    history.add(
        bursts_seen=pl.col("burst_count") + glimpsed,
        fed=pl.col("recent_wait_pct") < FED_WAIT_PCT - 10 * slow,
    )
    history.carry(
        burst_at=latest(pl.when(pl.col("bursts_seen") > 0).then("window"), "allocation"),
        fed_s=total(pl.when("fed").then("sampled_s"), "allocation"),
    )
    cycle_s = (interval_s * (12 + 8 * slow)).clip(LONGEST_CYCLE_S, 720)
    stopped = pl.col("window") - before("burst_at", "allocation") > cycle_s * 1000
    history.scope("rhythm", stopped | pl.col("fed") | pl.col("reallocated"), longest_step_s=10)
    history.carry(cycles=total(pl.col("bursts_seen") * pl.col("burst_weight"), "rhythm"))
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
    at_burst = pl.when(pl.col("bursts_seen") > 0)
    history.carry(
        rhythm_wait_pct=latest(at_burst.then("rhythm_sure_wait_pct"), "rhythm"),
        rhythm_likely_wait_pct=latest(at_burst.then("rhythm_mean_wait_pct"), "rhythm"),
    )


def _add_irregularity(history: History, window_s: int) -> None:
    """Add `irregularity`: how much the count of bursts varies, against that of requests that come at random.

    Training steps give about 0, and requests 1 or more. `timed_s` says how long that has been watched.
    """
    seconds, rate = pl.col("sampled_s"), pl.col("bursts_per_s")
    history.carry(
        beat_count=faded(pl.col("burst_count"), BEAT_HALF_LIFE_S, "rhythm"),
        beat_s=faded(seconds, BEAT_HALF_LIFE_S, "rhythm"),
    )
    span = pl.col("beat_s")
    # The rate was fitted to these same bursts, which hides some of their variance.
    by_chance = (
        rate * span * (1 / (1 + 0.5 ** (window_s / BEAT_HALF_LIFE_S)) - span / pl.col("bursts_per_s_weight"))
    )
    timed = (seconds <= LONGEST_TIMING_INTERVAL_S * pl.col("moments")) & (pl.col("cycles") >= REPEATED_CYCLES)
    weight = pl.when(timed & (by_chance > 0)).then(seconds)
    history.carry(
        timed_s=faded(weight, HABIT_HALF_LIFE_S, "allocation"),
        beat_variance=faded(
            weight * (pl.col("beat_count") - rate * span) ** 2, HABIT_HALF_LIFE_S, "allocation"
        ),
        chance_variance=faded(weight * by_chance, HABIT_HALF_LIFE_S, "allocation"),
    )
    history.add(
        irregularity=pl.when(pl.col("timed_s") >= 1).then(pl.col("beat_variance") / pl.col("chance_variance"))
    )


def _add_reading(history: History) -> None:
    """Add `reading_share`, of the rhythm's time. A loader reads all along; a server only when it starts."""
    if not history.has("job_io_read_bytes_per_s", "reads"):
        history.add_unknown("reading_share")
        return
    # A cgroup counts block devices only, and what comes from a file server may be any job's on the node.
    remote = pl.sum_horizontal("host_nfs_read_bytes_per_s", "host_lustre_read_bytes_per_s")
    own, alone = (
        pl.col("job_io_read_bytes_per_s"),
        pl.col("run_id").drop_nulls().n_unique().over("moment") == 1,
    )
    reads = (
        pl.when(own + remote * alone >= READING_BYTES_PER_S)
        .then(1.0)
        .when(own + remote < READING_BYTES_PER_S)
        .then(0.0)
    )
    history.add(reads_now=reads)
    faded_mean(history, "reads", pl.col("reads_now"), pl.col("sampled_s"), RHYTHM_HALF_LIFE_S, "rhythm")
    mostly_known = pl.col("reads_weight") >= 0.45 * pl.col("bursts_per_s_weight")
    history.add(reading_share=pl.when(mostly_known).then("reads"))
