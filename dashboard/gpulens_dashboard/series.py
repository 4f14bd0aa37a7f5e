"""From `features` to the points of charts that share one time axis."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from math import ceil
from typing import Any, NamedTuple

import polars as pl

from gpulens_core.details import has_focus
from gpulens_core.findings import counted, evidence_of, members
from gpulens_core.freshness import gpu_count
from gpulens_dashboard.panels import OTHERS, Panel, panels_of

MOST_POINTS = 400
_LEAST_CONTEXT = timedelta(minutes=10)
_EARLY_WARNING_CONTEXT = timedelta(days=2)  # what it warns of builds up slowly
_LEAST_SHOWN = timedelta(minutes=1)
# Samples come at least once a minute, so a longer silence is a gap whatever the usual spacing is.
_SLOWEST_SAMPLING_S = 60
_GAP_SPACINGS = 2.5

Span = tuple[datetime, datetime]


class Chart(NamedTuple):
    """`points` has ts, series, stretch (a new one after each gap), and the mean, low and high there."""

    panel: Panel
    points: pl.DataFrame


class Figure(NamedTuple):
    charts: list[Chart]
    span: Span
    gpus: int
    incident: Span | None = None
    others: str | None = None  # which GPUs the finding's own are drawn beside


def context_span(finding: Mapping[str, Any]) -> tuple[datetime, datetime | None]:
    """The incident with enough time around it to show what normal looked like."""
    start, end = finding["start"], finding["end"]
    context = max(_LEAST_CONTEXT, ((end or start) - start) / 4)
    before = max(context, _EARLY_WARNING_CONTEXT) if "early_warning" in evidence_of(finding) else context
    return start - before, end and end + context


def finding_figure(finding: Mapping[str, Any], features: pl.LazyFrame) -> Figure | None:
    """None if nothing was measured on its GPUs around that time."""
    since, until = context_span(finding)
    rows = features.filter(pl.col("cluster") == finding["cluster"], pl.col("ts") >= since)
    if until:
        rows = rows.filter(pl.col("ts") <= until)
    panels, subject = panels_of(finding), _subject(finding).fill_null(False)
    own = rows.filter(subject)
    if compared := {column for panel in panels for column in panel.readings if column.startswith(OTHERS)}:
        whose, alike = _others(finding)
        others = rows.filter(alike, ~subject)
        beside = others.select("ts", **{column: column.removeprefix(OTHERS) for column in compared})
        figure = draw(pl.concat([own, beside], how="diagonal"), panels)
        if figure and (count := others.select(gpu_count()).collect().item()):
            figure = figure._replace(others=f"the {whose}'s {counted(count, 'other GPU')}")
    else:
        figure = draw(own, panels)
    if figure is None:
        return None
    start, (first, last) = finding["start"], figure.span
    end = finding["end"] or max(last, start + _LEAST_SHOWN)
    return figure._replace(span=(min(first, start), max(last, end)), incident=(start, end))


def _others(finding: Mapping[str, Any]) -> tuple[str, pl.Expr]:
    """A GPU keeps pace with its job's, and shares its cooling with its node's."""
    if finding["run_id"] is None or "early_warning" in evidence_of(finding):
        return "node", pl.col("node") == finding["node"]
    return "job", pl.col("run_id") == finding["run_id"]


def _subject(finding: Mapping[str, Any]) -> pl.Expr:
    if finding["kind"] == "hang" and has_focus(finding):
        # It lists the whole job, among which the odd rank would be lost.
        finding = {**finding, "nodes": None, "gpus": None, "gpu_uuids": None}
    nodes = members(finding, "node")
    wanted = pl.col("node").is_in(nodes) if nodes else pl.lit(True)
    uuids, gpus = members(finding, "gpu_uuid"), members(finding, "gpu")
    by_index = pl.col("gpu").is_in(gpus) if gpus else pl.lit(True)
    if len(nodes) > 1 and (jobs := members(finding, "job")):
        # The indexes are those of all the nodes together, so on any one they may be another job's.
        by_index &= pl.col("job").is_in(jobs).fill_null(True)
    if not uuids:
        return wanted & by_index
    # A kernel log may know a GPU's UUID where the log of its metrics does not.
    by_uuid = pl.col("gpu_uuid").is_in(uuids) | pl.col("parent_uuid").is_in(uuids)
    return wanted & (by_uuid | (pl.col("gpu_uuid").is_null() & by_index))


def overlapping_nodes(features: pl.LazyFrame) -> list[pl.DataFrame]:
    """Groups of nodes (cluster, node) that were recorded together, and so can share a time axis."""
    nodes = features.group_by("cluster", "node").agg(first=pl.col("ts").min(), last=pl.col("ts").max())
    starts_group = pl.col("first") > pl.col("last").cum_max().shift() + _LEAST_CONTEXT
    grouped = nodes.sort("first", "node").with_columns(group=starts_group.fill_null(False).cum_sum())
    return [group.select("cluster", "node") for group in grouped.collect().partition_by("group")]


def draw(rows: pl.LazyFrame, panels: Sequence[Panel]) -> Figure | None:
    """The panels that have a reading among the rows; None if none has."""
    first, last, gpus = (
        rows.select(first=pl.col("ts").min(), last=pl.col("ts").max(), gpus=gpu_count()).collect().row(0)
    )
    if first is None:
        return None
    step_s = max(1, ceil((last - first).total_seconds() / MOST_POINTS))
    buckets = _buckets(rows, {column for panel in panels for column in panel.labels}, step_s)
    charts = [
        Chart(panel, pl.concat(_points(buckets, column, panel) for column in panel.labels))
        for panel in panels
        if any(buckets[f"{column}.mean"].count() for column in panel.readings)
    ]
    return Figure(charts, (first, max(last, first + _LEAST_SHOWN)), gpus) if charts else None


def _buckets(rows: pl.LazyFrame, columns: set[str], step_s: int) -> pl.DataFrame:
    """Each step's lowest and highest are kept beside its mean, so that no peak is averaged away."""
    values = pl.col(columns).cast(pl.Float64)
    spacing_s = pl.col("ts").diff().dt.total_seconds()
    usual_s = spacing_s.median().clip(step_s, max(step_s, _SLOWEST_SAMPLING_S))
    return (
        rows.group_by(bucket=pl.col("ts").dt.truncate(f"{step_s}s"))
        .agg(
            pl.col("ts").min(),
            values.mean().name.suffix(".mean"),
            values.min().name.suffix(".low"),
            values.max().name.suffix(".high"),
        )
        .sort("ts")
        .with_columns(after_gap=(spacing_s > _GAP_SPACINGS * usual_s).fill_null(False))
        .collect()
    )


def _points(buckets: pl.DataFrame, column: str, panel: Panel) -> pl.DataFrame:
    _, factor = panel.unit
    return buckets.select(
        "ts",
        pl.lit(panel.labels[column]).alias("series"),
        (pl.col("after_gap") | pl.col(f"{column}.mean").is_null()).cum_sum().alias("stretch"),
        *((pl.col(f"{column}.{name}") * factor).alias(name) for name in ("mean", "low", "high")),
    ).drop_nulls("mean")
