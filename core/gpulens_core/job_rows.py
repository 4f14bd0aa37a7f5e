"""The columns of `jobs` that a scheduler's word fills, whether it came live or from accounting."""

from typing import Any

from gpulens_core.scheduling import QUEUED, SchedulerJob

_COPIED = (
    *("scheduler", "run_id", "job_id", "job", "user", "account", "partition", "namespace", "state", "reason"),
    *("submitted", "end", "time_limit_s", "node_count", "gpus", "gpu_model", "cpus", "container"),
)


def job_id(cluster: str, run_id: str) -> str:
    return f"{cluster}/{run_id}"


def said_columns(job: SchedulerJob) -> dict[str, Any]:
    """Those that the scheduler knows. Times are in microseconds."""
    said = {name: getattr(job, name) for name in _COPIED} | {
        "start": None if job.state == QUEUED else job.start,  # which is only an estimate
        "nodes": sorted(job.nodes) or None,
        "memory_requested_bytes": whole(job.memory_bytes),
        "host_memory_peak_bytes": whole(job.host_memory_peak_bytes),
    }
    return {name: value for name, value in said.items() if value is not None}


def durations(row: dict[str, Any], until_us: int | None) -> dict[str, float]:
    """`wait_s`, `run_s` and `gpu_allocated_s`, as far as they are known, for a job that ran until then."""
    start, submitted, found = row.get("start"), row.get("submitted"), {}
    if start is not None and submitted is not None:
        found["wait_s"] = max(start - submitted, 0) / 1e6
    if start is not None and until_us is not None:
        found["run_s"] = max(until_us - start, 0) / 1e6
        if row.get("gpus") is not None:
            found["gpu_allocated_s"] = row["gpus"] * found["run_s"]
    return found


def accounted_cores(job: SchedulerJob, run_s: float | None) -> float | None:
    """Accounting counts only the steps that have ended, so a running job's figure means little."""
    return round(job.cpu_time_s / run_s, 3) if job.cpu_time_s and job.end and run_s else None


def whole(amount: float | None) -> int | None:
    """For a column of 64-bit integers."""
    return None if amount is None else min(round(amount), 2**62)
