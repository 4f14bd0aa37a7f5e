"""A workload as CSV, which `read_workload` reads back."""

import polars as pl
import polars.selectors as cs

from gpulens_planner.workload.model import Workload


def as_csv(workload: Workload) -> str:
    """Without the columns that say nothing. Its times are the site's clocks', and name no zone."""
    nodes = workload.nodes.group_by("cluster").agg(
        (pl.col("count") * pl.col(name)).sum().replace(0, None).alias(f"cluster_{name}")
        for name in ("gpus", "cpus")
    )
    rows = workload.jobs.drop("gpu_models", "unfinished").join(
        nodes, "cluster", "left", nulls_equal=True, maintain_order="left"
    )
    if workload.origin:
        since = pl.duration(milliseconds=(pl.col("submit_s") * 1000).round().cast(pl.Int64))
        rows = rows.with_columns(submit_s=pl.lit(workload.origin.replace(tzinfo=None)) + since)
        rows = rows.rename({"submit_s": "submitted"})
    rows = rows.select(column for column in rows if column.null_count() < rows.height)
    rows = rows.with_columns(cs.float().cast(pl.String).str.strip_suffix(".0"))
    return rows.write_csv(datetime_format="%Y-%m-%dT%H:%M:%S%.f")
