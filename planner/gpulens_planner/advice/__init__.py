"""Advice for recurring jobs, from rows of `jobs`. docs/advice.md gives the rules."""

import polars as pl

from gpulens_planner.advice import gpus, host, timing
from gpulens_planner.advice.history import History, histories
from gpulens_planner.advice.model import Advice
from gpulens_planner.advice.room import CpuRoom


def advise(jobs: pl.DataFrame, room: CpuRoom, run_id: str | None = None) -> list[Advice]:
    """What frees the most GPU time comes first.

    The run that is compared with its earlier ones is the one whose `id` is `run_id`, or else the newest.
    """
    found = [advice for history in histories(jobs) for advice in _advice_for(history, room, run_id) if advice]
    return sorted(found, key=lambda advice: (advice.simulated, -advice.saving.get("gpu_h", 0) * advice.runs))


def _advice_for(history: History, room: CpuRoom, run_id: str | None) -> list[Advice | None]:
    fewer = gpus.fewer_gpus(history)
    smaller = fewer or gpus.mig_slice(history)
    judged = [
        run for run in history.runs if run.id == run_id or (not run_id and (run.typical or not run.end))
    ]
    return [
        timing.slower(history, judged[-1]) if judged else None,
        smaller,
        # These two are reckoned for the GPUs that the job has now.
        None if smaller else host.more_cpus(history, room.per_gpu(history.latest)),
        None if smaller else gpus.power_cap(history),
        host.less_memory(history),
        timing.time_limit(history),
    ]
