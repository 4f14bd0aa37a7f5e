"""Fragmentation in a store: over a period for typical jobs, and at its end for those that wait."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import polars as pl

from gpulens_core.scheduling import QUEUED
from gpulens_planner.fragmentation import NEED, NODE, REASONS, commonest, unusable
from gpulens_planner.report.period import HOUR_S, Period

HOLDS_FOR = timedelta(minutes=30)  # a row of `nodes`, unless another follows
_CLUSTER = ("simulated", "cluster")
_STATE = (
    *_CLUSTER,
    "schedulable",
    "partitions",
    "gpu_model",
    "gpus",
    "free",
    "cpus_free",
    "memory_free_bytes",
)
# Schedulers hand out whole GPUs or slices, and only jobs that want one are counted.
OBSTACLES = tuple(name for name in REASONS if name not in ("no_gpu_wanted", "partly_taken"))
FRAGMENTATION = pl.Schema(
    {
        "simulated": pl.Boolean(),
        "cluster": pl.String(),
        "demand": pl.String(),
        "jobs": pl.Int64(),
        "unit": pl.String(),
    }
    | dict.fromkeys(("capacity", "free", "unusable", "unusable_pct", *OBSTACLES), pl.Float64())
)
# No free GPU would start these.
_NOT_FOR_RESOURCES = r"(?i)held|depend|begintime|limit|gated|suspend|assoc|qos"


def node_states(nodes: pl.LazyFrame, period: Period) -> pl.LazyFrame:
    """Each state that GPU nodes were in, with its `weight` in node-hours. Give earlier rows too."""
    ts = pl.col("ts")
    ends = pl.min_horizontal(ts.shift(-1).over("cluster", "node"), ts + HOLDS_FOR)
    rows = _with_room(nodes.sort("ts").with_columns(weight=period.seconds_of(ts, ends) / HOUR_S))
    return merged(rows.filter(pl.col("weight") > 0))


def merged(states: pl.LazyFrame) -> pl.LazyFrame:
    return states.group_by(_STATE).agg(pl.col("weight").sum())


def last_states(nodes: pl.LazyFrame, period: Period) -> pl.LazyFrame:
    """The same for the end of the period, in nodes."""
    recent = nodes.filter(Period(period.until - HOLDS_FOR, period.until).holds(pl.col("ts")))
    return merged(
        _with_room(recent.sort("ts").unique(["cluster", "node"], keep="last")).with_columns(weight=1.0)
    )


def _with_room(nodes: pl.LazyFrame) -> pl.LazyFrame:
    return nodes.filter(pl.col("gpus") > 0).with_columns(
        pl.col("simulated").fill_null(False),
        free=(pl.col("gpus") - pl.col("gpus_allocated")).clip(lower_bound=0),
        cpus_free=pl.col("cpus") - pl.col("cpus_allocated"),
        memory_free_bytes=pl.col("memory_bytes") - pl.col("memory_allocated_bytes"),
    )


def fragmentation(
    states: pl.DataFrame, last: pl.DataFrame, runs: pl.DataFrame, period: Period
) -> pl.DataFrame:
    """`runs` are those of `ledger.gpu_runs`."""
    start, end = pl.col("start"), pl.col("end")
    left = pl.coalesce(start, end)
    asked = pl.coalesce("submitted", start) < period.until
    # What a job ran on is not what it asked for, so only a queued job's model counts.
    runs = runs.filter(asked).with_columns(gpu_model=pl.when(start.is_null()).then("gpu_model"))
    typical = runs.filter((end >= period.since).fill_null(True))
    queued = (pl.col("state") == QUEUED) & ~pl.col("imported").fill_null(False)
    held = pl.col("reason").str.contains(_NOT_FOR_RESOURCES).fill_null(False)
    waiting = runs.filter((left >= period.until).fill_null(queued & ~held))
    rows = [
        *_measure("typical", "gpu_h", states, typical, 0.95),
        *_measure("waiting", "gpus", last, waiting, 1),
    ]
    return pl.DataFrame(rows, schema=FRAGMENTATION).sort(*_CLUSTER, "demand")


def _measure(
    demand: str, unit: str, states: pl.DataFrame, runs: pl.DataFrame, cover: float
) -> Iterator[dict[str, Any]]:
    for (simulated, cluster), nodes in states.group_by(_CLUSTER):
        jobs = runs.filter(cluster=cluster)
        if jobs.is_empty():
            continue
        whole = nodes.with_columns(gpus_free=pl.lit(1.0).repeat_by("free")).select(NODE.names()).cast(NODE)
        reasons = unusable(whole, commonest(_needs(jobs, nodes.select(pl.col("gpus").max()).item()), cover))
        capacity, free = nodes.select((pl.col("gpus", "free") * pl.col("weight")).sum()).row(0)
        total = sum(reasons.values())
        yield {
            **{
                "cluster": cluster,
                "simulated": simulated,
                "demand": demand,
                "jobs": jobs.height,
                "unit": unit,
            },
            **{"capacity": capacity, "free": free, "unusable": total, "unusable_pct": 100 * total / capacity},
            **{name: reasons[name] for name in OBSTACLES},
        }


def _needs(jobs: pl.DataFrame, most_gpus: int) -> pl.DataFrame:
    """Of each node. A queued job may not say yet over how many it will spread."""
    nodes = pl.max_horizontal("node_count", (pl.col("gpus") / most_gpus).ceil())
    return jobs.select(
        gpus=(pl.col("gpus") / nodes).ceil(),
        gpu_share=1.0,
        cpus=pl.col("cpus") / nodes,
        memory_bytes=pl.col("memory_requested_bytes") / nodes,
        gpu_models=pl.col("gpu_model").str.split(","),
        partitions=pl.col("partition").str.split(","),
    ).cast(NEED)
