"""The figures by which replays are compared."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from gpulens_planner.replay.amounts import unpack
from gpulens_planner.replay.capacity import Capacities
from gpulens_planner.replay.engine import Attempt, Entry
from gpulens_planner.replay.what_if import WHOLE, WhatIf

_SLOWDOWN_BOUND_S = 10


@dataclass(frozen=True)
class Result:
    """Utilization and lost hours are of GPUs, or of CPUs where no job asks for a GPU."""

    policy: str
    what_if: str | None
    capacity: dict[str, int | None]  # over all clusters; None is unlimited
    jobs: int
    mean_wait_s: float
    p95_wait_s: float
    p99_wait_s: float
    max_wait_s: float
    mean_bounded_slowdown: float
    mean_flow_s: float
    max_flow_s: float
    utilization_pct: float | None
    fairness: float | None
    evictions: int
    lost_hours: float
    moved_jobs: int
    cloud_cost: float | None


def measure(
    policy: str,
    what_if: WhatIf,
    capacities: Capacities,
    resource: str,
    entries: Sequence[Entry],
    attempts: Sequence[Attempt],
) -> Result:
    """`resource` is the first of those in the entries' amounts."""
    homes = {entry.job: entry.home for entry in entries}
    rows = pl.DataFrame(
        {
            "user": pl.Series([each.job.user for each in attempts], dtype=pl.String),
            "wait_s": [each.start_s - each.job.submit_s for each in attempts],
            "run_s": [each.end_s - each.start_s for each in attempts],
            "held_h": [_held_h(each, resource) for each in attempts],
            "evicted": [each.evicted for each in attempts],
            "moved": [each.cluster != homes[each.job] for each in attempts],
            "cloud": [each.cluster is None for each in attempts],
        }
    )
    wait, flow, held = pl.col("wait_s"), pl.col("wait_s") + pl.col("run_s"), pl.col("held_h")
    slowdown = (flow / pl.col("run_s").clip(_SLOWDOWN_BOUND_S)).clip(1).alias("slowdown")
    finished = rows.filter(evicted=False)
    figures = finished.select(
        jobs=pl.len(),
        mean_wait_s=wait.mean(),
        p95_wait_s=wait.quantile(0.95, "linear"),
        p99_wait_s=wait.quantile(0.99, "linear"),
        max_wait_s=wait.max(),
        mean_bounded_slowdown=slowdown.mean(),
        mean_flow_s=flow.mean(),
        max_flow_s=flow.max(),
        moved_jobs=pl.col("moved").sum(),
    )
    lost_h, cloud_h, own_h = rows.select(
        lost=held.filter("evicted").sum(),
        cloud=held.filter("cloud").sum(),
        own=held.filter(cloud=False).sum(),
    ).row(0)
    capacity = _total(capacities)
    span_h = (max(each.end_s for each in attempts) - entries[0].job.submit_s) / 3600
    offered_h = span_h * (capacity[resource] or 0)
    by_user = finished.drop_nulls("user").group_by("user").agg(slowdown.mean())["slowdown"]
    return Result(
        policy=policy,
        what_if=what_if.text,
        capacity=capacity,
        **figures.with_columns(pl.col(pl.Float64).round(3)).row(0, named=True),
        utilization_pct=round(100 * own_h / offered_h, 3) if offered_h else None,
        fairness=_jain(by_user.sort().to_list()),
        evictions=rows.height - finished.height,
        lost_hours=round(lost_h, 3),
        cloud_cost=round(cloud_h * what_if.cloud.hour_price, 2) if what_if.cloud else None,
    )


def _held_h(attempt: Attempt, resource: str) -> float:
    held = unpack([resource], attempt.kept)[resource] * (attempt.end_s - attempt.start_s)
    if attempt.took_back_s is not None:
        lent = unpack([resource], attempt.job.need - attempt.kept)[resource]
        held += lent * (attempt.end_s - attempt.took_back_s)
    return held / WHOLE[resource] / 3600


def _total(capacities: Capacities) -> dict[str, int | None]:
    return {
        name: sum(has[name] for has in capacities.values()) // one
        if all(name in has for has in capacities.values())
        else None
        for name, one in WHOLE.items()
    }


def _jain(values: list[float]) -> float | None:
    """1 if all are equal, and 1/n if one of n has everything."""
    if len(values) < 2:
        return None
    return round(sum(values) ** 2 / (len(values) * sum(value**2 for value in values)), 3)
