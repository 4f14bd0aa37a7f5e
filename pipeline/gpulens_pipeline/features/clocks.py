"""Clock speed lost, against what this same GPU does when it is cool."""

import polars as pl

from gpulens_core.settings.detectors import DetectorSettings, Slowdown
from gpulens_pipeline.features.history import History, before, faded_mean, latest, peak
from gpulens_pipeline.windows import WINDOW

COOL_HALF_LIFE_S = 600
SUSTAINED_HALF_LIFE_S = 30
NOISE_HALF_LIFE_S = 180
COOLED_DOWN_MS = 120_000
HOT_MEMORY_C = 93  # for a card that gives no limit: HBM is rated to 95
HIGHEST_TRUE_MAX_MHZ = 2050
CLOCK_STEP_MHZ = 15  # hardware that halves a clock lands this near to half
CRAWL_MHZ = 350  # no card of the last decade works this slowly


def add_clock_loss(history: History, settings: DetectorSettings) -> None:
    _add_load(history)
    _add_heat(history, settings)
    _add_top_clock(history)
    _add_power_drop(history)
    at_most_power = pl.col("loaded_power_w") >= 0.9 * pl.col("seen_power_w")
    history.carry(capped_clock_mhz=peak(pl.when(at_most_power).then("loaded_clock_mhz"), "load"))
    history.add(too_slow=_too_slow(settings.slowdown).fill_null(False))

    clock, top, usual = pl.col("loaded_clock_mhz"), pl.col("top_clock_mhz"), pl.col("usual_clock_mhz")
    flagged = pl.max_horizontal(
        "throttled_thermal_pct", "throttled_power_brake_pct", "throttled_hw_slowdown_pct", 0
    )
    unhindered = ~pl.col("hot") & (flagged == 0) & ~pl.col("too_slow")
    faded_mean(history, "usual_clock_mhz", clock, pl.when(unhindered).then("loaded_s"), COOL_HALF_LIFE_S)
    # A log that begins in the fault may learn it as usual, or have nothing at all to compare with.
    mislearnt = pl.col("too_slow") & (usual < top / 2)
    history.add(
        cool_clock_mhz=pl.when(~mislearnt & usual.is_not_null())
        .then(usual)
        .when(top > clock * 1.02)
        .then(top)
    )
    history.add(clock_loss_pct=_shortfall_pct(clock, pl.col("cool_clock_mhz")))


def _add_top_clock(history: History) -> None:
    """The fastest that this GPU or its like on the node has run; its stated maximum if far above that."""
    alike = pl.col("loaded_clock_mhz").median().over(*WINDOW, "gpu_model")
    history.carry(
        seen_clock_mhz=peak(
            pl.max_horizontal("clock_top_mhz", pl.when(pl.col("gpu_model").is_not_null()).then(alike))
        )
    )
    seen, stated = pl.col("seen_clock_mhz"), pl.col("sm_clock_max_mhz")
    # Data-centre cards reach their stated maximum. A laptop may state 3,105 MHz and run at 1,000.
    expected = stated * pl.when(stated <= HIGHEST_TRUE_MAX_MHZ).then(0.75).otherwise(0.27)
    history.add(top_clock_mhz=pl.when(seen < expected).then(stated).otherwise(seen))


def _too_slow(limits: Slowdown) -> pl.Expr:
    clock, power, activity = pl.col("loaded_clock_mhz"), pl.col("loaded_power_w"), pl.col("activity_pct")
    near_limit = power >= 0.8 * pl.col("power_limit_w")
    # Under its ordinary cap a card can run at 40% of its top clock. But real power makes heat.
    capped = pl.coalesce(pl.col("throttled_power_cap_pct") > 0, near_limit, True)
    phantom_power = ((power >= 250) & (pl.col("temperature_c") <= 50)).fill_null(False)
    floor_pct = (
        pl.when(capped & ~phantom_power).then(limits.power_capped_clock_pct).otherwise(limits.clock_pct)
    )
    busy = pl.coalesce(activity >= 70, near_limit, phantom_power)
    slow = (clock < pl.col("top_clock_mhz") * floor_pct / 100 + CLOCK_STEP_MHZ) | (
        (clock <= CRAWL_MHZ) & (activity >= 90)
    )
    # The same power cannot make less heat than it did.
    cooled = (pl.col("temperature_max_c") <= pl.col("ceiling_c") - 10) & (
        power >= 0.9 * pl.col("seen_power_w")
    )
    slow |= (cooled & (clock < 0.7 * pl.col("capped_clock_mhz"))).fill_null(False)
    resting = (pl.col("idle_flag_pct") > 50) & (activity < 95)
    on_purpose = ((pl.col("throttled_clock_setting_pct") > 0) | resting).fill_null(False)
    return busy & slow & ~on_purpose


def _add_power_drop(history: History) -> None:
    power = pl.col("loaded_power_w")
    history.carry(last_power_w=latest(power, "load"))
    # Steps between windows measure the noise. They are capped, so that one real drop hardly counts.
    step_pct = ((power / before("last_power_w", "load") - 1).abs() * 100).clip(0, 10).fill_nan(None)
    faded_mean(history, "power_noise_pct", step_pct, pl.lit(1.0), NOISE_HALF_LIFE_S, "load")
    faded_mean(history, "recent_power_w", power, pl.col("loaded_s"), SUSTAINED_HALF_LIFE_S, "load")
    history.carry(
        peak_power_w=peak(pl.when(pl.col("power_noise_pct_weight") >= 2).then("recent_power_w"), "load")
    )
    # The peak of a noisy mean lies above the true level.
    history.add(sustained_power_w=pl.col("peak_power_w") * (1 - 0.7 * pl.col("power_noise_pct") / 100))
    history.add(power_drop_pct=_shortfall_pct(power, pl.col("sustained_power_w")))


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

    # One load's power and ceiling say nothing about the next, nor about life under another power limit.
    history.carry(
        loaded_at=latest(pl.when(pl.col("loaded_s") > 0).then("window")),
        known_limit_w=latest(pl.col("power_limit_w").round()),
    )
    rested = pl.col("window") - before("loaded_at") > COOLED_DOWN_MS
    another_limit = pl.col("known_limit_w") != before("known_limit_w")
    history.scope(
        "load", pl.col("another_run") | rested | another_limit, longest_step_s=5 * pl.col("moments")
    )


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
    history.carry(ceiling_c=peak(core, "load"))
