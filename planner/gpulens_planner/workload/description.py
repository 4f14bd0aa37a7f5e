"""A workload's shape, as plain values. Each list is a small table, ready for a chart."""

from dataclasses import dataclass
from datetime import datetime

import numpy as np
import polars as pl

from gpulens_core.text import duration
from gpulens_planner.workload.classes import JobClass, classes
from gpulens_planner.workload.demand import Demand, demand, held_on
from gpulens_planner.workload.measures import (
    AMOUNTS,
    DAY_S,
    HOUR_S,
    Floats,
    Resource,
    amounts,
    burstiness,
    hourly_counts,
    hours,
    main_resource,
    wall_clock_s,
)
from gpulens_planner.workload.model import Workload

_RUN_EDGES_S = (60, 600, HOUR_S, 4 * HOUR_S, 12 * HOUR_S, DAY_S, 3 * DAY_S, 7 * DAY_S)
_LIMIT_EDGES_PCT = (1, 10, 25, 50, 75, 99)
_LIMIT_USED_PCT = (100 * pl.col("run_s") / pl.col("time_limit_s").replace(0, None)).clip(0, 100)


@dataclass(frozen=True)
class Arrivals:
    weekday: int  # 0 is Monday or, with no calendar, the trace's first day
    hour: int
    jobs_per_hour: float | None  # None for an hour that the trace does not cover


@dataclass(frozen=True)
class Band:
    """The jobs whose figure is above the last band's, and at most `up_to`."""

    up_to: float
    jobs: int
    hours: float | None


@dataclass(frozen=True)
class Spread:
    median: float
    p95: float
    most: float


@dataclass(frozen=True)
class Part:
    name: str | None
    jobs: int
    gpu_hours: float | None
    cpu_hours: float | None
    median_run_s: float


@dataclass(frozen=True)
class Description:
    jobs: int
    never_started: int  # these count in `jobs` and as arrivals, and nowhere else
    users: int | None
    start: datetime | None
    span_s: float  # from the first submission to the last
    gpu_hours: float | None
    cpu_hours: float | None
    resource: Resource  # what sizes, `hours` and `demand` count
    arrivals: list[Arrivals]
    burstiness: float
    sizes: list[Band]
    run_times: list[Band]
    limits: list[Band]  # by the percentage of its time limit that a job used
    run_s: Spread | None
    wait_s: Spread | None
    limit_used_pct: Spread | None
    kinds: list[Part]  # "gpu", "cpu_only", and None where it is not known
    clusters: list[Part]
    classes: list[JobClass]
    demand: Demand | None
    cpu_demand: Demand | None  # beside that for GPUs
    notes: list[str]


def describe(workload: Workload, *, with_classes: bool = True) -> Description:
    """It must have a job that ran. Classes take a second, most of it to import scikit-learn."""
    jobs, resource = workload.jobs, main_resource(workload.jobs)
    submit_s = np.sort(pl.concat([jobs["submit_s"], workload.unstarted["submit_s"]]).to_numpy())
    clock_s, origin = wall_clock_s(workload, submit_s), workload.origin
    totals = jobs.select(gpu_hours=hours("gpus").round(3), cpu_hours=hours("cpus").round(3))
    doublings = np.ceil(np.log2(max(amounts(jobs, resource).max(), 1)))
    kind = pl.when(pl.col("gpus") > 0).then(pl.lit("gpu")).when(gpus=0).then(pl.lit("cpu_only"))
    held = held_on(jobs)
    return Description(
        jobs=len(submit_s),
        never_started=workload.unstarted.height,
        users=jobs["user"].drop_nulls().n_unique() or None,
        start=origin and origin.fromtimestamp(origin.timestamp() + submit_s[0], origin.tzinfo),
        span_s=float(np.ptp(submit_s)),
        **totals.row(0, named=True),
        resource=resource,
        arrivals=_arrivals(clock_s),
        burstiness=round(burstiness(clock_s), 2),
        sizes=_bands(
            jobs, AMOUNTS[resource].replace(0, None), tuple(2 ** np.arange(doublings + 1)), resource
        ),
        run_times=_bands(jobs, pl.col("run_s"), _RUN_EDGES_S, resource),
        limits=_bands(jobs, _LIMIT_USED_PCT, (*_LIMIT_EDGES_PCT, 100), resource),
        run_s=_spread(jobs, pl.col("run_s")),
        wait_s=_spread(jobs, pl.col("wait_s")),
        limit_used_pct=_spread(jobs, _LIMIT_USED_PCT),
        kinds=_parts(jobs, kind),
        clusters=_parts(jobs, pl.col("cluster")),
        classes=classes(jobs, resource) if with_classes else [],
        demand=demand(held, workload.nodes, resource),
        cpu_demand=demand(held, workload.nodes, "cpus") if resource == "gpus" else None,
        notes=list(workload.notes),
    )


def run_edge(seconds: float) -> str:
    """The edge of a band of run times, in round words."""
    return {60.0: "1 min", HOUR_S: "1 h"}.get(seconds) or duration(seconds).replace(".0 ", " ")


def _arrivals(clock_s: Floats) -> list[Arrivals]:
    hour, counts = hourly_counts(clock_s)
    jobs, times = (np.bincount(hour % 168, weights, 168).tolist() for weights in (counts, None))
    return [
        Arrivals(*divmod(at, 24), round(jobs[at] / times[at], 3) if times[at] else None) for at in range(168)
    ]


def _bands(jobs: pl.DataFrame, figure: pl.Expr, edges: tuple[float, ...], resource: Resource) -> list[Band]:
    """As far as the greatest figure, which is the last band's edge if it is past all of `edges`."""
    jobs = jobs.with_columns(figure=figure).drop_nulls("figure")
    if jobs.is_empty():
        return []
    values = jobs["figure"].to_numpy()
    band = np.searchsorted(edges, values)
    held = np.bincount(band, amounts(jobs, resource) * jobs["run_s"].to_numpy() / HOUR_S).round(3).tolist()
    is_known = jobs.select(hours(resource)).item() is not None
    return [
        Band(float((*edges, values.max())[at]), count, held[at] if is_known else None)
        for at, count in enumerate(np.bincount(band).tolist())
    ]


def _spread(jobs: pl.DataFrame, figure: pl.Expr) -> Spread | None:
    values = jobs.select(figure).to_series().drop_nulls().to_numpy()
    return Spread(*np.quantile(values, [0.5, 0.95, 1]).round(3).tolist()) if len(values) else None


def _parts(jobs: pl.DataFrame, name: pl.Expr) -> list[Part]:
    parts = jobs.group_by(name=name).agg(
        jobs=pl.len(),
        gpu_hours=hours("gpus").round(3),
        cpu_hours=hours("cpus").round(3),
        median_run_s=pl.col("run_s").median(),
    )
    return [Part(**row) for row in parts.sort("name", nulls_last=True).to_dicts()]
