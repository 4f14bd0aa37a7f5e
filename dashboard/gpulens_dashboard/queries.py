"""What the page reads from the store."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any

import polars as pl

from gpulens_core.freshness import Freshness, scan_lately
from gpulens_core.store.layout import Store
from gpulens_core.store.read import files_between, reading, scan_files
from gpulens_dashboard.panels import OVERVIEW
from gpulens_dashboard.series import Figure, context_span, draw, finding_figure

_OVERVIEW_LENGTH = timedelta(hours=1)


def evidence_figure(store: Store, finding: Mapping[str, Any]) -> Figure | None:
    with reading(store):
        files = files_between(store.files("features"), *context_span(finding))
        return finding_figure(finding, scan_files(files, "features"))


def overview_figure(store: Store, newest: datetime) -> Figure | None:
    with reading(store):
        return draw(scan_lately(store.files("features"), newest, _OVERVIEW_LENGTH), OVERVIEW)


def watched_nodes(fresh: Freshness) -> pl.DataFrame:
    """The nodes heard lately, ready to show."""
    mark = pl.when("simulated").then(pl.lit(" (simulated)")).otherwise(pl.lit(""))
    return fresh.nodes.select(
        pl.col("cluster").alias("Cluster"),
        (pl.col("node") + mark).alias("Node"),
        pl.col("gpus").alias("GPUs"),
        pl.col("utilization_pct").round().alias("GPU busy, %"),
        pl.col("memory_used_pct").round().alias("Peak GPU memory, %"),
        pl.col("temperature_max_c").round().alias("Hottest GPU, °C"),
        pl.col("host_cpu_busy_pct").round().alias("CPU busy, %"),
        pl.col("ts").alias("Newest data, UTC"),
    )
