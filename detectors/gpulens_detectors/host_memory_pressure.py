"""A node or a job's cgroup is stalling on memory, nearing its limit, or had an OOM kill."""

import polars as pl

from gpulens_core.records import EventKind
from gpulens_core.settings.detectors import DetectorSettings
from gpulens_detectors.rule import GPU_AND_RUN, Evidence, Rule, critical_if, figures, phrase

_FIGURES = figures("max", "job_memory_pct", "node_memory_pct", "job_memory_limit_bytes")


def rules(settings: DetectorSettings) -> list[Rule]:
    limits = settings.host_memory
    fullest = pl.max_horizontal("job_memory_pct", "node_memory_pct")
    nearly_full = Rule(
        name="host_memory_full",
        kind="host_memory_pressure",
        headline="Host memory is nearly full",
        when=fullest >= limits.full_pct,
        subject=GPU_AND_RUN,
        per_gpu=False,
        hold_s=limits.hold_s,
        clear_s=limits.clear_s,
        evidence=_FIGURES,
        explain=lambda evidence: (f"{_fullness(evidence)}, page cache aside", _action(evidence)),
    )
    stalling = Rule(
        name="host_memory_stall",
        kind="host_memory_pressure",
        headline="Host memory pressure",
        when=pl.col("stalled_on") == "memory",
        severity=critical_if(
            (pl.col("host_memory_pressure_full_pct") >= limits.critical_stall_pct)
            & (pl.col("node_memory_pct") >= limits.full_pct)
        ),
        subject=GPU_AND_RUN,
        per_gpu=False,
        hold_s=limits.hold_s,
        clear_s=limits.clear_s,
        lost_share=pl.when(pl.col("stall_cause") == "memory").then(pl.col("extra_wait_pct") / 100),
        evidence=_FIGURES
        | figures(
            "mean", "memory_stall_pct", "wait_pct", "host_major_faults_per_s", "host_swap_in_bytes_per_s"
        ),
        explain=_explain_stall,
        priority=1,
    )
    killed = Rule(
        name="oom_kill",
        kind="host_memory_pressure",
        headline="Out of host memory",
        source="events",
        when=pl.col("kind") == EventKind.OOM_KILL,
        subject=pl.col("run_id"),
        per_gpu=False,
        clear_s=limits.clear_s,
        evidence=figures("last", "cgroup", "detail"),
        explain=_explain_kill,
        priority=2,
    )
    return [nearly_full, stalling, killed]


def _job_is_fuller(evidence: Evidence) -> bool:
    return bool(evidence.get("job_memory_pct", 0) > evidence.get("node_memory_pct", 0))


def _fullness(evidence: Evidence) -> str:
    if _job_is_fuller(evidence):
        return phrase("the job holds {job_memory_pct:.0f}% of its memory limit", evidence)
    return phrase("{node_memory_pct:.0f}% of the node's memory is in use", evidence)


def _action(evidence: Evidence) -> str:
    if _job_is_fuller(evidence):
        return "Give the job more memory, or use fewer loader workers or less prefetching."
    return "Find the largest processes on the node (ps aux --sort=-rss), and stop, move or limit them."


def _explain_stall(evidence: Evidence) -> tuple[str, str]:
    stall = phrase("tasks stall on memory {memory_stall_pct:.0f}% of the time", evidence)
    return "; ".join(filter(None, [stall, _fullness(evidence)])), _action(evidence)


def _explain_kill(evidence: Evidence) -> tuple[str, str]:
    victims = "a process" if evidence["count"] == 1 else f"{evidence['count']} processes"
    return (
        f"the kernel killed {victims}" + phrase(" in cgroup {cgroup}", evidence),
        "See whether the job survived. Give it more memory or fewer loader workers; if it had no "
        "limit of its "
        "own, find what filled the node.",
    )
