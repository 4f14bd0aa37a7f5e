"""GPU memory is growing toward the limit, or hit it."""

import polars as pl

from gpulens_core.settings.detectors import DetectorSettings
from gpulens_core.text import duration, size
from gpulens_detectors.rule import Evidence, Figure, Rule, critical_if, figures

_LEAST_RISES = 5
_LEAST_STEADY_RISES = 3


def rules(settings: DetectorSettings) -> list[Rule]:
    limits, left = settings.gpu_memory, pl.col("memory_exhaustion_s")
    steady = (pl.col("climb_rises") >= _LEAST_RISES) & (pl.col("steady_rises") >= _LEAST_STEADY_RISES)
    # A pool that sits just under the limit and creeps by a few MiB would otherwise look minutes from death.
    real = pl.col("climb_bytes") >= 0.02 * pl.col("capacity_bytes")
    growing = Rule(
        name="memory_growth",
        kind="gpu_memory_pressure",
        headline="GPU memory is filling up",
        when=pl.col("climbing")
        & steady
        & real
        & (pl.col("climb_s") >= limits.growing_s)
        & (left <= limits.horizon_s),
        severity=critical_if(left <= limits.critical_s),
        group_by="run",
        clear_s=2 * limits.clear_s,  # some leaks grow only once an epoch
        recovered=pl.col("reallocated"),
        evidence=figures(
            "last", "memory_used_pct", "memory_used_bytes", "memory_growth_bytes_per_s", "memory_exhaustion_s"
        )
        | {"growing_s": Figure(pl.col("climb_s"), "last")},
        explain=_explain_growth,
    )
    hit = Rule(
        name="memory_full",
        kind="gpu_memory_pressure",
        headline="GPU memory ran out",
        when=pl.col("collapsed_from_pct") >= limits.full_pct,
        group_by="run",
        owner_prefix="late_",
        clear_s=limits.clear_s,
        evidence={
            "memory_used_pct": Figure(pl.col("collapsed_from_pct"), "max"),
            "capacity_bytes": Figure(pl.col("capacity_bytes"), "last"),
            "inferred": Figure(pl.lit(True), "last"),
        },
        explain=_explain_hit,
        priority=1,
    )
    return [growing, hit]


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
    return (
        f"it rose to {evidence['memory_used_pct']:.0f}% and was freed moments later, which points to an "
        "out-of-memory error",
        "Check the job's log for the error. Mend the leak if memory crept up; otherwise lower the "
        "batch size or "
        "sequence length, or use a GPU with more memory.",
    )
