"""GPUs wait, and a shortage of CPU is the cause."""

import polars as pl

from gpulens_core.settings.detectors import DetectorSettings
from gpulens_detectors.rule import Evidence, Figure, Rule, figures, phrase
from gpulens_detectors.stall import stall_rule, waiting_phrase


def rules(settings: DetectorSettings) -> list[Rule]:
    evidence = figures(
        "mean", "host_cpu_busy_pct", "job_cpu_used_cores", "job_cpu_limit_cores", "job_cpu_throttled_pct"
    )
    used, limit = pl.col("job_cpu_used_cores"), pl.col("job_cpu_limit_cores")
    at_limit = (used >= 0.85 * limit) | (pl.col("job_cpu_throttled_pct") >= 10)
    evidence["at_limit_pct"] = Figure(at_limit.fill_null(False) * 100, "mean")
    busy_cores = pl.col("host_cpu_busy_pct") / 100 * pl.col("host_cpu_count")
    limits, run = settings.contention, pl.col("run_id")
    return [stall_rule("cpu", "CPU contention", limits, busy_cores, evidence, _explain, shared=run)]


def _explain(evidence: Evidence) -> tuple[str, str]:
    detail = waiting_phrase(evidence) + phrase(
        " while tasks queue for a CPU {cpu_stall_pct:.0f}% of it", evidence
    )
    if evidence.get("at_limit_pct", 0) >= 50:
        return (
            detail + phrase("; the job is held to its {job_cpu_limit_cores:g} cores", evidence),
            "Give the job more CPUs, or do less preprocessing while it runs.",
        )
    if "competing_job" in evidence:
        return (
            detail + phrase("; job {competing_job} uses most of the CPUs", evidence),
            phrase("Move job {competing_job} or limit its CPUs.", evidence),
        )
    return (
        detail + phrase("; the node's CPUs are {host_cpu_busy_pct:.0f}% busy", evidence),
        "See what uses the node's CPUs (top), and keep loader workers and threads within the cores "
        "that the job has.",
    )
