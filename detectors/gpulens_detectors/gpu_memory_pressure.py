"""GPU memory is growing toward the limit, or hit it."""

import polars as pl

from gpulens_core.settings.detectors import DetectorSettings, GpuMemory
from gpulens_core.text import duration, size
from gpulens_detectors.ramps import due, unhurried
from gpulens_detectors.rule import INFO, WARNING, Evidence, Figure, Rule, critical_if, figures

_LEAST_RISES = 5
_LEAST_STEADY_RISES = 3
_DOUBT = "may be an out-of-memory error, or only the end of a job that was nearly full"


def rules(settings: DetectorSettings) -> list[Rule]:
    limits, left = settings.gpu_memory, pl.col("memory_exhaustion_s")
    climbs, ramps = _climbs(limits), _ramps(limits)
    proven = (climbs | ramps) & (left <= limits.horizon_s)
    growing = Rule(
        name="memory_growth",
        kind="gpu_memory_pressure",
        headline="GPU memory is filling up",
        when=proven | _cannot_wait(),
        severity=critical_if(proven & (left <= limits.critical_s)),
        group_by="run",
        clear_s=2 * limits.clear_s,  # some leaks grow only once an epoch
        recovered=pl.col("reallocated"),
        evidence=figures(
            "last", "memory_used_pct", "memory_used_bytes", "memory_growth_bytes_per_s", "memory_exhaustion_s"
        )
        | {"growing_s": Figure(_growing_s(), "last")},
        explain=_explain_growth,
        shared=pl.col("run_id"),
    )
    hit = Rule(
        name="memory_full",
        kind="gpu_memory_pressure",
        headline="GPU memory ran out",
        when=pl.col("collapsed_from_pct") >= limits.full_pct,
        severity=pl.when("pressed").then(WARNING).otherwise(INFO),
        group_by="run",
        owner_prefix="late_",
        clear_s=limits.clear_s,
        evidence={
            "memory_used_pct": Figure(pl.col("collapsed_from_pct"), "max"),
            "capacity_bytes": Figure(pl.col("capacity_bytes"), "last"),
            "inferred": Figure(pl.lit(True), "last"),
            "pressed": Figure(pl.col("pressed"), "max"),
        },
        explain=_explain_hit,
        priority=1,
        role="fatal",
        shared=pl.col("late_run_id"),
    )
    return [growing, hit]


def _growing_s() -> pl.Expr:
    """For how long it has grown at about its present rate. A pause ends a ramp, but not its climb."""
    climb_s, ramp_s = pl.col("climb_s"), pl.col("ramp_s")
    alike = (pl.col("climb_bytes") / climb_s / pl.col("memory_growth_bytes_per_s")).is_between(0.75, 1.25)
    of_ramp = pl.when(alike).then(pl.max_horizontal(ramp_s, climb_s)).otherwise(ramp_s)
    return pl.when(pl.col("ramp_left_s") >= 0).then(of_ramp).otherwise(climb_s)


def _has_grown(name: str, share: float) -> pl.Expr:
    """A pool that sits just under the limit and creeps by a few MiB would look minutes from death."""
    return pl.col(f"{name}_bytes") >= share * pl.col("capacity_bytes")


def _watched(seconds: str, limits: GpuMemory) -> pl.Expr:
    """An allocator settles over a job's first minutes. Where there is time to spare, wait for it to slow."""
    settling = (pl.col("flat_s") < 60) & (pl.col("ramp_evenness").fill_null(0) < 0.95)
    patience_s = pl.when(settling).then((pl.col("memory_exhaustion_s") / 3).clip(0, 300))
    return pl.col(seconds) >= pl.max_horizontal(limits.growing_s, patience_s)


def _climbs(limits: GpuMemory) -> pl.Expr:
    steady = (pl.col("climb_rises") >= _LEAST_RISES) & (pl.col("steady_rises") >= _LEAST_STEADY_RISES)
    lasting = _watched("climb_s", limits) & ~pl.col("levelling_off")
    return pl.col("climbing") & steady & lasting & _has_grown("climb", 0.02)


def _ramps(limits: GpuMemory) -> pl.Expr:
    lasting = _watched("ramp_s", limits) & (pl.col("ramp_steps") >= _LEAST_RISES - 1)
    return pl.col("ramp_left_s").is_not_null() & lasting & _has_grown("ramp", 0.02)


def _cannot_wait() -> pl.Expr:
    """Growth that has gone on since the job's start may be its start-up, so it must be dead straight."""
    straight = (pl.col("ramp_evenness") >= 0.95) & (pl.col("ramp_steps") >= 3) & (pl.col("ramp_s") >= 60)
    unlike_start_up = (pl.col("flat_s") >= 60) | straight
    return due("ramp") & unhurried("ramp") & unlike_start_up & _has_grown("ramp", 0.01)


def _explain_growth(evidence: Evidence) -> tuple[str, str]:
    return (
        f"it has grown by {size(evidence['memory_growth_bytes_per_s'] * 60)} a minute for "
        f"{duration(evidence['growing_s'])}, to {evidence['memory_used_pct']:.0f}%, and at that rate "
        "is full in "
        f"{duration(evidence['memory_exhaustion_s'])}",
        "Have the job save a checkpoint now. Then look for tensors kept from step to step, such as a list of "
        "losses that were not detached, or a cache without a bound.",
    )


def _explain_hit(evidence: Evidence) -> tuple[str, str]:
    reading = "points to an out-of-memory error" if evidence.get("pressed") else _DOUBT
    return (
        f"it rose to {evidence['memory_used_pct']:.0f}% and was freed moments later, which {reading}",
        "Check the job's log for the error. Mend the leak if memory crept up; otherwise lower the "
        "batch size or "
        "sequence length, or use a GPU with more memory.",
    )
