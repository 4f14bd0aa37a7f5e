"""A truer time limit, and a run that is slower than its earlier ones."""

from collections import defaultdict
from statistics import fmean, median

from gpulens_core.findings import cost, counted
from gpulens_core.text import duration
from gpulens_planner.advice.history import History, Run
from gpulens_planner.advice.model import Advice, advice, round_up

_HEADROOM = 1.25
_WORTH_CUTTING = 2 / 3
_SHORTEST_LIMIT_S = 900
_EXTENSION = 1.5

_FEWEST_EARLIER, _MOST_EARLIER = 4, 20
_STEADY_SPREAD = 0.25  # from the shortest to the longest, against the median
_SLOWER = 1.25
_NOTICEABLE_S = 120


def time_limit(history: History) -> Advice | None:
    limit_s = history.latest.time_limit_s
    if not limit_s:
        return None
    # What a run that was cut off needed is unknown, so only later runs can show what is enough.
    cut_off = history.last_start(lambda run: run.state == "timeout")
    if runs := history.evidence(lambda _: True, after=cut_off):
        return _shorter(history, runs, limit_s)
    return _longer(history, limit_s)


def _shorter(history: History, runs: list[Run], limit_s: float) -> Advice | None:
    longest_s = _longest_whole_s(history)
    # The further the runs are apart, the further the next may lie beyond them.
    spread_s = longest_s - median(run.limited_s for run in runs)
    advised_s = _round_limit(max(_HEADROOM * longest_s, longest_s + spread_s))
    if advised_s > _WORTH_CUTTING * limit_s:
        return None
    return advice(
        "time_limit",
        runs,
        f"Ask for {duration(advised_s)}, not {duration(limit_s)}: no run took over {duration(longest_s)}.",
        evidence={"limit_s": limit_s, "median_s": longest_s - spread_s, "longest_s": longest_s},
        saving={"reserved_h": (limit_s - advised_s) / 3600},
        method="The difference of the two limits. It frees no GPU, but a shorter job fits more gaps in the "
        "schedule, and one that hangs is ended sooner.",
        slurm=_sbatch_time(advised_s),
        kubernetes=[f"activeDeadlineSeconds: {advised_s}"],
    )


def _longest_whole_s(history: History) -> float:
    """A requeued Slurm job may resume from checkpoints. Left alone, it would need all its runs' time."""
    totals_s: defaultdict[str, float] = defaultdict(float)
    for run in history.runs:
        totals_s[(run.scheduler == "slurm" and run.job_id) or run.id] += run.limited_s
    return max(totals_s.values())


def _longer(history: History, limit_s: float) -> Advice | None:
    recent = history.runs[-_MOST_EARLIER:]
    killed = [run for run in recent if run.state == "timeout" and (run.time_limit_s or 0) >= limit_s]
    runs = history.evidence(lambda _: True)
    # A job that mostly runs into its limit is a chain of checkpoints, and means to.
    if not killed or not runs or 2 * len(killed) >= len(recent):
        return None
    longest_s = history.most(lambda run: run.limited_s)
    finished_s = max(run.limited_s for run in runs)
    # If those that finish come nowhere near the limit, the others hung, and more time would be more waste.
    if finished_s < _WORTH_CUTTING * limit_s:
        return None
    advised_s = _round_limit(max(_EXTENSION * limit_s, _HEADROOM * longest_s))
    lost_h = sum((run.gpus or 0) * run.hours for run in killed)
    return advice(
        "time_limit",
        runs,
        f"Ask for {duration(advised_s)}, not {duration(limit_s)}: {len(killed)} of the last "
        f"{counted(len(recent), 'run')} ran out of time, and others took up to {duration(finished_s)}.",
        evidence={"limit_s": limit_s, "longest_s": finished_s, "timeouts": len(killed)},
        saving={"gpu_h": lost_h / len(recent)} if lost_h else {},
        method="Estimate: the time of the runs that were cut off, over all recent runs, if they kept no "
        "checkpoint. What they needed is unknown, and the site may not allow this limit.",
        slurm=_sbatch_time(advised_s),
        kubernetes=[f"activeDeadlineSeconds: {advised_s}"],
    )


def _round_limit(seconds: float) -> int:
    return round_up(max(seconds, _SHORTEST_LIMIT_S), 300 if seconds < 7200 else 1800)


def _sbatch_time(seconds: int) -> list[str]:
    days, minutes = divmod(seconds // 60, 24 * 60)
    return [f"#SBATCH --time={f'{days}-' if days else ''}{minutes // 60:02}:{minutes % 60:02}:00"]


def slower(history: History, run: Run) -> Advice | None:
    """Only a job whose earlier runs took much the same time can be said to have slowed."""
    earlier = [
        each
        for each in history.runs
        if each.typical and each.end and each.end <= run.start and _setting(each) == _setting(run)
    ][-_MOST_EARLIER:]
    if len(earlier) < _FEWEST_EARLIER:
        return None
    times_s = sorted(each.run_s for each in earlier)
    usual_s, trimmed = median(times_s), len(times_s) // 10
    spread_s = times_s[-1 - trimmed] - times_s[trimmed]
    extra_s = run.run_s - usual_s
    if spread_s > _STEADY_SPREAD * usual_s or run.run_s <= times_s[-1]:
        return None
    if extra_s < max((_SLOWER - 1) * usual_s, 2 * spread_s, _NOTICEABLE_S):
        return None
    busy = [each.utilization_pct for each in earlier if each.utilization_pct is not None]
    summary = (
        f"Run {run.job_id or run.id} {'took' if run.end else 'has so far taken'} {duration(run.run_s)}, "
        f"{extra_s / usual_s:.0%} longer than the usual {duration(usual_s)}."
    )
    if run.lost_gpu_seconds:
        summary += f" Its findings account for {cost(run.lost_gpu_seconds)}."
    return advice(
        "slower_run",
        earlier,
        summary,
        evidence={
            "run_s": run.run_s,
            "median_s": usual_s,
            "longest_s": times_s[-1],
            "utilization_pct": run.utilization_pct,
            "usual_utilization_pct": fmean(busy) if busy else None,
        },
        saving={"gpu_h": run.gpus * extra_s / 3600} if run.gpus else {},
        method="Estimate: its GPUs times its time beyond the median, if it did the same work as the others.",
    )


def _setting(run: Run) -> tuple[object, ...]:
    return *run.shape, run.cpus, run.gpu_model, run.container
