"""How like its source a synthetic workload is."""

from dataclasses import dataclass

import numpy as np

from gpulens_planner.workload.measures import (
    HOUR_S,
    Floats,
    Resource,
    amounts,
    burstiness,
    correlation,
    main_resource,
    ranks,
    wall_clock_s,
)
from gpulens_planner.workload.model import Workload


@dataclass(frozen=True)
class Figures:
    jobs: int
    span_s: float
    load: float | None  # the work over the span: how many GPUs or CPUs it would keep busy
    burstiness: float
    size_run_correlation: float | None  # Spearman's


@dataclass(frozen=True)
class Fidelity:
    resource: Resource
    source: Figures
    synthetic: Figures
    ks: dict[str, float]  # Kolmogorov-Smirnov distances: run_time, size and interarrival
    load_ratio: float | None
    daily_cycle_correlation: float | None  # of the arrivals in each hour of the day
    copied_rows: int  # with a real job's time since the first, run time and size
    notes: list[str]  # on reading the source


def fidelity(source: Workload, synthetic: Workload) -> Fidelity:
    resource = main_resource(source.jobs)
    real, made = _rows(source, resource), _rows(synthetic, resource)
    clocks_s = [wall_clock_s(each, each.jobs["submit_s"].to_numpy()) for each in (source, synthetic)]
    before, after = map(_figures, (real, made), clocks_s)
    days = [np.bincount((each // HOUR_S % 24).astype(int), minlength=24).astype(float) for each in clocks_s]
    seen = set(map(tuple, real.tolist()))
    return Fidelity(
        resource=resource,
        source=before,
        synthetic=after,
        ks={
            "run_time": ks_distance(real[:, 1], made[:, 1]),
            "size": ks_distance(real[:, 2], made[:, 2]),
            "interarrival": ks_distance(*(np.diff(rows[:, 0]).round(3) for rows in (real, made))),
        },
        load_ratio=_rounded(after.load / before.load if after.load and before.load else None),
        daily_cycle_correlation=_rounded(correlation(*days)),
        copied_rows=sum(tuple(row) in seen for row in made.tolist()),
        notes=list(source.notes),
    )


def ks_distance(first: Floats, second: Floats) -> float:
    both = np.concatenate([first, second])
    below = [np.searchsorted(np.sort(each), both, side="right") / len(each) for each in (first, second)]
    return round(float(np.abs(below[0] - below[1]).max()), 4)


def _rows(workload: Workload, resource: Resource) -> Floats:
    jobs = workload.jobs
    return np.column_stack([jobs["submit_s"] - jobs["submit_s"][0], jobs["run_s"], amounts(jobs, resource)])


def _figures(rows: Floats, clock_s: Floats) -> Figures:
    submit_s, run_s, sizes = rows.T
    return Figures(
        jobs=len(rows),
        span_s=float(submit_s[-1]),
        load=_rounded(float(sizes @ run_s / submit_s[-1]) if submit_s[-1] else None),
        burstiness=round(burstiness(clock_s), 2),
        size_run_correlation=_rounded(correlation(ranks(sizes), ranks(run_s))),
    )


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 4)
