"""One row per GPU and window, with the node's and the job's figures beside the GPU's."""

from functools import cache

import polars as pl

from gpulens_core.feature_columns import WINDOWED_GPU_METRICS
from gpulens_core.metrics import METRICS
from gpulens_core.metrics.clock_reasons import ClockReason
from gpulens_core.tables import LABELS, SCHEMAS, conform
from gpulens_pipeline.batch import GPU_KEY, NODE
from gpulens_pipeline.grouping import Figure, Groups, aggregate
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
_TIMING: dict[str, Figure] = {
    "first_ms": (Groups.min, "ms"),
    "last_ms": (Groups.max, "ms"),
    "moments": (Groups.distinct, "ms"),
    "simulated": (Groups.any, "simulated"),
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
def _gpu_figures() -> dict[str, Figure]:
    return {
        **{m.name: (Groups.max if m.type is int else Groups.mean, m.name) for m in WINDOWED_GPU_METRICS},
        **{name: (Groups.mean, name) for name in _per_sample()},
        **{name: (Groups.last, name) for name in LABELS["gpu_samples"]},
        "temperature_max_c": (Groups.max, "temperature_c"),
        "temperature_min_c": (Groups.min, "temperature_c"),
        "power_max_w": (Groups.max, "power_w"),
        "power_min_w": (Groups.min, "power_w"),
        "sm_active_samples": (Groups.count, "sm_active_pct"),
        "clock_top_mhz": (Groups.max, "sm_clock_mhz"),
        "energy_j": (Groups.max, "energy_j"),
        "memory_low_bytes": (Groups.min, "memory_used_bytes"),
        "memory_last_bytes": (Groups.last, "memory_used_bytes"),
        "memory_room_bytes": (Groups.max, "memory_room_bytes"),
        "starts_bursting": (Groups.first, "bursting"),
        "ends_bursting": (Groups.last, "bursting"),
        "inner_bursts": (Groups.rises, "bursting"),
        **_TIMING,
    }


def _widen(samples: pl.DataFrame, table: str) -> pl.DataFrame:
    """The samples with all their table's columns, and every metric a float."""
    columns = dict(SCHEMAS[table]) | {metric.name: pl.Float64() for metric in METRICS[table]}
    return conform(samples, pl.Schema(columns | {"ms": pl.Int64(), "window": pl.Int64()}))


def _gpu_windows(samples: pl.DataFrame) -> pl.DataFrame:
    activity = pl.col("activity_pct")
    samples = samples.with_columns(
        **_per_sample(),
        gpu_key=GPU_KEY.fill_null(""),
        memory_room_bytes=pl.col("memory_used_bytes") + pl.col("memory_free_bytes"),
    ).with_columns(bursting=pl.when(activity >= BURST_PCT).then(True).when(activity <= PAUSE_PCT).then(False))
    return aggregate(samples, [*NODE, "gpu_key"], _gpu_figures())


def _means(table: str, prefix: str) -> dict[str, Figure]:
    return {prefix + metric.name: (Groups.mean, metric.name) for metric in METRICS[table]}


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
    jobs = aggregate(samples, series, _means("cgroup_samples", "job_") | {"job": (Groups.last, "job")})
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
    hosts = aggregate(samples["host_samples"], NODE, _means("host_samples", "host_") | _TIMING)
    bare = hosts.join(gpus, on=WINDOW, how="anti").select(*WINDOW, *_TIMING, gpu_key=pl.lit(NO_GPU))
    return (
        pl.concat([gpus, bare], how="diagonal")
        .join(hosts.drop(*_TIMING), on=WINDOW, how="left", maintain_order="left")
        .join(
            _job_windows(samples["cgroup_samples"]), on=[*WINDOW, "run_id"], how="left", maintain_order="left"
        )
    )
