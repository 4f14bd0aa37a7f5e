"""Fewer GPUs, a MIG slice, and a lower power cap."""

from statistics import fmean, median

from gpulens_core.findings import counted
from gpulens_core.text import size
from gpulens_planner.advice.history import FEWEST_RUNS, History, Run
from gpulens_planner.advice.model import Advice, advice, pod_resources, round_up
from gpulens_planner.slices import is_slice, slices_of

_NO_CONTEXT_BYTES = 32 * 2**20  # any program that opens a GPU takes more
_MEMORY_HEADROOM = 1.1
_SM_HEADROOM = 1.25
_POWER_HEADROOM = 1.1
_WORTH_CAPPING = 0.85
_LOWEST_CAP = 0.6  # of the limit: many cards accept nothing much lower
_WORTH_SAVING = 0.95  # of the energy
_J_PER_KWH = 3.6e6


def fewer_gpus(history: History) -> Advice | None:
    latest = history.latest
    runs = history.evidence(lambda run: run.watched and run.gpus_used is not None)
    if not (runs and latest.gpus and latest.node_count) or is_slice(latest.gpu_model):
        return None
    used = int(history.most(lambda run: run.gpus_used))
    opened = any(run.gpu_memory_peak_bytes is None for run in runs) or (
        history.most(lambda run: run.gpu_memory_peak_bytes) > _NO_CONTEXT_BYTES
    )
    # All the working GPUs may have been on one node, so each node keeps that many.
    per_node = max(used, int(opened))
    spared = latest.gpus - per_node * latest.node_count
    if spared <= 0:
        return None
    wanted = counted(per_node, "GPU") + " on each node" * (latest.node_count > 1) if per_node else "no GPU"
    return advice(
        "fewer_gpus",
        runs,
        f"Ask for {wanted}, not {latest.gpus / latest.node_count:.3g}: "
        + (f"no run has worked on more than {used}." if used else "no run has done real work on a GPU."),
        evidence={"gpus": latest.gpus, "gpus_used": used},
        saving={"gpu_h": spared * fmean(run.hours for run in runs)},
        method="Estimate: the GPUs given up, times the mean run time. If the job was meant to use them all, "
        "mend its launcher instead. CPUs and memory that are asked for per GPU shrink with them.",
        slurm=[f"#SBATCH --gpus-per-node={per_node}  # in place of --gpus or --gres; keep any type"]
        if per_node
        else ["# Remove --gpus or --gres=gpu, and choose a partition without GPUs."],
        kubernetes=pod_resources("nvidia.com/gpu", per_node),
    )


def mig_slice(history: History) -> Advice | None:
    latest = history.latest
    runs = history.evidence(
        lambda run: (
            run.watched
            and run.gpu_model == latest.gpu_model
            and run.gpu_memory_peak_bytes is not None
            and run.sm_active_peak_pct is not None
        )
    )
    # Slices cannot work together as GPUs do.
    if not runs or latest.gpus != 1 or history.most(lambda run: run.gpus_used) > 1:
        return None
    peak_bytes, sm_pct = history.most(lambda run: run.gpu_memory_peak_bytes), history.most(_sm_needed_pct)
    for part in slices_of(latest.gpu_model or "", runs[-1].gpu_memory_total_bytes or 0):
        if (
            _MEMORY_HEADROOM * peak_bytes <= part.memory_bytes
            and _SM_HEADROOM * sm_pct <= 100 * part.sm_share
        ):
            return advice(
                "mig_slice",
                runs,
                f"Ask for a {part.name} slice, not a whole GPU: no run has needed over {size(peak_bytes)} "
                f"or {sm_pct:.0f}% of the SMs.",
                evidence={"gpu_memory_peak_bytes": peak_bytes, "sm_needed_pct": sm_pct},
                saving={"gpu_h": (1 - 1 / part.per_card) * fmean(run.hours for run in runs)},
                method=f"Estimate: {part.per_card} such slices fit on a card, and the job keeps its pace. A "
                "slice also has less memory bandwidth, so time one run. The site must offer the slice.",
                slurm=[f"#SBATCH --gres=gpu:{part.name}:1  # `sinfo -o %G` shows the site's name for it"],
                kubernetes=pod_resources(f"nvidia.com/mig-{part.name}", 1, "in place of nvidia.com/gpu"),
            )
    return None


def _sm_needed_pct(run: Run) -> float:
    """A low mean may be bursts that fill the card, so it is also taken over the time that kernels ran."""
    while_busy = 100 * (run.sm_active_pct or 0) / max(run.utilization_pct or 0, 1)
    if run.sm_active_pct is None:  # all that is known is that kernels ran
        while_busy = 100 if run.utilization_pct else 0
    return min(max(run.sm_active_peak_pct or 0, while_busy), 100)


def power_cap(history: History) -> Advice | None:
    latest = history.latest
    runs = history.evidence(
        lambda run: run.watched and run.power_limit_w and run.gpu_model == latest.gpu_model
    )
    if not (runs and latest.power_limit_w) or is_slice(latest.gpu_model):
        return None
    return _tried_cap(runs, latest.power_limit_w) or _unreached_cap(history, runs, latest.power_limit_w)


def _tried_cap(runs: list[Run], limit_w: float) -> Advice | None:
    """Where the job has run under a lower cap, there is no need to guess."""
    by_cap: dict[int, list[Run]] = {}
    for run in runs:
        if run.energy_j and run.gpus:
            by_cap.setdefault(round(run.power_limit_w or 0), []).append(run)
    present = by_cap.get(round(limit_w), [])
    if len(present) < FEWEST_RUNS:
        return None
    run_s, energy_j = _medians(present)
    for cap_w, capped in sorted(by_cap.items()):
        capped_s, capped_j = _medians(capped)
        as_fast = capped_s <= run_s and max(r.run_s for r in capped) <= max(r.run_s for r in present)
        if (
            cap_w < limit_w
            and len(capped) >= FEWEST_RUNS
            and as_fast
            and capped_j <= _WORTH_SAVING * energy_j
        ):
            return advice(
                "power_cap",
                capped + present,
                f"Cap its GPUs at {cap_w} W, not {limit_w:.0f}: {len(capped)} runs at that cap took no "
                f"longer, on {1 - capped_j / energy_j:.0%} less energy.",
                evidence={"limit_w": limit_w, "cap_w": cap_w, "median_s": run_s, "capped_median_s": capped_s},
                saving={"energy_kwh": (energy_j - capped_j) / _J_PER_KWH},
                method="Estimate: the difference of the median energies, if all runs did the same work.",
                slurm=_cap_lines(cap_w),
                kubernetes=_cap_lines(cap_w),
            )
    return None


def _medians(runs: list[Run]) -> tuple[float, float]:
    """Time and energy, with the energy of unsampled time taken at the run's mean power."""
    energies = ((run.energy_j or 0) * (run.gpus or 0) * run.run_s / (run.gpu_time_s or 1) for run in runs)
    return median(run.run_s for run in runs), median(energies)


def _unreached_cap(history: History, runs: list[Run], limit_w: float) -> Advice | None:
    peak_w = history.most(lambda run: run.power_peak_w)
    cap_w = round_up(max(_POWER_HEADROOM * peak_w, _LOWEST_CAP * limit_w), 10)
    if any(run.power_peak_w is None for run in runs) or cap_w > _WORTH_CAPPING * limit_w:
        return None
    return advice(
        "power_cap",
        runs,
        f"Cap its GPUs at {cap_w} W, not {limit_w:.0f}: none has drawn over {peak_w:.0f} W.",
        evidence={"limit_w": limit_w, "cap_w": cap_w, "peak_w": peak_w},
        saving={"power_budget_w": (limit_w - cap_w) * (runs[-1].gpus or 0)},
        method="The difference of the two caps, on all its GPUs. A cap that is never reached saves no "
        "energy: it frees power that is held in reserve.",
        slurm=_cap_lines(cap_w),
        kubernetes=_cap_lines(cap_w),
    )


def _cap_lines(cap_w: int) -> list[str]:
    return [f"nvidia-smi --id=GPU-UUID --power-limit={cap_w}  # as root, for each GPU; undo it afterwards"]
