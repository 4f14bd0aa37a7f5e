"""The part of a workload that the simulator plays."""

import polars as pl

from gpulens_core.errors import UserError
from gpulens_core.findings import counted
from gpulens_core.records import MAX_LABEL_CHARS
from gpulens_core.text import duration
from gpulens_planner.workload.measures import main_resource
from gpulens_planner.workload.model import Workload
from gpulens_producers.simulator.scenario import Submission
from gpulens_producers.simulator.sharing import layouts_for


def excerpt(workload: Workload, length_s: float, gpus: int) -> tuple[tuple[Submission, ...], list[str]]:
    """From its middle job on, since a trace begins with an empty cluster; and notes on what was done."""
    resource, submit_s = main_resource(workload.jobs), workload.jobs["submit_s"]
    # Where few jobs have GPUs, the middle of them all may be days from the nearest that has.
    playable_s = submit_s.filter(workload.jobs[resource] > 0)
    middle_s = playable_s[len(playable_s) // 2] if len(playable_s) else 0
    from_s = max(submit_s[0], min(middle_s, submit_s[-1] - length_s))
    jobs = workload.jobs.select(
        pl.col("submit_s") - from_s,
        "run_s",
        pl.col(resource).ceil().cast(pl.Int64).fill_null(0).alias("gpus"),
        "time_limit_s",
        pl.col("name", "user", "group").str.head(MAX_LABEL_CHARS),
    ).filter(pl.col("submit_s") < length_s, pl.col("submit_s") + pl.col("run_s") > 0)
    asked = [Submission(*row) for row in jobs.filter(pl.col("gpus") > 0).rows()]
    sizes = {size for shares in layouts_for(asked, gpus) for size, _ in shares}
    if not (played := tuple(job for job in asked if job.gpus in sizes)):
        raise UserError(
            f"No GPU job of that part of the workload fits on {counted(gpus, 'healthy GPU')}. "
            "Raise --gpus or --duration."
        )
    notes = [
        f"Playing {counted(len(played), 'job')}, from {duration(from_s - submit_s[0])} into the workload."
    ]
    if resource == "cpus":
        notes.append("It has no GPUs, so each of its processors is played as one.")
    if without := jobs.height - len(asked):
        notes.append(f"Left out {counted(without, 'job')} without GPUs.")
    if unplaced := len(asked) - len(played):
        notes.append(f"Left out {counted(unplaced, 'job')} of sizes that there is no room for. Raise --gpus.")
    return played, notes
