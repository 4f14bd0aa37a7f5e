"""Clock speed lost, against what this same GPU does when it is cool."""

import polars as pl

from gpulens_core.settings.detectors import DetectorSettings
from gpulens_pipeline.features.history import History, faded_mean, peak

COOL_HALF_LIFE_S = 600
SUSTAINED_HALF_LIFE_S = 30
HOT_MEMORY_C = 93  # for a card that gives no limit: HBM is rated to 95


def add_clock_loss(history: History, settings: DetectorSettings) -> None:
    _add_load(history)
    _add_heat(history, settings)
    clock, power, loaded_s = pl.col("loaded_clock_mhz"), pl.col("loaded_power_w"), pl.col("loaded_s")

    # Consumer cards state a maximum that they never reach, so what was seen comes first.
    history.carry(seen_clock_mhz=peak(pl.col("clock_top_mhz")))
    seen, stated = pl.col("seen_clock_mhz"), pl.col("sm_clock_max_mhz")
    history.add(top_clock_mhz=pl.when(seen < 0.75 * stated).then(stated).otherwise(seen))

    flagged = pl.max_horizontal(
        "throttled_thermal_pct", "throttled_power_brake_pct", "throttled_hw_slowdown_pct", 0
    )
    slow = clock < pl.col("top_clock_mhz") * settings.slowdown.clock_pct / 100
    unhindered = ~pl.col("hot") & (flagged == 0) & ~slow
    faded_mean(history, "usual_clock_mhz", clock, pl.when(unhindered).then(loaded_s), COOL_HALF_LIFE_S)
    history.add(cool_clock_mhz=pl.coalesce("usual_clock_mhz", "top_clock_mhz"))

    faded_mean(history, "recent_power_w", power, loaded_s, SUSTAINED_HALF_LIFE_S, "run")
    settled = pl.col("recent_power_w_weight") >= SUSTAINED_HALF_LIFE_S / 2
    history.carry(sustained_power_w=peak(pl.when(settled).then("recent_power_w"), "run"))
    history.add(
        clock_loss_pct=_shortfall_pct(clock, pl.col("cool_clock_mhz")),
        power_drop_pct=_shortfall_pct(power, pl.col("sustained_power_w")),
    )


def _shortfall_pct(value: pl.Expr, reference: pl.Expr) -> pl.Expr:
    return pl.when(reference > 0).then(((1 - value / reference) * 100).clip(0, 100))


def _add_load(history: History) -> None:
    """Where a log has no utilization, power that stays high shows the load."""
    history.carry(seen_power_w=peak(pl.col("power_w"), "run"))
    unknown = pl.col("activity_pct").is_null()
    drawing = unknown & (pl.col("power_min_w") >= pl.col("seen_power_w") / 2)
    history.add(
        loaded_share=pl.when(unknown).then(drawing.cast(pl.Float64)).otherwise("loaded_share"),
        loaded_clock_mhz=pl.when(drawing).then("sm_clock_mhz").otherwise("loaded_clock_mhz"),
        loaded_power_w=pl.when(drawing).then("power_w").otherwise("loaded_power_w"),
    )
    history.add(loaded_s=pl.col("loaded_share") * pl.col("sampled_s"))


def _add_heat(history: History, settings: DetectorSettings) -> None:
    thermal = settings.thermal
    core, memory = pl.col("temperature_c"), pl.col("memory_temperature_c")
    history.add(thermal_margin_c=pl.coalesce("thermal_margin_c", pl.col("temperature_limit_c") - core))
    hot_core = pl.coalesce(
        pl.col("thermal_margin_c") <= thermal.hot_margin_c, pl.col("temperature_max_c") >= thermal.hot_c
    )
    hot_memory = pl.coalesce(
        pl.col("memory_temperature_limit_c") - memory <= thermal.hot_margin_c, memory >= HOT_MEMORY_C
    ).fill_null(False)
    history.add(hot=hot_core.fill_null(False) | hot_memory, hot_memory=hot_memory)
    history.carry(ceiling_c=peak(core, "run"))
