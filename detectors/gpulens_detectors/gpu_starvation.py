"""A GPU works in short bursts and mostly waits, cycle after cycle, and the data does not show on what."""

import polars as pl

from gpulens_core.settings.detectors import DetectorSettings
from gpulens_detectors.rule import GPU_AND_RUN, INFO, WARNING, Evidence, Figure, Rule, figures, phrase


def rules(settings: DetectorSettings) -> list[Rule]:
    limits = settings.starvation
    in_rhythm = (pl.col("cycles") >= limits.cycles) & (pl.col("rhythm_wait_pct") >= limits.wait_pct)
    # Slow samples cannot tell a run of luck from a recovery.
    going_on = (pl.col("recent_wait_pct") >= limits.wait_pct - 5) | (pl.col("moments") <= 2)
    unexplained = ~pl.col("harmed") & (pl.col("explained_share") < 0.2)
    # A desktop or a notebook looks much the same: a little memory, or a rare burst.
    rare = (pl.col("rhythm_mean_wait_pct") > 92) & (pl.col("bursts_per_s") < 1 / 15)
    doubtful = rare | (pl.col("memory_used_bytes") < 2**30)
    return [
        Rule(
            name="bursts",
            kind="gpu_starvation",
            headline="GPU starvation",
            when=in_rhythm & going_on & unexplained & ~pl.col("serving"),
            severity=pl.when(doubtful).then(INFO).otherwise(WARNING),
            subject=GPU_AND_RUN,
            group_by="run",
            hold_s=limits.hold_s,
            least_share=0.4,
            clear_s=limits.clear_s,
            lost_share=pl.col("wait_pct") / 100,
            evidence=figures("mean", "wait_pct", "io_stall_pct", "cpu_stall_pct", "job_cpu_used_cores")
            | figures("sum", "burst_count")
            | {"sample_interval_s": Figure(pl.col("sampled_s") / pl.col("moments"), "mean")},
            explain=_explain,
        )
    ]


def _explain(evidence: Evidence) -> tuple[str, str]:
    detail = phrase("the GPU waits {wait_pct:.0f}% of the time, working in short bursts", evidence)
    # Slow samples miss bursts, and would give too long a cycle.
    if evidence["burst_count"] and evidence["sample_interval_s"] <= 3:
        detail += f" about {evidence['observed_s'] / evidence['burst_count']:.2g} s apart"
    if "io_stall_pct" in evidence or "cpu_stall_pct" in evidence:
        detail += "; no stall on the host explains it"
    else:
        detail += "; the data does not show what it waits for"
    return (
        detail,
        "Profile a few steps to see what runs between the bursts. The usual causes are too few loader "
        "workers, preprocessing or offloading on the CPU, and slow reads. If it serves requests, this is "
        "only light traffic.",
    )
