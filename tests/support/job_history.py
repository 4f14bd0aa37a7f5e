"""Made-up rows of `jobs` and `nodes`."""

from itertools import count

from support.results import at, table

GIB, HOUR = 2**30, 3600
H100 = "NVIDIA H100 80GB HBM3"
_numbers = count(1)


def run(start_s, run_s=HOUR, **fields):
    """A completed run as accounting knows it, with a fitting request."""
    number, gpus = next(_numbers), fields.get("gpus", 1)
    row = {
        "cluster": "lab",
        "run_id": f"r{number}",
        "job_id": str(number),
        "job": "train-ranker",
        "user": "ada",
        "scheduler": "slurm",
        "state": "completed",
        "submitted": at(start_s),
        "start": at(start_s),
        "end": at(start_s + run_s),
        "run_s": run_s,
        "gpus": gpus,
        "gpu_allocated_s": gpus * run_s,
        "node_count": 1,
        "cpus": 8,
        "simulated": False,
        "revision": 1,
    } | fields
    return row | {"id": f"{row['cluster']}/{row['run_id']}"}


def watched(start_s, run_s=HOUR, **fields):
    """One that an agent saw working hard throughout."""
    gpus = fields.get("gpus", 1)
    profile = {
        "gpu_model": H100,
        "gpu_time_s": gpus * run_s,
        "gpus_used": gpus,
        "utilization_pct": 90,
        "sm_active_pct": 70,
        "sm_active_peak_pct": 85,
        "gpu_memory_peak_bytes": 60 * GIB,
        "gpu_memory_total_bytes": 81_559 * 2**20,
        "energy_j": 500 * gpus * run_s,
        "power_limit_w": 700,
        "power_peak_w": 690,
        "bottleneck": "gpu",
    }
    return run(start_s, run_s, **profile | fields)


def waiting(submitted_s, **fields):
    unknown = dict.fromkeys(("start", "end", "run_s", "gpu_allocated_s"))
    return run(submitted_s, **{"state": "queued", "reason": "Resources"} | fields) | unknown


def node(second, name, **fields):
    return {
        "ts": at(second),
        "cluster": "lab",
        "node": name,
        "simulated": False,
        "schedulable": True,
        "gpu_model": "NVIDIA-A100-SXM4-80GB",
        "gpus": 8,
        "gpus_allocated": 0,
        "cpus": 64,
        "cpus_allocated": 0,
        "memory_bytes": 512 * GIB,
        "memory_allocated_bytes": 0,
    } | fields


def jobs_of(*rows):
    return table("jobs", rows)
