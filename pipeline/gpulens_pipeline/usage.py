"""What each run used of each node, as sums, peaks and sets: these add up however the batches are cut."""

import zlib
from typing import TypeVar

import polars as pl

from gpulens_pipeline.batch import GPU_KEY, NODE

_IDLE_WAIT_PCT = 99
_WORKING_WAIT_PCT = 95  # making a context, or copying a little, keeps a GPU less busy than that
_LAYERS = ("io", "cpu", "memory")

_PLACE = dict.fromkeys((*NODE, "run_id"), pl.String())
SUMS = (
    *("gpu_time_s", "busy_s", "idle_s", "energy_j"),
    "measured_s",  # the part of `gpu_time_s` with a known utilization
    *("io_stalled_s", "cpu_stalled_s", "memory_stalled_s"),  # waiting that the layer can account for
    *("sm_measured_s", "sm_active_s", "cap_measured_s", "capped_s"),
)
# Labels too, so that the order of the nodes cannot matter.
PEAKS = (
    dict.fromkeys(("until_us", "memory_peak_bytes", "memory_total_bytes"), pl.Int64())
    | dict.fromkeys(("sm_active_peak_pct", "power_peak_w", "power_limit_w"), pl.Float64())
    | dict.fromkeys(("gpu_model", "job", "user", "namespace"), pl.String())
    | {"simulated": pl.Boolean()}
)
SETS = ("gpus", "gpus_used")  # of marks
TOTALS = pl.Schema(
    {"start_us": pl.Int64()}
    | dict.fromkeys(SUMS, pl.Float64())
    | PEAKS
    | dict.fromkeys(SETS, pl.List(pl.UInt64))
)
USAGE = pl.Schema({**_PLACE, **TOTALS})  # of a node's GPUs

HOST_RATES = ("cpu_used_cores", "io_read_bytes_per_s", "io_write_bytes_per_s")
HOST_COUNTS = tuple(f"{name}_count" for name in HOST_RATES)
# Of each rate: the sum of its readings, and their number.
HOST_TOTALS = pl.Schema(
    dict.fromkeys(("first_us", "last_us", "samples", "memory_peak_bytes", *HOST_COUNTS), pl.Int64())
    | dict.fromkeys(HOST_RATES, pl.Float64())
)
HOST_USAGE = pl.Schema({**_PLACE, **HOST_TOTALS})  # of a node's CPUs, memory and storage

Checksum = TypeVar("Checksum", int, pl.Expr)


def mark(node: Checksum, gpu: Checksum) -> Checksum:
    """It tells a run's GPUs apart. UUIDs would be most of the saved state."""
    return node * 2**32 + gpu


def checksum(name: str) -> int:
    return zlib.crc32(name.encode())


def _checksums(names: pl.Series) -> pl.Series:
    """Polars' own hashes may change with its release."""
    distinct = names.unique()
    sums = pl.Series(list(map(zlib.crc32, distinct.cast(pl.Binary).to_list())), dtype=pl.UInt64)
    return names.replace_strict(distinct, sums, return_dtype=pl.UInt64)


def usage_of(features: pl.DataFrame, window_s: int) -> pl.DataFrame:
    """A GPU under MIG is counted through its slices, and a shared one for its main tenant alone."""
    seconds, wait, energy = pl.col("sampled_s"), pl.col("wait_pct"), pl.col("energy_used_j")
    sm, capped = pl.col("sm_active_pct"), pl.col("throttled_power_cap_pct")
    key = mark(*map(pl.lit, map(_checksums, features.select("node", GPU_KEY.fill_null("")))))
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
    rows = features.lazy().with_columns(gpus=key)
    if features["parent_uuid"].count():
        rows = rows.with_columns(energy_used_j=pl.when(is_slice).then(_slice_energy()).otherwise(energy))
    totals = (
        rows.filter(pl.col("run_id").is_not_null(), is_slice | pl.col("mig_enabled").ne_missing(1))
        .with_columns(**sums, gpus_used=pl.when(wait <= _WORKING_WAIT_PCT).then("gpus"))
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
    return totals.select(USAGE.names()).cast(USAGE).collect(engine="in-memory")


def _slice_energy() -> pl.Expr:
    """Only the card has a meter, whose reading some sources repeat on each slice. Memory gives the shares."""
    card = [*NODE, "ts", pl.coalesce("parent_uuid", "gpu_uuid")]
    is_slice, memory = pl.col("parent_uuid").is_not_null(), pl.col("memory_total_bytes")
    whole = pl.max_horizontal(memory.filter(is_slice).sum().over(card), memory.max().over(card))
    all_known = (memory.is_not_null() | ~is_slice).all().over(card)
    share = pl.when(all_known).then(memory / whole).otherwise(1 / is_slice.sum().over(card))
    return pl.col("energy_used_j").max().over(card) * share


def host_usage_of(samples: pl.DataFrame) -> pl.DataFrame:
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
    )
    return totals.select(HOST_USAGE.names()).cast(HOST_USAGE).collect(engine="in-memory")
