"""What each run used of each node, as sums, peaks and sets: these add up however the batches are cut."""

import msgspec
import polars as pl

from gpulens_pipeline.batch import GPU_KEY, NODE

_IDLE_WAIT_PCT = 99
_WORKING_WAIT_PCT = 95  # making a context, or copying a little, keeps a GPU less busy than that
_LAYERS = ("io", "cpu", "memory")


class Usage(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Of a node's GPUs."""

    cluster: str
    node: str
    run_id: str
    job: str | None
    user: str | None
    namespace: str | None
    simulated: bool
    start_us: int
    until_us: int
    gpus: list[str]
    gpu_time_s: float
    measured_s: float  # the part of that time with a known utilization
    busy_s: float
    memory_peak_bytes: int | None
    energy_j: float | None
    gpus_used: list[str] | None = None
    gpu_model: str | None = None
    idle_s: float = 0
    io_stalled_s: float = 0  # these three are waiting that the layer can account for
    cpu_stalled_s: float = 0
    memory_stalled_s: float = 0
    sm_measured_s: float = 0
    sm_active_s: float = 0
    cap_measured_s: float = 0
    capped_s: float = 0
    sm_active_peak_pct: float | None = None
    memory_total_bytes: int | None = None
    power_peak_w: float | None = None
    power_limit_w: float | None = None


class HostUsage(msgspec.Struct, frozen=True, kw_only=True, array_like=True):
    """Of a node's CPUs, memory and storage."""

    cluster: str
    node: str
    run_id: str
    first_us: int
    last_us: int
    samples: int
    memory_peak_bytes: int | None
    # Of each of HOST_RATES: the sum of its readings, and their number.
    sums: list[float]
    counts: list[int]


HOST_RATES = ("cpu_used_cores", "io_read_bytes_per_s", "io_write_bytes_per_s")


def usage_of(features: pl.DataFrame, window_s: int) -> list[Usage]:
    """A GPU under MIG is counted through its slices, and a shared one for its main tenant alone."""
    seconds, wait, energy = pl.col("sampled_s"), pl.col("wait_pct"), pl.col("energy_used_j")
    sm, capped, key = pl.col("sm_active_pct"), pl.col("throttled_power_cap_pct"), GPU_KEY.fill_null("")
    is_slice = pl.col("parent_uuid").is_not_null()
    stalls = {layer: pl.col(f"{layer}_stall_pct") for layer in _LAYERS}
    worst = pl.max_horizontal(stalls.values())
    stalled = pl.when(wait < _IDLE_WAIT_PCT).then(seconds * pl.min_horizontal(wait, worst) / 100)
    sums = {
        "gpu_time_s": seconds,
        "measured_s": pl.when(wait.is_not_null()).then(seconds),
        "busy_s": seconds * (1 - wait / 100),
        "idle_s": pl.when(wait >= _IDLE_WAIT_PCT).then(seconds),
        **{f"{layer}_stalled_s": pl.when(stall == worst).then(stalled) for layer, stall in stalls.items()},
        "sm_measured_s": pl.when(sm.is_not_null()).then(seconds),
        "sm_active_s": seconds * sm / 100,
        "cap_measured_s": pl.when(capped.is_not_null()).then(seconds),
        "capped_s": seconds * capped / 100,
    }
    rows = features.lazy()
    if features["parent_uuid"].count():
        rows = rows.with_columns(energy_used_j=pl.when(is_slice).then(_slice_energy()).otherwise(energy))
    totals = (
        rows.filter(pl.col("run_id").is_not_null(), is_slice | pl.col("mig_enabled").ne_missing(1))
        .with_columns(**sums, gpus=key, gpus_used=pl.when(wait <= _WORKING_WAIT_PCT).then(key))
        .group_by(*NODE, "run_id", maintain_order=True)
        .agg(
            pl.col("job", "user", "namespace", "gpu_model").last(),
            pl.col(*sums).sum(),
            pl.col("memory_total_bytes", "power_limit_w").max(),
            pl.col("gpus", "gpus_used").unique(),
            simulated=pl.col("simulated").any(),
            start_us=pl.col("ts").min().dt.epoch("us"),
            until_us=pl.col("ts").max().dt.epoch("us") + window_s * 1_000_000,
            memory_peak_bytes=pl.col("memory_used_bytes").max(),
            energy_j=pl.when(energy.count() > 0).then(energy.sum()),
            sm_active_peak_pct=sm.max(),
            power_peak_w=pl.when(~is_slice.any()).then(pl.col("power_max_w").max()),
        )
        .with_columns(pl.col("gpus_used").list.drop_nulls())
    )
    return [Usage(**row) for row in totals.collect().iter_rows(named=True)]


def _slice_energy() -> pl.Expr:
    """Only the card has a meter, whose reading some sources repeat on each slice. Memory gives the shares."""
    card = [*NODE, "ts", pl.coalesce("parent_uuid", "gpu_uuid")]
    is_slice, memory = pl.col("parent_uuid").is_not_null(), pl.col("memory_total_bytes")
    whole = pl.max_horizontal(memory.filter(is_slice).sum().over(card), memory.max().over(card))
    all_known = (memory.is_not_null() | ~is_slice).all().over(card)
    share = pl.when(all_known).then(memory / whole).otherwise(1 / is_slice.sum().over(card))
    return pl.col("energy_used_j").max().over(card) * share


def host_usage_of(samples: pl.DataFrame) -> list[HostUsage]:
    """From `cgroup_samples`, which also cover a job that has no GPU, or only a part of a shared one."""
    totals = (
        samples.lazy()
        .filter(pl.col("run_id").is_not_null())
        .group_by(*NODE, "run_id", maintain_order=True)
        .agg(
            pl.col(HOST_RATES).sum(),
            pl.col(HOST_RATES).count().name.suffix("_count"),
            first_us=pl.col("ts").min().dt.epoch("us"),
            last_us=pl.col("ts").max().dt.epoch("us"),
            samples=pl.len(),
            memory_peak_bytes=pl.col("memory_unreclaimable_bytes").max(),
        )
        .select(
            *(*NODE, "run_id", "first_us", "last_us", "samples", "memory_peak_bytes"),
            sums=pl.concat_list(HOST_RATES),
            counts=pl.concat_list(f"{name}_count" for name in HOST_RATES),
        )
    )
    return [HostUsage(**row) for row in totals.collect().iter_rows(named=True)]
