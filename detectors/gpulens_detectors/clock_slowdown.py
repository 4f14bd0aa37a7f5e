"""A power brake, a hardware slowdown, or a busy, cool GPU at a fraction of its clock."""

import polars as pl

from gpulens_core.settings.detectors import DetectorSettings
from gpulens_detectors import clock_loss
from gpulens_detectors.rule import INFO, WARNING, Evidence, Rule, critical_if, figures, phrase

_BRAKE = pl.col("throttled_power_brake_pct").fill_null(0)
_HEAT = pl.col("throttled_thermal_pct").fill_null(0)
# The driver sets this flag along with the one for heat, and for a moment whenever it changes clocks.
_NOT_HEAT = pl.coalesce(pl.col("throttled_thermal_pct") == 0, ~pl.col("hot"))
_HARDWARE = pl.when(_NOT_HEAT).then("throttled_hw_slowdown_pct").fill_null(0)
_FLAGGED = pl.max_horizontal(_BRAKE, _HARDWARE)


def rules(settings: DetectorSettings) -> list[Rule]:
    limits, loss = settings.slowdown, pl.col("clock_loss_pct")
    flagged = Rule(
        name="slowdown_flag",
        kind="clock_slowdown",
        headline="Clock slowdown",
        when=(_FLAGGED > 0) & clock_loss.AT_WORK,
        share=_FLAGGED / 100,
        severity=critical_if(
            pl.coalesce(loss >= 25, _BRAKE > 0),
            pl.when((loss < 3) & (_BRAKE == 0)).then(INFO).otherwise(WARNING),
        ),
        hold_s=limits.hold_s,
        clear_s=limits.clear_s,
        lost_share=clock_loss.LOST_SHARE,
        evidence=clock_loss.EVIDENCE
        | figures("max", "throttled_power_brake_pct", "throttled_hw_slowdown_pct"),
        explain=_explain_flag,
        role="brake",
        # A feed or a rack's power shelf serves many nodes.
        shared=pl.when(_BRAKE > 0).then(pl.lit("power brake")),
        together_s=15,
        priority=1,
    )
    inferred = Rule(
        name="slowdown_inferred",
        kind="clock_slowdown",
        headline="Clock slowdown",
        when=(_FLAGGED == 0) & (_HEAT == 0) & ~pl.col("hot") & pl.col("too_slow"),
        share=pl.col("loaded_share"),
        hold_s=limits.inferred_hold_s,
        clear_s=limits.clear_s,
        lost_share=clock_loss.LOST_SHARE,
        evidence=clock_loss.EVIDENCE | figures("mean", "utilization_pct"),
        explain=_explain_inferred,
        role="brake",
        # Without flags, a brake shows as a slow clock at low power. A card that caps itself does so alone.
        shared=pl.when(pl.col("loaded_power_w") < 0.8 * pl.col("power_limit_w")).then(pl.lit("power brake")),
        together_s=15,
    )
    return [flagged, inferred]


def _explain_flag(evidence: Evidence) -> tuple[str, str]:
    if evidence.get("throttled_power_brake_pct"):
        return (
            "the chassis has pulled the power brake" + clock_loss.clock_phrase(evidence),
            "Check the node's power supplies and feeds, and the BMC's event log. Drain the node until the "
            "brake is released.",
        )
    return (
        "the hardware slows it, and not for heat" + clock_loss.clock_phrase(evidence),
        "Check the GPU's power cables and the power supplies, and the BMC's event log. Drain the "
        "node if it goes on.",
    )


def _explain_inferred(evidence: Evidence) -> tuple[str, str]:
    state = phrase(" at only {temperature_c:.0f} °C", evidence) + phrase(" and {power_w:.0f} W", evidence)
    return (
        f"it is busy{state}, yet runs at a fraction of its speed" + clock_loss.clock_phrase(evidence),
        "Look for locked clocks or a lowered power limit (nvidia-smi -q -d CLOCK,POWER). If there are none, "
        "reset the GPU; if it stays slow, have its power delivery checked or the card replaced.",
    )
