"""What is known about each GPU once its samples have gone by."""

from collections import Counter

import polars as pl

from gpulens_core.metrics.gpu import GPU_METRICS
from gpulens_core.tables import SCHEMAS
from gpulens_pipeline.stage import Frames

GPU = ("cluster", "node", "gpu", "gpu_uuid", "parent_uuid")
_ALL_REASONS = 0xFFFF


class Tally:
    """Takes the tables that the diagnosis returns, whose impossible values are already null."""

    def __init__(self) -> None:
        self.invalid: Counter[str] = Counter()  # by metric
        self.tables_of_node: dict[str, set[str]] = {}
        self._samples = _of_samples(SCHEMAS["gpu_samples"].to_frame())
        self._windows = _of_windows(SCHEMAS["features"].to_frame())

    def add(self, tables: Frames) -> None:
        for table, rows in tables.items():
            if "invalid" in rows:
                for names, count in rows["invalid"].drop_nulls().value_counts().iter_rows():
                    self.invalid.update(dict.fromkeys(names.split(","), count))
                for node in rows["node"].unique():
                    self.tables_of_node.setdefault(node, set()).add(table)
        if "gpu_samples" in tables:
            self._samples = (
                pl.concat([self._samples, _of_samples(tables["gpu_samples"])])
                .group_by(GPU)
                .agg(
                    pl.min("start"),
                    pl.col("reasons_known").bitwise_or(),
                    pl.col("gpu_model").drop_nulls().first(),
                    pl.exclude("start", "reasons_known", "gpu_model").max(),
                )
                .select(self._samples.columns)
            )
        if "features" in tables:
            windows = pl.concat([self._windows, _of_windows(tables["features"])])
            self._windows = windows.group_by(GPU).agg(
                pl.max("memory_used_pct"), pl.sum("busy_pct_s", "judged_s")
            )

    def gpus(self) -> pl.DataFrame:
        """A row per GPU or MIG slice: `busy_pct`, `start`, `end`, and the highest value of each metric."""
        busy = pl.when(pl.col("judged_s") > 0).then(pl.col("busy_pct_s") / pl.col("judged_s"))
        windows = self._windows.select(*GPU, "memory_used_pct", busy_pct=busy)
        return self._samples.join(windows, on=GPU, how="left", nulls_equal=True).sort(GPU)


def _of_samples(samples: pl.DataFrame) -> pl.DataFrame:
    measured = [metric.name for metric in GPU_METRICS if samples[metric.name].count()]
    known = pl.when(pl.col("clock_reasons").is_not_null()).then(
        pl.col("clock_reasons_known").fill_null(_ALL_REASONS)
    )
    peaks = samples.group_by(GPU).agg(
        pl.col("gpu_model").drop_nulls().first(),
        pl.max("simulated", *measured),
        start=pl.min("ts"),
        end=pl.max("ts"),
        reasons_known=known.fill_null(0).bitwise_or(),
    )
    metrics = (
        pl.col(name) if name in measured else pl.lit(None, samples.schema[name]).alias(name)
        for name in (metric.name for metric in GPU_METRICS)
    )
    return peaks.select(*GPU, "gpu_model", "simulated", "start", "end", "reasons_known", *metrics)


def _of_windows(features: pl.DataFrame) -> pl.DataFrame:
    busy = 100 - pl.col("wait_pct")
    return features.group_by(GPU).agg(
        pl.max("memory_used_pct"),
        busy_pct_s=(busy * pl.col("sampled_s")).sum(),
        judged_s=pl.col("sampled_s").filter(busy.is_not_null()).sum(),
    )


def physical_gpus(gpus: pl.DataFrame) -> int:
    """MIG slices count as the GPU that they are part of."""
    uuid = pl.coalesce("parent_uuid", "gpu_uuid")
    has_no_uuid = uuid.is_null()
    return gpus.select(
        uuid, pl.when(has_no_uuid).then(pl.struct("cluster", "node", "gpu")).alias("place")
    ).n_unique()
