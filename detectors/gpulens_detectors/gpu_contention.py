"""Tenants compete for one saturated GPU."""

import polars as pl

from gpulens_core.settings.detectors import DetectorSettings
from gpulens_detectors.rule import Evidence, Figure, Rule, figures, phrase


def rules(settings: DetectorSettings) -> list[Rule]:
    limits = settings.sharing
    # A tenant that only holds memory competes with no one.
    tenants = pl.coalesce("busy_tenant_count", "tenant_count")
    return [
        Rule(
            name="gpu_shared",
            kind="gpu_contention",
            headline="GPU contention",
            when=(tenants >= 2) & (pl.col("activity_pct") >= limits.saturated_pct),
            group_by="run",
            hold_s=limits.hold_s,
            least_share=0.5,
            clear_s=limits.clear_s,
            evidence={
                "utilization_pct": Figure(pl.col("activity_pct"), "mean"),
                "tenant_count": Figure(tenants, "max"),
                **figures("last", "other_jobs"),
                "competing_job": Figure(pl.col("other_jobs"), "last"),
            },
            explain=_explain,
            role="brake",
        )
    ]


def _explain(evidence: Evidence) -> tuple[str, str]:
    return (
        phrase("{tenant_count} jobs take turns on a GPU that is {utilization_pct:.0f}% busy", evidence)
        + phrase("; it is shared with {other_jobs}", evidence),
        "Move one of them to a free GPU. If they were not meant to share, check CUDA_VISIBLE_DEVICES and the "
        "scheduler's device isolation.",
    )
