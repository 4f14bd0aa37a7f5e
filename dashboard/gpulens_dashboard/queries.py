"""What the page reads from the store. A file never changes, so results are kept by the files behind them."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from functools import lru_cache
from pathlib import PurePath
from typing import Any

import polars as pl

from gpulens_core.findings import worst_first
from gpulens_core.freshness import Freshness
from gpulens_core.store import disk
from gpulens_core.store.damage import whole
from gpulens_core.store.footers import extent_of
from gpulens_core.store.layout import Store
from gpulens_core.store.read import files_between, reading, scan_files
from gpulens_dashboard.panels import OVERVIEW
from gpulens_dashboard.series import Figure, Span, context_span, draw, finding_figure

Files = tuple[PurePath, ...]

_OVERVIEW_LENGTH = timedelta(hours=1)
_extent_of = lru_cache(maxsize=2**17)(extent_of)


def ranked_findings(store: Store) -> pl.DataFrame:
    with reading(store):
        return _ranked_findings(tuple(store.files("findings")))


@lru_cache(maxsize=1)
def _ranked_findings(files: Files) -> pl.DataFrame:
    return worst_first(scan_files(whole(files), "findings").collect())


def evidence_figure(store: Store, finding: Mapping[str, Any]) -> Figure | None:
    fields = tuple(
        (name, tuple(value) if isinstance(value, list) else value) for name, value in finding.items()
    )
    with reading(store):
        return _evidence_figure(fields, feature_files(store, *context_span(finding)))


@lru_cache(maxsize=16)
def _evidence_figure(fields: tuple[tuple[str, Any], ...], files: Files) -> Figure | None:
    return finding_figure(dict(fields), scan_files(files, "features"))


def overview_figure(store: Store, newest: datetime) -> Figure | None:
    span = (newest - _OVERVIEW_LENGTH, newest)
    with reading(store):
        return _overview_figure(span, feature_files(store, *span))


@lru_cache(maxsize=1)
def _overview_figure(span: Span, files: Files) -> Figure | None:
    return draw(scan_files(files, "features").filter(pl.col("ts").is_between(*span)), OVERVIEW)


def feature_files(store: Store, since: datetime, until: datetime | None) -> Files:
    """Those whose rows reach into that time."""
    files = files_between(store.files("features"), since, until)
    spans = zip(files, disk.for_each(store.root, _extent_of, files), strict=True)
    return tuple(file for file, (first, last, _) in spans if last >= since and first <= (until or first))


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
