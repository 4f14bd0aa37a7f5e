"""How much work a GPU gets done, against what it did earlier in the same run.

Utilization does not tell: a GPU that waits for its peers in a collective is 100% utilized.
"""

import polars as pl

from gpulens_core.settings.detectors import DetectorSettings
from gpulens_pipeline.features.history import History, before, faded_mean, keep, peak, total
from gpulens_pipeline.features.shared import add_network

PAUSED_PCT = 80  # a GPU with more slack than this has stopped, not slowed
USUAL_HALF_LIFE_S = 900
_LATELY_HALF_LIFE_S = 2  # in a scope where a sample counts for a second at most: about three samples
_SUSTAINED_HALF_LIFE_S = 10
_RESTING_SHARE = 0.18  # of its limit, that a card draws with a program attached and nothing to do
_POWER_EXPONENT = 2.4  # of the clock, since voltage falls with it


def add_pace(history: History, settings: DetectorSettings) -> None:
    _add_work(history)
    _add_slack(history)
    _add_spinning(history)
    add_network(history)


def _add_work(history: History) -> None:
    """Add `work`, which is in proportion to the time spent computing, whatever the clock."""
    rest = _RESTING_SHARE * pl.coalesce("power_limit_w", "seen_power_w")
    speed = (pl.col("loaded_clock_mhz") / pl.col("top_clock_mhz")).fill_null(1).clip(0.2, 1)
    effort = (pl.col("power_w") - rest).clip(0) / speed**_POWER_EXPONENT
    # Each measure has a scale of its own, so a GPU keeps to the best that it has ever given.
    history.carry(
        work_measure=peak(pl.coalesce(pl.col("sm_active_pct") * 0 + 2, pl.col("power_w") * 0 + 1, 0))
    )
    measure = pl.col("work_measure")
    work = (
        pl.when(measure == 2).then("sm_active_pct").when(measure == 1).then(effort).otherwise("activity_pct")
    )
    history.add(work=pl.when("started").then(work))
    afresh = pl.col("reallocated") | (measure != before("work_measure"))
    history.scope("work", afresh)
    history.scope("pace", afresh, longest_step_s=pl.col("moments"))


def _add_slack(history: History) -> None:
    work, busy, moments = pl.col("work"), pl.col("activity_pct"), pl.col("moments")
    faded_mean(history, "sustained_work", work, moments, _SUSTAINED_HALF_LIFE_S, "pace")
    settled = pl.col("sustained_work_weight") >= 3
    history.carry(top_work=peak(pl.when(settled).then("sustained_work"), "work", step=1 / 64))
    # Only its best stretches teach what is usual, or a lasting fault would soon become so.
    at_best = pl.min_horizontal("sustained_work", work / 0.85) >= 0.93 * pl.col("top_work")
    teaching = pl.when(at_best & (work > 0)).then("sampled_s")
    history.carry(kept_work=keep(work))
    step_pct = (work / before("kept_work") - 1).abs().clip(0, 0.5).fill_nan(None) * 100
    for name, value in (("work", work), ("busy_pct", busy), ("step_pct", step_pct)):
        faded_mean(history, f"usual_{name}", value, teaching, USUAL_HALF_LIFE_S, "work")

    history.add(paused=work < (1 - PAUSED_PCT / 100) * pl.col("usual_work"))
    going = pl.when(~pl.col("paused")).then(moments)
    for name, value in (("work", work), ("busy_pct", busy)):
        faded_mean(history, f"lately_{name}", value, going, _LATELY_HALF_LIFE_S, "pace")

    def of_usual(name: str, now: pl.Expr) -> pl.Expr:
        value = pl.when("paused").then(now).when(now.is_not_null()).then(f"lately_{name}")
        return (value / pl.col(f"usual_{name}") * 100).fill_nan(None)

    busy_share = of_usual("busy_pct", busy).clip(0, 100)
    history.add(slack_pct=(100 - of_usual("work", work)).clip(-100, 100))
    # Utilization is a snapshot, so each sample of a GPU that sometimes waits is a toss of a coin.
    usual_busy = pl.col("usual_busy_pct").fill_null(100)
    snapshots = (usual_busy * (100 - usual_busy)).clip(0) / moments.clip(5)
    steps = pl.col("usual_step_pct") * pl.when(moments > 2).then(1).otherwise(0.5)
    history.add(
        spin_pct=(pl.col("slack_pct") - (100 - busy_share)).clip(-100, 100),
        slack_noise_pct=steps,
        spin_noise_pct=(steps**2 + snapshots).sqrt(),
    )


def _add_spinning(history: History) -> None:
    """A kernel that polls for a peer keeps the GPU utilized, but moves no data and draws little power."""
    power, limit = pl.col("power_w"), pl.col("power_limit_w")
    moving = pl.max_horizontal("dram_active_pct", "memory_busy_pct")
    history.carry(top_moving_pct=peak(moving, "allocation"))
    still = (moving <= 1.5) & (pl.col("tensor_active_pct").fill_null(0) <= 0.5)
    fallen = power <= 0.6 * pl.col("seen_power_w")
    low = (power <= 0.4 * limit) | fallen
    flat = pl.col("power_max_w") - pl.col("power_min_w") <= 0.1 * power
    # By power alone, a light phase or a slow clock can look the same, unless the fall is deep.
    deep = (power <= 0.35 * pl.col("seen_power_w")) & flat & (pl.col("clock_loss_pct").fill_null(0) < 10)
    idling = pl.when(moving.is_null()).then(deep).otherwise(still & low.fill_null(power.is_null()))
    history.add(
        spinning=((pl.col("activity_pct") >= 90) & idling).fill_null(False),
        had_worked=(fallen & (pl.col("top_moving_pct").fill_null(100) >= 5)).fill_null(False),
    )
    stopped = pl.col("spinning") | (pl.col("activity_pct") < 5)
    history.scope("stopped", ~stopped.fill_null(False) | pl.col("reallocated"))
    history.carry(spun_s=total(pl.when("spinning").then("sampled_s"), "stopped"))
    # A job that has come out of a long barrier once, for a checkpoint say, will again.
    resumed = pl.when(~stopped).then(before("spun_s"))
    history.carry(longest_barrier_s=peak(resumed, "allocation"))
