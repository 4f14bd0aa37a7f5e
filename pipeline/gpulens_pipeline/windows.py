"""One row per GPU and window, with the node's and the job's figures beside the GPU's."""

from functools import cache

import polars as pl

from gpulens_core.feature_columns import WINDOWED_GPU_METRICS
from gpulens_core.metrics import METRICS
from gpulens_core.metrics.clock_reasons import ClockReason
from gpulens_core.tables import LABELS, SCHEMAS, conform
from gpulens_pipeline.batch import GPU_KEY, NODE, changes, empty_columns, rows_at
from gpulens_pipeline.stage import Frames

WINDOW = [*NODE, "window"]
NO_GPU = "-"

LOADED_PCT = 50  # clocks and power mean little below this load
BURST_PCT, PAUSE_PCT = 40, 20  # a burst follows a pause, so noise around one level is none

_REASONS = {
    "throttled_hw_thermal_pct": ClockReason.HW_THERMAL_SLOWDOWN,
    "throttled_power_cap_pct": ClockReason.SW_POWER_CAP,
    "throttled_power_brake_pct": ClockReason.HW_POWER_BRAKE_SLOWDOWN,
    "throttled_hw_slowdown_pct": ClockReason.HW_SLOWDOWN,
    "throttled_clock_setting_pct": ClockReason.APPLICATIONS_CLOCKS_SETTING,
    "idle_flag_pct": ClockReason.GPU_IDLE,
}
_TIMING = {
    "first_ms": pl.col("ms").min(),
    "last_ms": pl.col("ms").max(),
    "moments": pl.col("ms").n_unique().cast(pl.Int64),
    "simulated": pl.col("simulated").any(),
}


def _flagged_pct(reasons: ClockReason, needed: ClockReason) -> pl.Expr:
    """100 where any of `reasons` is set, 0 where `needed` is reported and none is, and else unknown."""
    mask, known = pl.col("clock_reasons").cast(pl.Int64), pl.col("clock_reasons_known").cast(pl.Int64)
    reported = mask.is_not_null() & (known.fill_null(-1) & needed.value != 0)
    return pl.when(mask & reasons.value != 0).then(100.0).when(reported).then(0.0)


@cache
def _per_sample() -> dict[str, pl.Expr]:
    # Under MIG there is no utilization, only engine or SM activity.
    activity = pl.coalesce("utilization_pct", "engine_active_pct", "sm_active_pct")
    heat = ClockReason.SW_THERMAL_SLOWDOWN | ClockReason.HW_THERMAL_SLOWDOWN
    return {
        "activity_pct": activity,
        "loaded_share": (activity >= LOADED_PCT).cast(pl.Float64),
        "loaded_clock_mhz": pl.when(activity >= LOADED_PCT).then("sm_clock_mhz"),
        "loaded_power_w": pl.when(activity >= LOADED_PCT).then("power_w"),
        "throttled_thermal_pct": _flagged_pct(heat, ClockReason.SW_THERMAL_SLOWDOWN),
    } | {name: _flagged_pct(reason, reason) for name, reason in _REASONS.items()}


@cache
def _gpu_aggregates() -> dict[str, pl.Expr]:
    bursting = pl.col("bursting")
    return (
        {
            m.name: pl.col(m.name).max() if m.type is int else pl.col(m.name).mean()
            for m in WINDOWED_GPU_METRICS
        }
        | {name: pl.col(name).mean() for name in _per_sample()}
        | {name: pl.col(name).last(ignore_nulls=True) for name in LABELS["gpu_samples"]}
        | {
            "temperature_max_c": pl.col("temperature_c").max(),
            "temperature_min_c": pl.col("temperature_c").min(),
            "power_max_w": pl.col("power_w").max(),
            "power_min_w": pl.col("power_w").min(),
            "sm_active_samples": pl.col("sm_active_pct").count().cast(pl.Int64),
            "clock_top_mhz": pl.col("sm_clock_mhz").max(),
            "energy_j": pl.col("energy_j").max(),
            "memory_low_bytes": pl.col("memory_used_bytes").min(),
            "memory_last_bytes": pl.col("memory_used_bytes").last(ignore_nulls=True),
            "memory_room_bytes": (pl.col("memory_used_bytes") + pl.col("memory_free_bytes")).max(),
            "starts_bursting": bursting.first(ignore_nulls=True),
            "ends_bursting": bursting.last(ignore_nulls=True),
            "inner_bursts": pl.col("burst_begins").sum().cast(pl.Float64),
        }
    )


def _in_windows(samples: pl.DataFrame, series: list[str]) -> pl.DataFrame:
    """The samples by series and time, with each window numbered: Polars aggregates adjacent rows faster."""
    keys = (pl.struct(NODE).hash(), pl.struct(series).hash(), "window", "ms")  # the first only for locality
    order = samples.select(pl.arg_sort_by(*keys, maintain_order=True))
    ordered = rows_at(samples, order.to_series())
    return ordered.with_columns(group=changes([*series, "window"]).cum_sum().set_sorted())


def _aggregate(samples: pl.DataFrame, series: list[str], aggregates: dict[str, pl.Expr]) -> pl.DataFrame:
    """A row per window. Most sources report few metrics, so aggregates of empty columns are skipped."""
    aggregates = {key: pl.col(key).first() for key in [*series, "window"]} | aggregates
    filled = set(samples.columns).difference(empty_columns(samples))
    needed = {name: expr for name, expr in aggregates.items() if filled.issuperset(expr.meta.root_names())}
    schema = samples.lazy().group_by("group").agg(**aggregates).drop("group").collect_schema()
    return conform(samples.group_by("group").agg(**needed), schema)


def _widen(samples: pl.DataFrame, table: str) -> pl.DataFrame:
    """The samples with all their table's columns, and every metric a float."""
    columns = dict(SCHEMAS[table]) | {metric.name: pl.Float64() for metric in METRICS[table]}
    return conform(samples, pl.Schema(columns | {"ms": pl.Int64(), "window": pl.Int64()}))


def _gpu_windows(samples: pl.DataFrame) -> pl.DataFrame:
    series, activity = [*NODE, "gpu_key"], pl.col("activity_pct")
    bursting = pl.when(activity >= BURST_PCT).then(True).when(activity <= PAUSE_PCT).then(False)
    # The window's number and the state in one: it rises by exactly 1 where a burst follows a pause.
    state = 4 * pl.col("group").cast(pl.Int64) + pl.col("bursting")
    samples = (
        _in_windows(samples.with_columns(gpu_key=GPU_KEY.fill_null("")), series)
        .with_columns(**_per_sample())
        .with_columns(bursting=bursting)
        .with_columns(burst_begins=state - state.forward_fill().shift() == 1)
    )
    return _aggregate(samples, series, _gpu_aggregates() | _TIMING)


@cache
def _means(table: str, prefix: str) -> dict[str, pl.Expr]:
    return {prefix + metric.name: pl.col(metric.name).mean() for metric in METRICS[table]}


def _rivals(jobs: pl.DataFrame, layer: str, load: pl.Expr) -> pl.DataFrame:
    """For each job, the heaviest other job on its node, by `load`."""
    ranked = jobs.select(*WINDOW, "run_id", "job", load=load).sort(
        "load", "run_id", descending=True, nulls_last=True
    )
    heaviest = pl.col("run_id") == pl.col("run_id").first().over(WINDOW)
    return ranked.select(
        *WINDOW,
        "run_id",
        *(
            pl.when(heaviest)
            .then(pl.col(column).shift(-1).over(WINDOW))
            .otherwise(pl.col(column).first().over(WINDOW))
            .alias(f"{layer}_rival_{column}")
            for column in ("job", "load")
        ),
    )


def _job_windows(samples: pl.DataFrame) -> pl.DataFrame:
    series, keys = [*NODE, "run_id"], [*WINDOW, "run_id"]
    aggregates = _means("cgroup_samples", "job_") | {"job": pl.col("job").last()}
    jobs = _aggregate(_in_windows(samples, series), series, aggregates)
    traffic = pl.col("job_io_read_bytes_per_s") + pl.col("job_io_write_bytes_per_s")
    return (
        jobs.join(_rivals(jobs, "io", traffic), on=keys)
        .join(_rivals(jobs, "cpu", pl.col("job_cpu_used_cores")), on=keys)
        .drop("job")
    )


def join_layers(closed: Frames) -> pl.DataFrame:
    """Windows from the samples of closed windows. A node without GPU samples gets a row of its own."""
    samples = {table: _widen(closed.get(table, pl.DataFrame()), table) for table in METRICS}
    gpus = _gpu_windows(samples["gpu_samples"])
    hosts = _aggregate(
        _in_windows(samples["host_samples"], NODE), NODE, _means("host_samples", "host_") | _TIMING
    )
    bare = hosts.join(gpus, on=WINDOW, how="anti").select(*WINDOW, *_TIMING, gpu_key=pl.lit(NO_GPU))
    return (
        pl.concat([gpus, bare], how="diagonal")
        .join(hosts.drop(*_TIMING), on=WINDOW, how="left")
        .join(_job_windows(samples["cgroup_samples"]), on=[*WINDOW, "run_id"], how="left")
    )
