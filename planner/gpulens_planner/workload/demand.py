"""The capacity that a workload calls for: what it would hold if no job ever waited."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from gpulens_planner.workload.measures import Floats, Resource, amounts

_PERIODS = 200
_FEWEST_TO_TELL, _LATE_FIRST_END = 20, 0.05
_NEWS_LAG_S = 900  # a running job is written again every ten minutes


@dataclass(frozen=True)
class Period:
    start_s: float  # since the first submission
    mean: float
    peak: float


@dataclass(frozen=True)
class Demand:
    """Over the time that `over_time` covers, which ends with the last submission."""

    installed: float | None
    largest_job: float
    mean: float  # with less than this, the queue grows without end
    p95: float  # enough for 95% of the time
    p99: float
    peak: float
    over_time: list[Period]


def demand(jobs: pl.DataFrame, nodes: pl.DataFrame, resource: Resource) -> Demand | None:
    sizes, run_s = amounts(jobs, resource), jobs["run_s"].to_numpy()
    if not (sizes * run_s).any():
        return None
    submit_s = jobs["submit_s"].to_numpy() - jobs["submit_s"][0]
    edges_s = np.linspace(*_complete_part_s(submit_s, submit_s + run_s), _PERIODS + 1)
    changes = np.concatenate([sizes, -sizes, np.zeros(len(edges_s))])
    times_s, which = np.unique(np.concatenate([submit_s, submit_s + run_s, edges_s]), return_inverse=True)
    held = np.cumsum(np.bincount(which, changes)).round(6).clip(0)
    within = (edges_s[0] <= times_s) & (times_s <= edges_s[-1])
    times_s, held = times_s[within], held[within]
    lasts_s = np.diff(times_s, append=edges_s[-1])
    firsts = np.searchsorted(times_s, edges_s[:-1])
    means = np.add.reduceat(held * lasts_s, firsts) / np.diff(edges_s)
    periods = np.column_stack([edges_s[:-1], means, np.maximum.reduceat(held, firsts)]).round(3)
    return Demand(
        installed=nodes.select((pl.col("count") * pl.col(resource).cast(pl.Float64)).sum()).item() or None,
        largest_job=float(sizes.max()),
        mean=round(float(means.mean()), 3),
        p95=_enough_for(0.95, held, lasts_s),
        p99=_enough_for(0.99, held, lasts_s),
        peak=float(held.max()),
        over_time=[Period(*row) for row in periods.tolist()],
    )


def held_on(jobs: pl.DataFrame) -> pl.DataFrame:
    """Unfinished jobs last for as long as they are known to be there, up to the last submission.

    Moved back to their submission with their time so far, they would end early, and demand seem to collapse.
    """
    run_s, submit_s = pl.col("run_s"), pl.col("submit_s")
    heard_s = pl.col("wait_s").fill_null(0) + run_s + _NEWS_LAG_S
    longer_s = pl.max_horizontal(run_s, pl.min_horizontal(heard_s, submit_s.max() - submit_s + 1))
    return jobs.with_columns(run_s=pl.when("unfinished").then(longer_s).otherwise(run_s))


def _complete_part_s(submit_s: Floats, end_s: Floats) -> tuple[float, float]:
    """What drains after the last submission would pass for a lull.

    So would the time before an export's period, of which it has only the jobs that lasted into that period.
    """
    first_end_s, last_s = end_s.min(), submit_s[-1] or end_s.max()
    is_export = len(submit_s) >= _FEWEST_TO_TELL and _LATE_FIRST_END * last_s < first_end_s < last_s
    return (first_end_s if is_export else 0), last_s


def _enough_for(share: float, held: Floats, lasts_s: Floats) -> float:
    return float(np.quantile(held, share, weights=lasts_s, method="inverted_cdf"))
