"""A node or a job's cgroup is stalling on memory, growing toward its limit or near it, or had an OOM kill."""

import polars as pl

from gpulens_core.records import EventKind
from gpulens_core.settings.detectors import DetectorSettings, HostMemory
from gpulens_core.text import duration, size
from gpulens_detectors.ramps import due, unhurried
from gpulens_detectors.rule import GPU_AND_RUN, Evidence, Figure, Rule, critical_if, figures, phrase

_FIGURES = figures("max", "job_memory_pct", "node_memory_pct", "job_memory_limit_bytes")
# A job that fills its own limit does so on all of its nodes. A full node is that node's trouble.
_OWN_RUN = pl.when(pl.col("job_memory_pct") > pl.col("node_memory_pct").fill_null(0)).then("run_id")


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
        shared=_OWN_RUN,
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
        priority=2,
        role="brake",
        shared=_OWN_RUN,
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
        priority=3,
        role="fatal",
        shared=pl.col("run_id"),
    )
    return [*_growth_rules(limits), nearly_full, stalling, killed]


def _growth_rules(limits: HostMemory) -> list[Rule]:
    def rule(ramp: str, when: pl.Expr, whose: str, priority: int, shared: pl.Expr) -> Rule:
        seconds = pl.col(f"{ramp}_s")
        return Rule(
            name=f"host_memory_{ramp}",
            kind="host_memory_pressure",
            headline="Host memory is filling up",
            when=when,
            subject=GPU_AND_RUN,
            per_gpu=False,
            clear_s=limits.clear_s,
            evidence=_FIGURES
            | {
                "memory_growth_bytes_per_s": Figure(pl.col(f"{ramp}_bytes") / seconds, "last"),
                "memory_exhaustion_s": Figure(pl.col(f"{ramp}_left_s"), "last"),
                "growing_s": Figure(seconds, "last"),
            },
            explain=lambda evidence: _explain_growth(whose, evidence),
            priority=priority,
            shared=shared,
        )

    job_left_s, job_s = pl.col("job_ramp_left_s"), pl.col("job_ramp_s")
    # Caches come and go, so growth is believed for no more than four times as long as it has lasted.
    proven = (job_s >= 180) & (job_left_s <= (4 * job_s).clip(0, limits.horizon_s))
    job = _is_leak("job_ramp", pl.col("job_capacity_bytes"), proven, least_pct=0)
    # Whenever a job starts, its node's memory climbs.
    node = _is_leak("node_ramp", pl.col("host_memory_total_bytes"), pl.lit(False), least_pct=50)
    return [
        rule("job_ramp", job, "the job's", 1, pl.col("run_id")),
        rule("node_ramp", node, "the node's", -1, pl.lit(None, pl.String)),
    ]


def _is_leak(ramp: str, capacity: pl.Expr, proven: pl.Expr, least_pct: int) -> pl.Expr:
    """Growth that has never paused since the job's start is taken for a cache, until little room is left."""
    used_pct = 100 - pl.col(f"{ramp}_room") / capacity * 100
    urgent = due(ramp) & (unhurried(ramp) | (pl.col(f"{ramp}_s") >= 120))
    after_rest = (pl.col(f"{ramp}_rested_s") >= 60) & (used_pct >= least_pct) & (proven | urgent)
    return (after_rest | (urgent & (used_pct >= 75))) & (pl.col(f"{ramp}_bytes") >= 0.03 * capacity)


def _explain_growth(whose: str, evidence: Evidence) -> tuple[str, str]:
    return (
        f"{whose} memory, page cache aside, has grown by {size(evidence['memory_growth_bytes_per_s'] * 60)} "
        f"a minute for {duration(evidence['growing_s'])}, and at that rate runs out in "
        f"{duration(evidence['memory_exhaustion_s'])}",
        "Have the job save a checkpoint now. Then find the process that grows (ps aux --sort=-rss): often "
        "it is loader workers that copy the data set, or a cache without a bound.",
    )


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
        "Give the job more memory or fewer loader workers; if it had no limit of its own, find what filled "
        "the node. If it is still running, check that it still makes progress.",
    )
