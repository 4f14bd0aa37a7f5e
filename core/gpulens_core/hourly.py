"""The columns of `gpu_hourly`, which housekeeping derives from `features`."""

import polars as pl

HOURLY = "gpu_hourly"
LABELS = (
    "cluster",
    "node",
    "gpu",
    "gpu_uuid",
    "gpu_model",
    "parent_uuid",
    "job",
    "run_id",
    "user",
    "namespace",
)
KEY = ("ts", *LABELS, "simulated")
# Each mean has its own weight, since a metric may be unknown for a part of the hour.
WEIGHT_OF_MEAN = {
    "utilization_pct": "utilization_sampled_s",
    "sm_active_pct": "sm_active_sampled_s",
    "power_w": "power_sampled_s",
    "temperature_c": "temperature_sampled_s",
}
PEAKS = ("memory_used_bytes", "memory_used_pct", "power_max_w", "temperature_max_c")
SUMS = ("sampled_s", "energy_used_j")

HOURLY_DOCS = {
    "sampled_s": "The time that was sampled",
    "energy_used_j": "The energy used in that time",
    **{mean: f"The mean of `{mean}`, weighted by time" for mean in WEIGHT_OF_MEAN},
    **{peak: f"The highest `{peak}`" for peak in PEAKS},
    **{
        weight: f"The time for which `{mean}` is known: weigh it by this"
        for mean, weight in WEIGHT_OF_MEAN.items()
    },
}
HOURLY_COLUMNS: dict[str, pl.DataType] = {
    "ts": pl.Datetime("us", "UTC"),
    **{name: pl.Int32() if name == "gpu" else pl.String() for name in LABELS},
    "simulated": pl.Boolean(),
    **{name: pl.Int64() if name.endswith("_bytes") else pl.Float64() for name in HOURLY_DOCS},
}
