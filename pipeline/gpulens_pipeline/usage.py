"""What each run used of each node's GPUs."""

import msgspec
import polars as pl

from gpulens_pipeline.batch import GPU_KEY, NODE


class Usage(msgspec.Struct, frozen=True, kw_only=True):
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


def usage_of(features: pl.DataFrame, window_s: int) -> list[Usage]:
    seconds, wait, energy = pl.col("sampled_s"), pl.col("wait_pct"), pl.col("energy_used_j")
    # A GPU under MIG is counted through its slices.
    owned = features.filter(pl.col("run_id").is_not_null(), pl.col("mig_enabled").ne_missing(1))
    totals = owned.group_by(*NODE, "run_id", maintain_order=True).agg(
        pl.col("job", "user", "namespace").last(),
        simulated=pl.col("simulated").any(),
        start_us=pl.col("ts").min().dt.epoch("us"),
        until_us=pl.col("ts").max().dt.epoch("us") + window_s * 1_000_000,
        gpus=GPU_KEY.fill_null("").unique(),
        gpu_time_s=seconds.sum(),
        measured_s=seconds.filter(wait.is_not_null()).sum(),
        busy_s=(seconds * (1 - wait / 100)).sum(),
        memory_peak_bytes=pl.col("memory_used_bytes").max(),
        energy_j=pl.when(energy.count() > 0).then(energy.sum()),
    )
    return [Usage(**row) for row in totals.iter_rows(named=True)]
