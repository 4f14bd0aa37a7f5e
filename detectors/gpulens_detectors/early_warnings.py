"""Hardware that still works, and is getting worse: its cooling, or its memory."""

from functools import partial

import polars as pl

from gpulens_core.records import EventKind
from gpulens_core.settings.detectors import DetectorSettings, Faults
from gpulens_core.text import duration
from gpulens_detectors.rule import Evidence, Figure, Rule, figures

_CLEAN_LOAD_S = 3600
_FEWEST_ERROR_WINDOWS = 3.5  # one particle can flip many bits, but only once
_PACE_KNOWN_S = 3 * 3600

_warning = partial(
    Rule,
    kind="hardware_fault",
    headline="Early hardware warning",
    group_by="subject",
    clear_s=None,
    priority=1,
)


def rules(settings: DetectorSettings) -> list[Rule]:
    return [_cooling_rule(settings.faults), _corrected_errors_rule(settings.faults)]


def _cooling_rule(limits: Faults) -> Rule:
    excess, excused, pace = pl.col("excess_heat_c"), pl.col("excused_heat_c"), pl.col("warming_c_per_s")
    left_s = pl.when((pl.col("warming_s") >= _PACE_KNOWN_S) & (pace > 0)).then(
        pl.col("thermal_margin_c").clip(0) / pace
    )
    # Its peers may only have got cooler.
    hotter_than_before = pl.col("gained_heat_c") >= limits.excess_heat_c / 2
    return _warning(
        name="cooling_decay",
        when=(excess - excused >= limits.excess_heat_c) & hotter_than_before,
        hold_s=limits.cooling_hold_s,
        least_share=0.5,
        recovered=excess + excused < limits.excess_heat_c / 3,  # another job is no repair
        ended_by=(EventKind.REBOOT,),
        evidence=figures("last", "excess_heat_c", "temperature_c", "power_w", "thermal_margin_c")
        | {"throttles_in_s": Figure(left_s, "last"), "early_warning": Figure(pl.lit("cooling"), "last")},
        explain=_explain_cooling,
    )


def _explain_cooling(evidence: Evidence) -> tuple[str, str]:
    detail = (
        f"its cooling has degraded: it runs {evidence['excess_heat_c']:.0f} °C hotter than it used to at "
        f"{evidence['power_w']:.0f} W, beyond any change in the node's other GPUs, and is at "
        f"{evidence['temperature_c']:.0f} °C"
    )
    if evidence.get("throttles_in_s"):
        detail += f"; at this pace and load it throttles in about {duration(evidence['throttles_in_s'])}"
    return (
        detail,
        "Nothing is slowed yet. At the next maintenance, have this GPU's heat sink, thermal paste, fan or "
        "coolant flow checked.",
    )


def _corrected_errors_rule(limits: Faults) -> Rule:
    new = pl.col("new_corrected_count")
    frequent = pl.col("corrected_per_hour") >= limits.corrected_errors_per_hour
    return _warning(
        name="corrected_errors",
        when=(new > 0) & frequent & (pl.col("corrected_windows") >= _FEWEST_ERROR_WINDOWS),
        recovered=pl.col("clean_load_s") >= _CLEAN_LOAD_S,
        ended_by=(EventKind.GPU_RESET, EventKind.REBOOT),
        evidence={
            "early_warning": Figure(pl.lit("corrected_errors"), "last"),
            "corrected_errors": Figure(new, "sum"),
            "load_s": Figure(pl.col("load_since_error_s"), "sum"),
            "peak_errors_per_s": Figure(new / pl.col("load_since_error_s"), "max"),
            **figures("last", "ecc_corrected_count", "remapped_correctable_count"),
        },
        explain=_explain_errors,
    )


def _explain_errors(evidence: Evidence) -> tuple[str, str]:
    per_hour = evidence["corrected_errors"] / max(evidence["load_s"], 1) * 3600
    rate = f"{per_hour / 3600:,.0f} a second" if per_hour >= 36_000 else f"{per_hour:,.0f} an hour"
    return (
        f"its memory keeps making errors that ECC corrects, about {rate} under load",
        "No result is wrong yet, but uncorrected errors often follow. Have its job save checkpoints, then "
        "reset the GPU so that weak rows are remapped. If the errors return, run the vendor's diagnostics.",
    )
