"""From `features` to the points of charts that share one time axis."""

from collections.abc import Container, Mapping, Sequence
from datetime import datetime, timedelta
from math import ceil
from typing import Any, NamedTuple

import polars as pl

from gpulens_core.findings import evidence_of, members
from gpulens_core.freshness import gpu_count
from gpulens_dashboard.drawing import Span
from gpulens_dashboard.panels import Panel, columns_of, is_of_job, panels_of, telling_columns
from gpulens_dashboard.peers import GPU, during, its_job, peers_of, subject

MOST_POINTS = 240
_LEAST_CONTEXT = timedelta(minutes=10)
_EARLY_WARNING_CONTEXT = timedelta(days=2)  # what it warns of builds up slowly
_LEAST_SHOWN = timedelta(minutes=1)
# Samples come at least once a minute, so a longer silence is a gap whatever the usual spacing is.
_SLOWEST_SAMPLING_S = 60
_GAP_SPACINGS = 2.5


class Chart(NamedTuple):
    """`points` has ts, series, stretch (a new one after each gap), and the mean, low and high there.

    The series of the peers, if any, is the last, and is not among the panel's labels.
    """

    panel: Panel
    points: pl.DataFrame


class Figure(NamedTuple):
    charts: list[Chart]
    span: Span
    gpus: int
    incident: Span | None = None
    peers: str | None = None  # which GPUs the finding's own are drawn beside


def context_span(finding: Mapping[str, Any]) -> tuple[datetime, datetime | None]:
    """The incident with enough time around it to show what normal looked like."""
    start, end = finding["start"], finding["end"]
    context = max(_LEAST_CONTEXT, ((end or start) - start) / 4)
    before = max(context, _EARLY_WARNING_CONTEXT) if "early_warning" in evidence_of(finding) else context
    return start - before, end and end + context


def finding_figure(
    finding: Mapping[str, Any],
    features: pl.LazyFrame,
    findings: pl.DataFrame,
    panels: Sequence[Panel] = (),
    at_onset: pl.LazyFrame | None = None,
) -> Figure | None:
    """None if nothing was measured on its GPUs around that time. `findings` tell which peers are healthy."""
    since, until = context_span(finding)
    panels = panels or panels_of(finding)
    peers = peers_of(finding, features, during(findings, since, until), at_onset)
    wanted = [pl.col("cluster") == finding["cluster"], pl.col("ts") >= since]
    if until:
        wanted.append(pl.col("ts") <= until)
    if nodes := members(finding, "node"):
        wanted.append(pl.col("node").is_in([*nodes, *(peers.gpus["node"] if peers else ())]))
    columns = columns_of(panels)
    marks = {"own": subject(finding).fill_null(False), "its_job": its_job(finding)}
    rows = features.filter(wanted).select("ts", "cluster", *GPU, "run_id", *columns, **marks)
    rows = rows.collect().lazy()
    beside = None
    if peers:
        # On the finding's own nodes, a peer's host is not another host.
        hosts = pl.col(columns_of(panel for panel in panels if panel.of_host))
        beside = peers.among(rows.filter(~pl.col("own")))
        beside = beside.with_columns(pl.when(~pl.col("node").is_in(nodes)).then(hosts))
    own = rows.filter("own").with_columns(
        pl.when("its_job").then(name) for name in filter(is_of_job, columns)
    )
    figure = draw(own, panels, beside, telling_columns(finding))
    if figure is None:
        return None
    start, (first, last) = finding["start"], figure.span
    end = finding["end"] or max(last, start + _LEAST_SHOWN)
    span = (min(first, start), max(last, end))
    return figure._replace(span=span, incident=(start, end), peers=peers and peers.words)


def overlapping_nodes(features: pl.LazyFrame) -> list[pl.DataFrame]:
    """Groups of nodes (cluster, node) that were recorded together, and so can share a time axis."""
    nodes = features.group_by("cluster", "node").agg(first=pl.col("ts").min(), last=pl.col("ts").max())
    starts_group = pl.col("first") > pl.col("last").cum_max().shift() + _LEAST_CONTEXT
    grouped = nodes.sort("first", "node").with_columns(group=starts_group.fill_null(False).cum_sum())
    return [group.select("cluster", "node") for group in grouped.collect().partition_by("group")]


def draw(
    rows: pl.LazyFrame,
    panels: Sequence[Panel],
    peers: pl.LazyFrame | None = None,
    telling: Container[str] = (),
) -> Figure | None:
    """The panels that have a reading among the rows. None if none.

    One reading of each is set beside the peers': its first that is `telling`, or else its first.
    """
    first, last, gpus = (
        rows.select(first=pl.col("ts").min(), last=pl.col("ts").max(), gpus=gpu_count()).collect().row(0)
    )
    if first is None:
        return None
    step_s = max(1, ceil((last - first).total_seconds() / MOST_POINTS))
    buckets = _buckets(rows, columns_of(panels), step_s)
    known = ([c for c in panel.readings if buckets[f"{c}.mean"].count()] for panel in panels)
    leads = (max(columns, key=lambda column: column in telling, default=None) for columns in known)
    measured = [(panel, lead) for panel, lead in zip(panels, leads, strict=True) if lead]
    if not measured:
        return None
    if peers is not None:
        peers = peers.filter(pl.col("ts").is_between(first, last))
        beside = _buckets(peers, {lead for _, lead in measured}, step_s)
    charts = []
    for panel, lead in measured:
        series = [_points(buckets, column, label, panel) for column, label in panel.labels.items()]
        if peers is not None:
            several = sum(bool(points.height) for points in series[: len(panel.readings)]) > 1
            series.append(
                _points(beside, lead, f"Peers: {panel.readings[lead]}" if several else "Peers", panel)
            )
        charts.append(Chart(panel, pl.concat(series)))
    return Figure(charts, (first, max(last, first + _LEAST_SHOWN)), gpus)


def _buckets(rows: pl.LazyFrame, columns: set[str], step_s: int) -> pl.DataFrame:
    """Each step's lowest and highest are kept beside its mean, so that no peak is averaged away."""
    values = pl.col(columns)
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
        .with_columns(pl.exclude("bucket", "ts").cast(pl.Float64))
        .sort("ts")
        .with_columns(after_gap=(spacing_s > _GAP_SPACINGS * usual_s).fill_null(False))
        .collect()
    )


def _points(buckets: pl.DataFrame, column: str, label: str, panel: Panel) -> pl.DataFrame:
    _, factor = panel.unit
    return buckets.select(
        "ts",
        pl.lit(label).alias("series"),
        (pl.col("after_gap") | pl.col(f"{column}.mean").is_null()).cum_sum().alias("stretch"),
        *((pl.col(f"{column}.{name}") * factor).alias(name) for name in ("mean", "low", "high")),
    ).drop_nulls("mean")
