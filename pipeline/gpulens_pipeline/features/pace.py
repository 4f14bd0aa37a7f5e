"""How much work a GPU gets done, against what it did earlier in the same run.

Utilization does not tell: a GPU that waits for its peers in a collective is 100% utilized.
"""

import polars as pl

from gpulens_pipeline.features.history import History, before, faded_mean, keep, latest, peak
from gpulens_pipeline.features.spinning import add_spinning

PAUSED_PCT = 80  # a GPU with more slack than this has stopped, not slowed
USUAL_HALF_LIFE_S = 900
_LATELY_HALF_LIFE_S = 2  # in a scope where a sample counts for a second at most: about three samples
_SNAPSHOTS_HALF_LIFE_S = 5
_SUSTAINED_HALF_LIFE_S = 10
_CALM_HALF_LIFE_S = 45
_BY_COUNTER = 3  # the best of the measures of work
_RESTING_SHARE = 0.18  # of its limit, that a card draws with a program attached and nothing to do
_POWER_EXPONENT = 2.4  # of the clock, since voltage falls with it


def add_pace(history: History) -> None:
    _add_work(history)
    add_spinning(history)
    _add_usual(history)
    _add_slack(history)


def add_calm_level(history: History, name: str, value: pl.Expr, calm: pl.Expr, ordinary: pl.Expr) -> None:
    """Add the level that `value` had just before a trouble. A phase that is not `ordinary` counts little."""
    weight = pl.col("sampled_s") * pl.when(ordinary).then(1.0).otherwise(0.02)
    faded_mean(
        history, name, value, pl.when(calm & ~pl.col("paused")).then(weight), _CALM_HALF_LIFE_S, "work"
    )


def _add_work(history: History) -> None:
    """Add `work`, which is in proportion to the time spent computing, whatever the clock."""
    history.carry(
        working_clock_mhz=latest(pl.col("loaded_clock_mhz"), "allocation"),
        counted_j=latest(pl.col("energy_j")),
        counted_ms=latest(pl.when(pl.col("energy_j").is_not_null()).then("last_ms")),
    )
    # A lone reading of power covers a second. The energy counter covers all the time since the last.
    metered = (pl.col("energy_j") - before("counted_j")) / (pl.col("last_ms") - before("counted_ms")) * 1000
    sound = metered.is_between(1, 1.2 * pl.col("seen_power_w")) & (pl.col("moments") <= 2)
    rest = _RESTING_SHARE * pl.coalesce("power_limit_w", "seen_power_w")
    speed = (pl.col("working_clock_mhz") / 1000).fill_null(1).clip(0.1)
    effort = (pl.when(sound).then(metered).otherwise("power_w") - rest).clip(0) / speed**_POWER_EXPONENT
    # Each measure has a scale of its own, so a GPU keeps to the best that it has ever given.
    sources = (("working_clock_mhz", 2), ("power_w", 1))
    # Beside NVML, dcgm-exporter's counter is in one sample of 30, and most windows would have no work.
    history.carry(mostly_counted=keep(2 * pl.col("sm_active_samples") > pl.col("moments")))
    in_step = pl.col("mostly_counted") & ((pl.col("moments") > 1) | before("mostly_counted"))
    ranks = (pl.when(pl.col(name).is_not_null()).then(rank) for name, rank in sources)
    best = pl.coalesce(pl.when(in_step).then(_BY_COUNTER), *ranks, 0)
    history.carry(work_measure=peak(best))
    measure = pl.col("work_measure")
    by_power = pl.col("seen_power_w").is_not_null()
    work = (
        pl.when(measure == _BY_COUNTER)
        .then("sm_active_pct")
        .when(by_power)
        .then(effort)
        .otherwise("activity_pct")
    )
    history.add(work=pl.when("started").then(work))
    history.add(afresh=pl.col("reallocated") | (measure != before("work_measure")))
    history.scope("work", pl.col("afresh"))
    history.scope("pace", pl.col("afresh"), longest_step_s=pl.col("moments"))


def _add_usual(history: History) -> None:
    work, busy, moments = pl.col("work"), pl.col("activity_pct"), pl.col("moments")
    faded_mean(history, "sustained_work", work, moments, _SUSTAINED_HALF_LIFE_S, "pace")
    settled = pl.col("sustained_work_weight") >= 5
    history.carry(top_work=peak(pl.when(settled).then("sustained_work"), "work", step=1 / 64))
    # Only its best stretches teach what is usual, or a lasting fault would soon become so.
    at_best = pl.min_horizontal("sustained_work", work / 0.85) >= 0.93 * pl.col("top_work")
    history.carry(top_busy_pct=peak(pl.when(moments > 2).then(busy), "work"))
    busy_enough = (busy >= 0.75 * pl.col("top_busy_pct")).fill_null(True)
    teaching = pl.when(at_best & (work > 0) & busy_enough).then("sampled_s")
    history.carry(kept_work=keep(work))
    step_pct = (work / before("kept_work") - 1).abs().clip(0, 0.5).fill_nan(None) * 100
    faded_mean(history, "usual_step_pct", step_pct, teaching, USUAL_HALF_LIFE_S, "work")
    # What was learnt in a lighter phase no longer holds once the job has shown that it can do more.
    notch, last_notch = (top.log(1.15).floor() for top in (pl.col("top_work"), before("top_work")))
    history.scope("usual", pl.col("afresh") | (notch > last_notch))
    for name, value in (("work", work), ("busy_pct", busy)):
        faded_mean(history, f"usual_{name}", value, teaching, USUAL_HALF_LIFE_S, "usual")


def _add_slack(history: History) -> None:
    work, busy, moments = pl.col("work"), pl.col("activity_pct"), pl.col("moments")
    # A tenth of utilization is within its noise.
    share = pl.min_horizontal(
        work / pl.col("usual_work"), pl.when(moments > 2).then(busy / pl.col("usual_busy_pct") + 0.1)
    )
    history.add(sudden_slack_pct=pl.when(work.is_not_null()).then(100 - share * 100).fill_nan(None))
    history.add(paused=(pl.col("sudden_slack_pct") > PAUSED_PCT) | pl.col("spinning"))
    going = pl.when(~pl.col("paused")).then(moments)
    faded_mean(history, "lately_work", work, going, _LATELY_HALF_LIFE_S, "pace")
    faded_mean(history, "lately_busy_pct", busy, going, _SNAPSHOTS_HALF_LIFE_S, "pace")

    def of_usual(name: str, now: pl.Expr) -> pl.Expr:
        value = pl.when("paused").then(now).when(now.is_not_null()).then(f"lately_{name}")
        return (value / pl.col(f"usual_{name}") * 100).fill_nan(None)

    busy_share = of_usual("busy_pct", busy).clip(0, 100)
    # No work is done while no kernel runs, whatever a stale counter says.
    idle = pl.when((moments > 2) & (busy_share <= 80)).then(100 - busy_share)
    history.add(slack_pct=pl.max_horizontal(100 - of_usual("work", work), idle).clip(-100, 100))
    # Utilization is a snapshot, so each sample of a GPU that sometimes waits is a toss of a coin.
    usual_busy = pl.col("usual_busy_pct").fill_null(100)
    snapshots = (usual_busy * (100 - usual_busy)).clip(0) / moments.clip(12)
    steps = pl.col("usual_step_pct") * pl.when(moments > 2).then(1).otherwise(0.65)
    # Power also drifts with heat and with the data, which no step shows.
    steps = pl.when(pl.col("work_measure") < _BY_COUNTER).then(steps.clip(3.5)).otherwise(steps)
    history.add(
        spin_pct=(pl.col("slack_pct") - (100 - busy_share)).clip(-100, 100),
        slack_noise_pct=steps,
        steady=(usual_busy >= 80) & (steps <= 10),
        spin_noise_pct=(steps**2 + snapshots).sqrt(),
    )
