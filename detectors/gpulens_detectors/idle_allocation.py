"""A job has held GPUs without using them for a long time."""

import polars as pl

from gpulens_core.settings.detectors import DetectorSettings
from gpulens_core.text import duration, size
from gpulens_detectors.rule import INFO, WARNING, Evidence, Figure, Rule, figures, phrase


def rules(settings: DetectorSettings) -> list[Rule]:
    # Activity counters can stick at 0 under load, so only power confirms them.
    doubtful = pl.col("serving") | pl.col("power_w").is_null()
    return [
        Rule(
            name="idle",
            kind="idle_allocation",
            headline="Idle allocation",
            when=pl.col("idle"),
            severity=pl.when(doubtful).then(INFO).otherwise(WARNING),
            group_by="run",
            hold_s=settings.idle.hold_s,
            least_share=0.1,  # blips hardly set it back: only work does, which is a recovery
            clear_s=settings.idle.clear_s,
            recovered=pl.col("idleness_ends"),
            lost_share=pl.lit(1.0),
            evidence=figures("mean", "power_w")
            | figures("last", "memory_used_bytes", "process_count", "serving")
            | {"working_gpus": Figure(pl.when(pl.col("run_id").is_not_null()).then("working_gpus"), "last")},
            explain=_explain,
            role="effect",
            shared=pl.col("run_id"),
        )
    ]


def _explain(evidence: Evidence) -> tuple[str, str]:
    detail = f"held without work for {duration(evidence['observed_s'])}"
    detail += phrase(" at {power_w:.0f} W", evidence) or " (no power reading confirms it)"
    if evidence.get("process_count") == 0:
        detail += ", with no program on the GPU"
    elif evidence.get("memory_used_bytes"):
        detail += f", with {size(evidence['memory_used_bytes'])} in use"
    if working := evidence.get("working_gpus"):
        others = "1 other GPU of the job works" if working == 1 else f"{working} other GPUs of the job work"
        return (
            f"{detail}, while {others} on this node",
            "Have the job ask for fewer GPUs, or launch a process for each: see its world size and "
            "CUDA_VISIBLE_DEVICES.",
        )
    if evidence["serving"]:
        return f"{detail}; it is a server without requests", "If it is not meant to stand by, scale it down."
    return (
        detail,
        "Ask the owner whether it is still needed: it may be a forgotten notebook or shell, or a program "
        "that is stuck or runs on the CPU. If not, end it.",
    )
