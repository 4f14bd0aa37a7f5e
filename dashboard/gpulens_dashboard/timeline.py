"""What the pages of an incident, a node and a job draw alike."""

from collections.abc import Sequence
from datetime import tzinfo
from typing import NamedTuple

import polars as pl
import streamlit as st

from gpulens_core.hourly import HOURLY
from gpulens_core.text import duration
from gpulens_dashboard import history, markup, ranks, ui
from gpulens_dashboard.charts import NO_CHARTS, caption, chart_spec
from gpulens_dashboard.heat import happenings_spec, heat_spec
from gpulens_dashboard.panels import Panel
from gpulens_dashboard.series import Figure, Span, draw
from gpulens_dashboard.view import View

_GUTTER_PX = 130
_MOST_LISTED = 8


class Subject(NamedTuple):
    """A node or a job. `rows` picks its measurements, and `address` is its page's parameters."""

    rows: pl.Expr
    gpus: int
    panels: Sequence[Panel]
    findings: pl.DataFrame
    events: pl.DataFrame
    address: dict[str, str]


def show_figure(figure: Figure | None, zone: tzinfo, key: str, gutter_px: int = 44) -> None:
    if figure is None:
        ui.html(markup.aside(NO_CHARTS))
        return
    with st.container(gap="xsmall"):
        ui.html(markup.aside(caption(figure, zone)))
        for chart in figure.charts:
            spec = chart_spec(chart, figure, zone, hover=True, gutter_px=gutter_px)
            ui.chart(spec, spec["title"]["text"], f"{key}-{chart.panel.title}")


def show_history(view: View, subject: Subject, span: Span) -> None:
    """Its GPUs side by side, then every layer. A long span is drawn by the hour, and its end in full."""
    longest = history.most_in_detail(subject.gpus)
    part = (max(span[0], span[1] - longest), span[1])
    rows = history.measured(view.store, "features", subject.rows, part, subject.panels)
    hours = rows.clear()
    if part != span:
        hours = history.measured(view.store, HOURLY, subject.rows, span, subject.panels)
    known = [name for name in ranks.MEASURES if rows[name].count() or hours[name].count()]
    column = None
    if known:
        ui.html(markup.section("GPUs side by side"))
        titles = {name: measure.title for name, measure in ranks.MEASURES.items()}
        look = {"horizontal": True, "label_visibility": "collapsed", "key": "measure"}
        column = st.radio("Measure", known, format_func=titles.__getitem__, **look)
    if column and hours[column].count():
        ui.html(markup.aside("The whole period, by the hour. This lags by up to three hours."))
        whole = (max(span[0], hours.select(pl.min("ts")).item()), span[1])
        _heat_map(view, hours, column, whole, "hours")
    if part != span:
        earlier = view.link(**subject.address, since=span[0], until=part[0])
        words = f"In detail, the last {duration(longest.total_seconds())} of the period."
        ui.html(f"<p>{markup.text(words)} {markup.link('Earlier', earlier)}</p>")
    figure = draw(rows.lazy(), subject.panels)
    if figure is None:
        ui.html(markup.aside("Nothing was measured on it in this time."))
        return
    # The axis keeps the period's end, so that a silence up to now shows.
    figure = figure._replace(span=(figure.span[0], max(figure.span[1], part[1])))
    if column and rows[column].count():
        _ranks_table(view, rows, _heat_map(view, rows, column, figure.span, "windows"), column)
    ui.html(markup.section("GPU, host, storage and network"))
    if (bars := history.happenings(subject.findings, subject.events, figure.span)).height:
        ui.chart(
            happenings_spec(bars, figure.span, view.zone, _GUTTER_PX), "Findings and events", "happenings"
        )
    show_figure(figure, view.zone, "layers", _GUTTER_PX)


def _heat_map(view: View, rows: pl.DataFrame, column: str, span: Span, key: str) -> pl.DataFrame:
    gpus = ranks.ranks(rows, column)
    spec = heat_spec(ranks.cells(rows, gpus, column), ranks.MEASURES[column], span, view.zone, _GUTTER_PX)
    ui.chart(spec, f"{spec['title']['text']} of each GPU over time", f"heat-{key}")
    if gpus.height > ranks.MOST_ROWS:
        ui.html(
            markup.aside(f"Of {gpus.height:,} GPUs, those furthest from the median have rows, oddest first.")
        )
    return gpus


def _ranks_table(view: View, rows: pl.DataFrame, gpus: pl.DataFrame, column: str) -> None:
    if gpus.height < 2:
        return
    headers = {
        name: f"{'Peak ' + title.lower() if keep == 'max' else title}, {unit}"
        for name, (title, unit, keep) in ranks.MEASURES.items()
        if gpus[name].count()
    }
    listed = gpus.head(_MOST_LISTED)
    several_nodes = gpus["node"].n_unique() > 1
    links = [view.node_link(rows["cluster"][0], node) if several_nodes else None for node in listed["node"]]
    median = gpus.select(pl.col(headers).median(), name=pl.lit(f"Median of {gpus.height:,}"))
    table = pl.concat([median, listed.with_columns(link=pl.Series(links, dtype=pl.String))], how="diagonal")
    shown = table.select(pl.col("name").alias("GPU"), "link", pl.col(headers).round()).rename(headers)
    ui.html(markup.table(shown, {"GPU": "link"}))
    ui.html(
        markup.aside(f"Means and peaks over this time, from the furthest off the median {headers[column]}.")
    )


def show_findings(view: View, findings: pl.DataFrame, none: str) -> None:
    listed = findings.head(_MOST_LISTED).iter_rows(named=True)
    cards = [markup.card(finding, view.finding_link(finding["id"]), view.zone) for finding in listed]
    note = f"the worst {_MOST_LISTED} of {findings.height:,}" * (findings.height > _MOST_LISTED)
    ui.html(markup.section("Findings", note), *cards or [markup.aside(none)])


def show_events(view: View, events: pl.DataFrame) -> None:
    lines = (
        f"<div><b>{markup.text(kind)}</b> {markup.text(words)}"
        f"{markup.aside(f'{view.clock(ts)} · {node}')}</div>"
        for ts, node, kind, words in events.head(_MOST_LISTED)
        .select("ts", "node", "kind", history.event_words())
        .iter_rows()
    )
    note = f"the newest {_MOST_LISTED}" * (events.height > _MOST_LISTED)
    ui.html(markup.section("Events", note), *lines if events.height else [markup.aside("None in this time.")])
