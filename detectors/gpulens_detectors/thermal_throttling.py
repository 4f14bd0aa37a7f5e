"""Heat is costing clock speed: by the driver's flag, or inferred where a log has no flags."""

import polars as pl

from gpulens_core.settings.detectors import DetectorSettings, Thermal
from gpulens_detectors import clock_loss
from gpulens_detectors.rule import INFO, WARNING, Evidence, Figure, Rule, critical_if, figures, phrase

_COLD_C = 60
_LOSS = pl.col("clock_loss_pct")
_FLAGGED = pl.col("throttled_thermal_pct")
_EVIDENCE = (
    clock_loss.EVIDENCE
    | figures("max", "temperature_max_c", "memory_temperature_c")
    | figures("min", "thermal_margin_c")
    | figures("mean", "power_drop_pct", "fan_pct", "peer_temperature_gap_c")
)


def rules(settings: DetectorSettings) -> list[Rule]:
    limits = settings.thermal
    # A clock that fell while power held fell for the power cap, under a heavier load.
    power_held = pl.coalesce(
        pl.col("loaded_power_w") >= 0.9 * pl.col("power_limit_w"), pl.col("power_drop_pct") < 10, False
    )
    severe = _LOSS.ge(limits.critical_loss_pct) & ~power_held
    # Some laptops' drivers keep the flag set on a cold GPU.
    cold = (pl.col("temperature_max_c") < _COLD_C) & ~pl.col("hot_memory")
    harmless = (_LOSS < 1) | (cold & (_LOSS.fill_null(0) < 10))
    flagged = Rule(
        name="thermal_flag",
        kind="thermal_throttling",
        headline="Thermal throttling",
        when=(_FLAGGED > 0) & clock_loss.AT_WORK,
        share=_FLAGGED / 100,
        severity=critical_if(
            severe | (pl.col("throttled_hw_thermal_pct") > 0),
            pl.when(harmless).then(INFO).otherwise(WARNING),
        ),
        hold_s=limits.hold_s,
        least_share=0.1,
        clear_s=limits.clear_s,
        lost_share=clock_loss.LOST_SHARE,
        evidence=_EVIDENCE
        | figures("max", "throttled_hw_thermal_pct")
        | {"inferred": Figure(pl.lit(False), "last")},
        explain=_explain,
        role="brake",
        priority=1,
    )
    inferred = Rule(
        name="thermal_inferred",
        kind="thermal_throttling",
        headline="Thermal throttling",
        when=_FLAGGED.is_null() & _pinned_and_giving_way(limits),
        share=pl.col("loaded_share"),
        # Without utilization, a job that has merely ended on a hot card can look the same.
        severity=critical_if(severe & pl.col("activity_pct").is_not_null()),
        least_windows=6,
        hold_s=limits.inferred_hold_s,
        least_share=0.2,
        clear_s=limits.clear_s,
        lost_share=clock_loss.LOST_SHARE,
        evidence=_EVIDENCE | {"inferred": Figure(pl.lit(True), "last")},
        explain=_explain,
        role="brake",
    )
    return [flagged, inferred]


def _pinned_and_giving_way(limits: Thermal) -> pl.Expr:
    """Under a power cap the clock falls and power holds; under a lighter load power falls and the clock
    holds. Only heat lowers both, and it does so at the highest temperature that the GPU reaches."""
    below_ceiling = pl.col("ceiling_c") - pl.col("temperature_max_c")
    # Hard throttling makes the temperature swing.
    pinned = (below_ceiling <= 2) | ((below_ceiling <= 8) & (_LOSS >= 10)) | pl.col("hot_memory")
    power = pl.col("loaded_power_w")
    # These two serve a log that begins already throttled, and one without power.
    far_from_cap = (power < 0.9 * pl.col("power_limit_w")) | power.is_null()
    very_hot = pl.coalesce(
        pl.col("thermal_margin_c") <= 1, pl.col("temperature_max_c") >= limits.hot_c + 5
    ) | pl.col("hot_memory")
    dropped = pl.col("power_drop_pct") >= pl.max_horizontal(
        limits.power_drop_pct, 1.5 * pl.col("power_noise_pct")
    )
    of_limit_pct = pl.col("recent_power_w") / pl.col("power_limit_w") * 100
    at_cap = (of_limit_pct >= 98 - 2 * pl.col("power_noise_pct")).fill_null(False)
    gave_way = (dropped & ~at_cap) | (far_from_cap & very_hot & (_LOSS >= 10))
    return pl.col("hot") & pinned & _LOSS.ge(limits.clock_loss_pct) & gave_way


def _explain(evidence: Evidence) -> tuple[str, str]:
    heat = phrase(" at {temperature_max_c:.0f} °C", evidence) + phrase(
        " (memory {memory_temperature_c:.0f} °C)", evidence
    )
    if evidence["inferred"]:
        cause = f"inferred without driver flags, from a temperature pinned{heat}"
        cause += phrase(" while power is {power_drop_pct:.0f}% down", evidence)
    else:
        who = (
            "the hardware's emergency brake slows"
            if evidence.get("throttled_hw_thermal_pct")
            else "the driver slows"
        )
        cause = f"{who} it for heat{heat}"
    if evidence.get("peer_temperature_gap_c", 0) >= 8:
        action = phrase(
            "It runs {peer_temperature_gap_c:.0f} °C above its neighbours: have this GPU's heat sink, fan or "
            "coolant flow checked.",
            evidence,
        )
    else:
        action = "Check the node's fans, airflow and inlet temperature."
    action += " Until then move long jobs away, or lower the power limit (nvidia-smi -pl)."
    if evidence["inferred"]:
        action += " To confirm, log clocks_event_reasons.active too."
    return cause + clock_loss.clock_phrase(evidence), action
