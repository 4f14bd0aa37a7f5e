"""What the detectors of a GPU that waits on a host layer share."""

from collections.abc import Callable, Mapping

import polars as pl

from gpulens_core.settings.waiting import Contention
from gpulens_detectors.rule import GPU_AND_RUN, Evidence, Figure, Rule, figures, phrase

RIVAL_SHARE = 0.4  # of the node's load, for another job to be named


def stall_rule(
    layer: str,
    headline: str,
    limits: Contention,
    node_load: pl.Expr,
    evidence: Mapping[str, Figure],
    explain: Callable[[Evidence], tuple[str, str]],
) -> Rule:
    rival = pl.when(pl.col(f"{layer}_rival_load") > RIVAL_SHARE * node_load).then(f"{layer}_rival_job")
    return Rule(
        name=f"{layer}_stall",
        kind=f"{layer}_contention",
        headline=headline,
        when=pl.col("stall_cause") == layer,
        subject=GPU_AND_RUN,
        group_by="run",
        hold_s=limits.hold_s,
        clear_s=limits.clear_s,
        lost_share=pl.col("extra_wait_pct") / 100,
        evidence={
            **figures(
                "mean", "wait_pct", "usual_wait_pct", f"{layer}_stall_pct", f"wait_{layer}_correlation"
            ),
            **evidence,
            "competing_job": Figure(rival, "last"),
        },
        explain=explain,
    )


def waiting_phrase(evidence: Evidence) -> str:
    return phrase("the GPU waits {wait_pct:.0f}% of the time", evidence) + phrase(
        " (usually {usual_wait_pct:.0f}%)", evidence
    )
