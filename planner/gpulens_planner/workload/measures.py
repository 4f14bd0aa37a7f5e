"""What describing a workload and comparing two have in common."""

from datetime import timedelta
from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gpulens_planner.workload.model import Workload

Floats = NDArray[np.float64]
Resource = Literal["gpus", "cpus"]

HOUR_S, DAY_S, WEEK_S = 3600, 86_400, 7 * 86_400
AMOUNTS: dict[Resource, pl.Expr] = {
    "gpus": pl.col("gpus") * pl.col("gpu_share").fill_null(1),
    "cpus": pl.col("cpus"),
}


def main_resource(jobs: pl.DataFrame) -> Resource:
    """What sizes and load are counted in."""
    return "gpus" if (jobs["gpus"] > 0).any() or jobs["cpus"].is_null().all() else "cpus"


def amounts(jobs: pl.DataFrame, resource: Resource) -> Floats:
    return jobs.select(AMOUNTS[resource].fill_null(0)).to_series().to_numpy()


def hours(resource: Resource) -> pl.Expr:
    """Null if no job says how much it had."""
    held = AMOUNTS[resource] * pl.col("run_s")
    return pl.when(held.is_not_null().any()).then(held.sum() / HOUR_S)


def wall_clock_s(workload: Workload, submit_s: Floats) -> Floats:
    """Since the midnight that began the first Monday, by the site's clocks. With no calendar, as they are."""
    if (origin := workload.origin) is None:
        return submit_s
    # Clocks change on a quarter of an hour, so one look-up serves all the jobs of a quarter.
    epoch_s = origin.timestamp() + submit_s
    quarters, which = np.unique(epoch_s // 900 * 900, return_inverse=True)
    offsets = (origin.fromtimestamp(each, origin.tzinfo).utcoffset() or timedelta() for each in quarters)
    local_s = epoch_s + np.array([offset.total_seconds() for offset in offsets])[which]
    since_a_monday_s: Floats = local_s + 3 * DAY_S  # 1970 began on a Thursday
    return since_a_monday_s - float(since_a_monday_s.min()) // WEEK_S * WEEK_S


def hourly_counts(clock_s: Floats) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Every hour from the first arrival to the last, by its number; and the arrivals in it."""
    hour = (clock_s // HOUR_S).astype(np.int64)
    return np.arange(hour.min(), hour.max() + 1), np.bincount(hour - hour.min())


def burstiness(clock_s: Floats) -> float:
    """The variance of the hourly count over its mean: 1 for arrivals at random."""
    counts = hourly_counts(clock_s)[1]
    return float(counts.var() / counts.mean())


def correlation(first: Floats, second: Floats) -> float | None:
    """None where either does not vary."""
    if len(first) < 2 or not (np.ptp(first) and np.ptp(second)):
        return None
    return float(np.corrcoef(first, second)[0, 1])


def ranks(values: Floats) -> Floats:
    return pl.Series(values).rank().to_numpy()
