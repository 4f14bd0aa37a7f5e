"""How a GPU stands against its own past: what no job's peculiarities can blur."""

from collections.abc import Sequence

import polars as pl

from gpulens_pipeline.features.history import History, before, keep, total

_LONGEST_STEP_MS = 600_000
_STEADY_PCT, _STEADY_SHARE = 80, 0.85
# A run's yardstick is this stretch of its first steady work. It then stands still, so a fault cannot move it.
_SETTLED_S, _MEASURED_S = 30, 150
_SAME_WORK_POINTS = 7
_SAME_CLOCK_PCT = 3
_FALL_PCT = 10


def add_replay_rate(history: History) -> None:
    history.carry(kept_window=keep(pl.col("window")), kept_replays=keep(pl.col("pcie_replay_count")))
    step_ms = pl.col("window") - before("kept_window")
    replays = pl.col("pcie_replay_count") - before("kept_replays")
    known = (replays >= 0) & step_ms.is_between(1, _LONGEST_STEP_MS)  # the counter restarts with the driver
    history.add(pcie_replays_per_s=pl.when(known).then(replays / step_ms * 1000))


def add_power_rise(history: History, work: Sequence[str]) -> None:
    """Add `power_rise_pct` where a run does the same work as early on, and `own_` changes of the `work`."""
    memory = pl.col("memory_used_bytes")
    history.carry(kept_run_id=keep(pl.col("run_id")), kept_memory_bytes=keep(memory))
    another_program = ~(memory / before("kept_memory_bytes")).is_between(0.8, 1.25) & (memory > 0)
    history.scope("program", pl.col("run_id").ne_missing(before("kept_run_id")) | another_program)

    steady = (pl.col("activity_pct") >= _STEADY_PCT) & pl.col("run_id").is_not_null()
    history.carry(steady_s=total(pl.when(steady).then("sampled_s"), "program"))
    history.carry(begun_s=total(pl.when(pl.col("steady_s") > 0).then("sampled_s"), "program"))
    early = steady & pl.col("steady_s").is_between(_SETTLED_S, _MEASURED_S, closed="right")
    compared = (*work, "sm_clock_mhz", "power_w")
    history.carry(
        **{f"early_{name}": total(pl.when(early).then(name), "program") for name in compared},
        **{f"early_{name}_count": total(early & pl.col(name).is_not_null(), "program") for name in compared},
    )

    def usual(name: str) -> pl.Expr:
        count = pl.col(f"early_{name}_count")
        return pl.when(count > 0, pl.col("steady_s") > _MEASURED_S).then(pl.col(f"early_{name}") / count)

    def rise_pct(name: str) -> pl.Expr:
        return pl.when(usual(name) > 0).then((pl.col(name) / usual(name) - 1) * 100)

    history.add(**{f"own_{name}": pl.col(name) - usual(name) for name in work})
    gaps = [pl.col(f"own_{name}") for name in work]
    # Activity alone says too little about the work.
    same_work = (pl.max_horizontal(gap.abs() for gap in gaps) <= _SAME_WORK_POINTS) & (
        pl.sum_horizontal(gap.is_not_null() for gap in gaps) > 1
    )
    # A faster clock explains a rise, and a fall is a stall, a hang or a new power limit.
    unexplained = (rise_pct("sm_clock_mhz").fill_null(0) < _SAME_CLOCK_PCT) & (
        rise_pct("power_w") > -_FALL_PCT
    )
    # Of work that comes in bursts, the windows that look steady are luck.
    mostly_steady = pl.col("steady_s") >= _STEADY_SHARE * pl.col("begun_s")
    history.add(
        power_rise_pct=pl.when(steady, mostly_steady, same_work, unexplained).then(rise_pct("power_w"))
    )
