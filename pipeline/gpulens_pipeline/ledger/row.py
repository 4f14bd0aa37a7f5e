"""Runs as rows of `jobs`."""

from functools import cache

import polars as pl

from gpulens_core.scheduling import ENDED, QUEUED, RUNNING
from gpulens_core.tables import SCHEMAS
from gpulens_pipeline.ledger.bottleneck import bottleneck, lost_by_layer
from gpulens_pipeline.ledger.runs import (
    FIRST_US,
    HAS_WORD,
    HOST_NODES,
    IS_LISTED,
    LAST_US,
    LOCAL_LEADS,
    ON_GPUS,
    VANISHED,
    word,
)
from gpulens_pipeline.usage import HOST_RATES

Columns = dict[str, pl.Expr]

_JOBS = pl.Schema(
    {name: dtype for name, dtype in SCHEMAS["jobs"].items() if name not in ("revision", "imported")}
)
_ONLY_SAID = (
    *("scheduler", "job_id", "account", "partition", "state", "reason", "submitted", "start"),
    *("time_limit_s", "node_count", "cpus", "container", "memory_requested_bytes", "host_memory_peak_bytes"),
)
_LABELS = ("job", "user", "namespace")
_SAID = pl.Struct(
    {name: _JOBS[name] for name in (*_ONLY_SAID, *_LABELS, "gpus", "gpu_model", "nodes")}
    | dict.fromkeys(("submitted", "start", "end"), pl.Int64())
    | {"cpu_time_s": pl.Float64()}
)
_WORDS = {
    "word": word("said").str.json_decode(_SAID),
    "other_word": pl.when(LOCAL_LEADS).then("listed_said").otherwise("local_said").str.json_decode(_SAID),
}
_NONE = pl.lit([], pl.List(pl.String))


def job_rows(runs: pl.DataFrame) -> pl.DataFrame:
    """`runs` say whether they have `ended`. All columns but `revision` and `imported`."""
    runs = runs.with_columns(**_WORDS)
    rows = runs.lazy().drop("nodes").join(_nodes(runs), on="id", how="left")
    for columns in _steps():
        rows = rows.with_columns(**columns)
    return rows.select(_JOBS.names()).cast(_JOBS).collect(engine="in-memory")


def _nodes(runs: pl.DataFrame) -> pl.LazyFrame:
    """Those that it was given, and those on which it was sampled."""
    lists = (runs.lazy().select("id", nodes=each) for each in (_said("nodes"), pl.col("nodes"), HOST_NODES))
    return pl.concat(lists).explode("nodes").group_by("id").agg(pl.col("nodes").drop_nulls().unique().sort())


@cache
def _steps() -> list[Columns]:
    return [
        _on_hosts() | lost_by_layer(),
        _said_and_seen(),
        _course(),
        _durations(),
        _costs(),
        {"bottleneck": bottleneck()},
    ]


def _leading(name: str) -> pl.Expr:
    return pl.col("word").struct.field(name)


def _said(name: str) -> pl.Expr:
    return pl.coalesce(_leading(name), pl.col("other_word").struct.field(name))


def _said_and_seen() -> Columns:
    """The scheduler's word wins over what was seen, but for what only samples can show."""
    said_gpus, seen_gpus = _said("gpus"), pl.col("gpus").list.len().cast(pl.Int64)
    listed_gpus = pl.coalesce(pl.when(said_gpus != 0).then(said_gpus), seen_gpus, said_gpus)
    return {name: _said(name) for name in _ONLY_SAID} | {
        **{name: pl.coalesce(_said(name), name) for name in _LABELS},
        "host_memory_peak_bytes": pl.coalesce("host_memory_peak_bytes", _said("host_memory_peak_bytes")),
        "simulated": pl.any_horizontal("listed_simulated", "local_simulated", "simulated").fill_null(False),
        "gpu_model": pl.coalesce(pl.col("gpu_model").replace("", None), _said("gpu_model")),
        # An agent may know only its own node's part of a job.
        "gpus": pl.when(IS_LISTED).then(listed_gpus).otherwise(pl.max_horizontal(said_gpus, seen_gpus)),
        "gpus_used": pl.when(pl.col("measured_s") > 0).then(pl.col("gpus_used").list.len()),
        "utilization_pct": _percent("busy_s", "measured_s"),
        "sm_active_pct": _percent("sm_active_s", "sm_measured_s"),
        "power_capped_pct": _percent("capped_s", "cap_measured_s"),
        "gpu_memory_peak_bytes": pl.col("memory_peak_bytes"),
        "gpu_memory_total_bytes": pl.col("memory_total_bytes"),
    }


def _course() -> Columns:
    """Its state and times."""
    ts, state, finished = word("ts"), pl.col("state"), word("finished").fill_null(False)
    start, submitted = pl.coalesce("start", FIRST_US), pl.col("submitted")
    until_us = (
        pl.when(finished)
        .then(pl.coalesce(_leading("end"), LAST_US, ts))
        .otherwise(pl.max_horizontal(LAST_US, pl.when(VANISHED).then("gone_us"), ts))
    )
    faded = pl.col("ended") & ~finished
    begun = ~finished & (state.fill_null(QUEUED) == QUEUED) & (ts < LAST_US)
    return {
        "start": start,
        "end": pl.when("ended").then(until_us),
        "ran_until_us": until_us,
        "state": pl.when(faded)
        .then(pl.when(HAS_WORD).then(pl.lit(ENDED)))
        .when(begun)
        .then(pl.lit(RUNNING))
        .otherwise(state),
        "reason": pl.when(faded | begun)
        .then(None)
        .when(finished | word("queued"))
        .then("reason")
        .otherwise(_leading("reason")),
        "submitted": pl.coalesce(submitted, pl.when(start.is_null()).then(ts)),  # a row is filed under either
    }


def _durations() -> Columns:
    """As `job_rows.durations` gives them for one row."""
    run_s = _seconds(pl.col("ran_until_us") - pl.col("start"))
    return {
        "wait_s": _seconds(pl.col("start") - pl.col("submitted")),
        "run_s": run_s,
        "gpu_allocated_s": pl.col("gpus") * run_s,
    }


def _costs() -> Columns:
    charges, charge = pl.col("charges"), pl.element().struct
    lost_s = charges.list.eval(charge.field("lost_s")).list.sum().fill_null(0)
    # Incidents may overlap, and a faulty GPU's whole cost falls on the last run that had it.
    most_s = pl.max_horizontal("gpu_time_s", "gpu_allocated_s")
    # Accounting counts only the steps that have ended, so a running job's figure means little.
    cpu_s, run_s = _leading("cpu_time_s"), pl.col("run_s")
    accounted = pl.when(cpu_s > 0, _leading("end") > 0, run_s > 0).then((cpu_s / run_s).round(3))
    return {
        "cpu_used_cores": pl.coalesce("cpu_used_cores", accounted),
        "lost_gpu_seconds": pl.when(ON_GPUS).then(pl.min_horizontal(lost_s, most_s).round(1)),
        "findings": pl.coalesce(charges.list.eval(charge.field("finding")), pl.when(ON_GPUS).then(_NONE)),
    }


def _on_hosts() -> Columns:
    each, field = pl.col("hosts").list.eval, pl.element().struct.field
    interval_s = _seconds(field("last_us") - field("first_us")) / (field("samples") - 1).clip(1)
    interval_s = pl.when(interval_s != 0).then(interval_s).otherwise(1)

    def amount(rate: str) -> pl.Expr:
        """Each node's mean rate, times the time that the job was there."""
        count = field(f"{rate}_count")
        parts = each(pl.when(count > 0).then(field(rate) / count * field("samples") * interval_s))
        return pl.when(parts.list.max().is_not_null()).then(parts.list.sort().list.sum())

    cpu_s, read, written = map(amount, HOST_RATES)
    # A workload's pods come and go, so the mean is over the whole run, not a sum of the nodes' means.
    span_s = _seconds(
        each(field("last_us") + (interval_s * 1e6).round().cast(pl.Int64)).list.max()
        - pl.col("host_first_us")
    )
    return {
        "cpu_used_cores": (cpu_s / span_s).round(3),
        "io_read_bytes": read.clip(upper_bound=2.0**62).round(),
        "io_write_bytes": written.clip(upper_bound=2.0**62).round(),
        "host_memory_peak_bytes": each(field("memory_peak_bytes")).list.max(),
    }


def _seconds(micros: pl.Expr) -> pl.Expr:
    """Polars may multiply by the reciprocal, which is a last bit off."""
    return (micros.clip(0) / 1e6).round(6)


def _percent(part: str, of: str) -> pl.Expr:
    return pl.when(pl.col(of) != 0).then(pl.col(part) / pl.col(of) * 100)
