"""A GPU that is busy waiting, and for how long it has been."""

import polars as pl

from gpulens_detectors.gang import IDLE_PCT
from gpulens_pipeline.features.history import History, before, peak, total


def add_spinning(history: History) -> None:
    """A kernel that polls for a peer keeps the GPU utilized, but moves no data and draws little power."""
    power, limit = pl.col("power_w"), pl.col("power_limit_w")
    moving = pl.max_horizontal("dram_active_pct", "memory_busy_pct")
    history.carry(top_moving_pct=peak(moving, "allocation"), top_power_w=peak(power, "allocation"))
    of_top = power / pl.col("top_power_w")
    still = (moving <= 1.5) & (pl.col("tensor_active_pct").fill_null(0) <= 0.5)
    low = ((power <= 0.4 * limit) | (of_top <= 0.6)).fill_null(power.is_null())
    # By power alone a light phase can look the same. But no work fits in a fifth, whatever counters say.
    braked = (
        pl.max_horizontal("clock_loss_pct", "throttled_hw_slowdown_pct", "throttled_thermal_pct", 0) >= 10
    )
    fallen = ~braked & (
        pl.col("power_max_w") / pl.col("top_power_w") <= pl.when(moving.is_null()).then(0.42).otherwise(0.22)
    )
    history.add(
        spinning=((pl.col("activity_pct") >= 90) & ((still & low) | fallen)).fill_null(False),
        had_worked=((of_top <= 0.6) & (pl.col("top_moving_pct").fill_null(100) >= 5)).fill_null(False),
        traffic_known=moving.is_not_null(),
    )
    # A job that has come out of a long barrier once, for a checkpoint say, will again.
    for state, now in (("spun", pl.col("spinning")), ("slept", pl.col("activity_pct") < IDLE_PCT)):
        history.scope(state, ~now.fill_null(False) | pl.col("reallocated"))
        history.carry(**{f"{state}_s": total(pl.when(now & pl.col("started")).then("sampled_s"), state)})
        history.carry(**{f"longest_{state}_s": peak(pl.when(~now).then(before(f"{state}_s")), "allocation")})
    history.add(
        longest_stop_s=pl.when("spinning").then("longest_spun_s").otherwise("longest_slept_s").fill_null(0)
    )
