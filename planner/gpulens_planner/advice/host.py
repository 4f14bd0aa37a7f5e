"""Less host memory, and more CPUs for the loader."""

import math
from statistics import fmean

from gpulens_core.text import size
from gpulens_planner.advice.history import History, Run
from gpulens_planner.advice.model import Advice, advice, pod_resources
from gpulens_planner.slices import GIB

_MEMORY_HEADROOM = 1.3  # for a spike between two samples, and some page cache
_WORTH_CUTTING = 2 / 3
_WORTH_FREEING_BYTES = 4 * GIB
# Accounting samples every 30 s by default, so it misses the peak of a shorter run.
_SHORTEST_MEASURED_S = 60
_SATURATED = 0.85
_MOST_GROWTH = 2
_FULLY_BUSY_PCT = 95


def less_memory(history: History) -> Advice | None:
    asked = _asked_bytes(history.latest)
    runs = history.evidence(
        lambda run: (
            run.host_memory_peak_bytes
            and run.run_s >= _SHORTEST_MEASURED_S
            and (run.watched or run.gpu_time_s is None)
        ),
        after=history.last_start(_lacked_memory),
    )
    # Page cache counts against the request, and a job that waits for storage needs all it has.
    if not asked or not runs or any(run.bottleneck == "io" for run in history.runs):
        return None
    peak = history.most(lambda run: run.host_memory_peak_bytes)
    too_little = history.most(lambda run: _asked_bytes(run) if _lacked_memory(run) else None)
    advised_gib = math.ceil(_MEMORY_HEADROOM * max(peak, too_little) / GIB) + 1
    freed = asked - advised_gib * GIB
    if advised_gib * GIB > _WORTH_CUTTING * asked or freed < _WORTH_FREEING_BYTES:
        return None
    return advice(
        "less_memory",
        runs,
        f"Ask for {advised_gib} GiB of memory on each node, not {asked / GIB:,.0f}: "
        f"no run was seen to use over {size(peak)}.",
        evidence={"requested_bytes": asked, "peak_bytes": peak},
        saving={"memory_gib_h": freed / GIB * fmean((run.node_count or 1) * run.hours for run in runs)},
        method="Estimate: the memory freed, times the mean run time. Peaks are sampled and leave out page "
        "cache, so keep more if the job reads the same files again and again.",
        slurm=[f"#SBATCH --mem={advised_gib}G  # in place of any --mem-per-cpu or --mem-per-gpu"],
        kubernetes=pod_resources("memory", f"{advised_gib}Gi"),
    )


def _asked_bytes(run: Run) -> float | None:
    return (
        run.memory_requested_bytes / run.node_count if run.memory_requested_bytes and run.node_count else None
    )


def _lacked_memory(run: Run) -> bool:
    return run.state == "out_of_memory" or run.bottleneck == "memory"


def more_cpus(history: History, most_per_gpu: int) -> Advice | None:
    latest = history.latest
    runs = history.evidence(lambda run: run.cpu_used_cores is not None and run.cpus == latest.cpus)
    if not (latest.gpus and latest.cpus and runs):
        return None
    # With CPUs to spare, the cause is a neighbour or too few workers, and more would not help.
    starved = [
        run
        for run in runs
        if (run.cpu_used_cores or 0) >= _SATURATED * latest.cpus
        and (run.bottleneck == "cpu" or run.utilization_pct is None)
        and run.gpus_used in (None, run.gpus)
    ]
    if 2 * len(starved) <= len(runs):
        return None
    busy = [run.utilization_pct for run in starved if run.utilization_pct is not None]
    busy_pct = fmean(busy) if busy else None
    growth = min(_MOST_GROWTH, _FULLY_BUSY_PCT / busy_pct) if busy_pct else _MOST_GROWTH
    has = latest.cpus / latest.gpus
    advised = min(math.ceil(has * growth), most_per_gpu)
    if advised <= has:
        return None
    faster = min(advised / has, growth)
    gpu_h = latest.gpus * fmean(run.hours for run in starved)
    return advice(
        "more_cpus",
        starved,
        f"{'Ask for' if busy else 'Try'} {advised} CPUs for each GPU, not {has:.3g}, and as many loader "
        f"workers: {len(starved)} of {len(runs)} runs kept all their CPUs busy"
        + (f" while the GPUs worked {busy_pct:.0f}% of the time." if busy else "."),
        evidence={
            "cpus": latest.cpus,
            "cpu_used_cores": fmean(run.cpu_used_cores or 0 for run in starved),
            "utilization_pct": busy_pct,
        },
        saving={"gpu_h": gpu_h * (1 - 1 / faster)} if busy else {},
        method="Estimate, at best: the job speeds up in step with its CPUs until its GPUs are 95% busy."
        if busy
        else "No estimate: the GPUs were not measured, so it is not known that they waited.",
        slurm=[f"#SBATCH --cpus-per-gpu={advised}  # in place of --cpus-per-task"],
        kubernetes=pod_resources("cpu", advised * latest.gpus_per_node),
    )
