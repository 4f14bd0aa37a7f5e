"""What the detectors of a GPU that waits on a host layer share."""

from collections.abc import Callable, Mapping

import polars as pl

from gpulens_core.settings.waiting import Contention
from gpulens_detectors.rule import GPU_AND_RUN, Evidence, Figure, Rule, figures, phrase

RIVAL_SHARE = 0.4  # of the node's load, for another job to be named
_HEAVY_BYTES_PER_S = 200e6


def stall_rule(
    layer: str,
    headline: str,
    limits: Contention,
    node_load: pl.Expr,
    evidence: Mapping[str, Figure],
    explain: Callable[[Evidence], tuple[str, str]],
    shared: pl.Expr,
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
            **figures("mean", "lost_work_pct"),
            **evidence,
            "competing_job": Figure(rival, "last"),
        },
        explain=explain,
        role="brake",
        shared=shared,
    )


def suspect_rule(kind: str, source: str, shared: pl.Expr, troubled: pl.Expr, hold_s: float) -> Rule:
    """A node that asks far more of a shared `source` than it did before the trouble, when others get less."""
    load, calm = pl.col(f"{source}_load"), pl.col(f"{source}_calm_load")
    # The counters are the node's. Of several jobs on it, one that came with the trouble is to blame.
    named = (pl.col("node_jobs") == 1) | (load >= 10 * calm.fill_null(0))
    return Rule(
        name=f"{source}_suspect",
        kind=kind,
        headline="",
        when=troubled & (load >= _HEAVY_BYTES_PER_S) & (load >= 2 * calm.fill_null(0)),
        subject=pl.col("run_id"),
        hold_s=hold_s / 2,
        clear_s=hold_s,
        evidence={
            "competing_job": Figure(pl.when(named).then("job"), "last"),
            "load_bytes": Figure(load * pl.col("sampled_s"), "sum"),
            "load_bytes_per_s": Figure(load, "mean"),
        },
        explain=lambda _: ("", ""),
        role="aside",
        shared=shared,
    )


def waiting_phrase(evidence: Evidence) -> str:
    # A few snapshots of utilization can miss all of a mild wait.
    if evidence.get("wait_pct", 0) - evidence.get("usual_wait_pct", 0) < evidence.get("lost_work_pct", 0) / 2:
        return phrase("the GPU gets {lost_work_pct:.0f}% less done", evidence) or "the GPU waits"
    return phrase("the GPU waits {wait_pct:.0f}% of the time", evidence) + phrase(
        " (usually {usual_wait_pct:.0f}%)", evidence
    )
