"""A GPU works in short bursts and mostly waits, cycle after cycle, and the data does not show on what."""

from dataclasses import replace

import polars as pl

from gpulens_core.settings.detectors import DetectorSettings, Starvation
from gpulens_detectors.rule import GPU, GPU_AND_RUN, INFO, WARNING, Evidence, Figure, Rule, figures, phrase

_POOL_PCT = 75  # servers take 80 to 95% of the card for their cache
_PAUSE_CLEARS = 12


def rules(settings: DetectorSettings) -> list[Rule]:
    limits = settings.starvation
    slow, proven = pl.col("slowly_sampled"), _is_proven(limits)
    # Slow samples cannot tell a run of luck from a recovery.
    going_on = (pl.when(proven).then("recent_wait_pct").otherwise("wait_pct") >= limits.wait_pct - 5) | slow
    counts = proven & (~slow | (pl.col("wait_pct") >= 50))
    unexplained = (
        pl.col("stalled_on").is_null() & ~pl.col("lately_stalled") & (pl.col("explained_share") < 0.2)
    )
    bursts = Rule(
        name="bursts",
        kind="gpu_starvation",
        headline="GPU starvation",
        when=pl.col("rhythmic") & going_on & unexplained & ~pl.col("serving"),
        # Level 0 opens nothing, but counts toward the start and the cost.
        severity=pl.when(counts & _is_batch_work()).then(WARNING).when(counts).then(INFO).otherwise(0),
        subject=GPU_AND_RUN,
        group_by="run",
        hold_s=limits.hold_s,
        least_share=0.4,
        clear_s=limits.clear_s,
        recovered=pl.col("false_start"),
        lost_share=pl.col("wait_pct") / 100,
        evidence=figures("mean", "wait_pct", "io_stall_pct", "cpu_stall_pct", "job_cpu_used_cores")
        | figures("sum", "burst_count")
        | figures("last", "irregularity")
        | {
            "sample_interval_s": Figure(pl.col("sampled_s") / pl.col("moments"), "mean"),
            "batch_work": Figure(_is_batch_work() & proven, "max"),
        },
        explain=_explain,
        role="effect",
        shared=pl.col("run_id"),
    )
    # A job that falls silent between its spells of bursts is no better. This keeps its finding open.
    unfed = replace(
        bursts,
        name="bursts_unfed",
        when=bursts.when & proven,
        subject=GPU,
        clear_s=_PAUSE_CLEARS * limits.clear_s,
        recovered=pl.col("fed") | pl.col("reallocated") | (~slow & (pl.col("wait_pct") < 10)),
        lost_share=pl.lit(None, pl.Float64),
        priority=-1,
    )
    return [bursts, unfed]


def _is_proven(limits: Starvation) -> pl.Expr:
    cycles = pl.col("cycles")
    beyond_doubt = (cycles >= limits.cycles) & (pl.col("rhythm_wait_pct") >= limits.wait_pct)
    # Samples leave the share of waiting in doubt, but not that a job which kept its GPU busy has ceased to.
    used_to_be_fed = pl.col("fed_s") >= (0.3 * pl.col("worked_s")).clip(180)
    slow, wait = pl.col("slowly_sampled"), pl.col("rhythm_likely_wait_pct")
    changed = (cycles >= (1 - 0.4 * slow) * limits.cycles) & (wait >= limits.wait_pct - 5 - 5 * slow)
    return beyond_doubt | (used_to_be_fed & changed)


def _is_batch_work() -> pl.Expr:
    """A server between requests, a notebook and a desktop wait too, and lack nothing."""
    share, timed_s, irregularity = pl.col("reading_share"), pl.col("timed_s"), pl.col("irregularity")
    # The more it looks like a server, the longer and the more evenly it must keep time.
    pool = (pl.col("memory_used_pct") >= _POOL_PCT).fill_null(False)
    no_reads = share.is_not_null()
    # Real steps are ragged too. Requests that overlap merge, so the busier a server, the more even it looks.
    roughly = (irregularity <= 0.68 * (pl.col("rhythm_mean_wait_pct") / 100) ** 2) & (timed_s >= 1200)
    keeps_time = (
        pl.when(pool & no_reads)
        .then((irregularity <= 0.2) & (timed_s >= 600))
        .when(pool | no_reads)
        .then((irregularity <= 0.25) & (timed_s >= 300))
        .otherwise(irregularity.is_null() | (irregularity <= 0.15) | roughly)
    )
    rare = (pl.col("rhythm_mean_wait_pct") > 92) & (pl.col("bursts_per_s") < 1 / 15)
    small = (pl.col("memory_used_bytes") < 2**30).fill_null(False)
    return ((share >= 0.3).fill_null(False) | (keeps_time & ~rare)) & ~small


def _explain(evidence: Evidence) -> tuple[str, str]:
    detail = phrase("the GPU waits {wait_pct:.0f}% of the time, working in short bursts", evidence)
    # Slow samples miss bursts, and would give too long a cycle.
    if evidence["burst_count"] and evidence["sample_interval_s"] <= 3:
        detail += f" about {evidence['observed_s'] / evidence['burst_count']:.2g} s apart"
    if not evidence.get("batch_work"):
        detail += "; it may be a server or a notebook with little to do"
    elif "io_stall_pct" in evidence or "cpu_stall_pct" in evidence:
        detail += "; no stall on the host explains it"
    else:
        detail += "; the data does not show what it waits for"
    return (
        detail,
        "Profile a few steps to see what runs between the bursts. The usual causes are too few loader "
        "workers, preprocessing or offloading on the CPU, and slow reads. If it serves requests, this is "
        "only light traffic.",
    )
