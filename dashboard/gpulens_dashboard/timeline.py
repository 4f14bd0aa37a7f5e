"""What the pages of an incident, a node and a job draw alike."""

from collections.abc import Iterator
from datetime import tzinfo

import polars as pl
import streamlit as st

from gpulens_core.text import duration
from gpulens_dashboard import history, markup, plot, ranks, ui
from gpulens_dashboard.charts import NO_CHARTS, caption, line_chart
from gpulens_dashboard.drawing import Span
from gpulens_dashboard.heat import happenings_chart, heat_chart
from gpulens_dashboard.history import History
from gpulens_dashboard.listing import node_address
from gpulens_dashboard.series import Figure, draw
from gpulens_dashboard.view import View

_GUTTER_PX = 130
_MOST_LISTED = 8


def figure_html(figure: Figure | None, zone: tzinfo, gutter_px: int = plot.GUTTER_PX) -> str:
    if figure is None:
        return markup.aside(NO_CHARTS)
    charts = (line_chart(chart, figure, zone, hover=True, gutter_px=gutter_px) for chart in figure.charts)
    return markup.aside(caption(figure, zone)) + "".join(charts)


class Timeline:
    """A node's or a job's GPUs side by side, then every layer. `page` is the parameters of its address.

    It is drawn as it is made, which can be before the browser is ready.
    """

    def __init__(
        self, view: View, past: History, findings: pl.DataFrame, events: pl.DataFrame, **page: str
    ) -> None:
        self._view, self._past, self._page = view, past, page
        self._gpus = gpus = ranks.ranks(past.rows)
        self._measures = [name for name in ranks.MEASURES if gpus[name].count() or past.hours[name].count()]
        self._usual = ranks.most_telling(gpus, self._measures) if self._measures else None
        figure = draw(past.rows.lazy(), past.panels)
        # The axis keeps the period's end, so that a silence up to now shows.
        self._figure = figure and figure._replace(span=(figure.span[0], max(figure.span[1], past.span[1])))
        self._usual_pieces = list(self._side_by_side(self._usual))
        self._layer_pieces = list(self._layers(findings, events))

    def show(self) -> None:
        column = self._usual and self._chosen_measure(self._usual)
        pieces = self._usual_pieces if column == self._usual else self._side_by_side(column)
        for piece in (*pieces, *self._layer_pieces):
            ui.html(piece)

    def _chosen_measure(self, usual: str) -> str:
        with st.container(gap="xsmall"):
            ui.html(markup.section("GPUs side by side"))
            return st.radio(
                "Measure",
                self._measures,
                self._measures.index(usual),
                lambda name: ranks.MEASURES[name].title,
                f"measure-{self._page}",
                horizontal=True,
                label_visibility="collapsed",
            )

    def _side_by_side(self, column: str | None) -> Iterator[str]:
        view, past, gpus = self._view, self._past, self._gpus
        rows, hours, (since, until) = past.rows, past.hours, past.span
        if column and hours[column].count():
            yield markup.aside("The whole period, by the hour. This lags by up to three hours.")
            whole = (max(since, hours.select(pl.min("ts")).item()), until)
            yield _heat_map(view, hours, ranks.ranks(hours), column, whole)
        if past.part != past.span:
            earlier = view.link(**self._page, since=since, until=past.part[0])
            words = f"In detail, the last {duration((until - past.part[0]).total_seconds())} of the period."
            yield f"<p>{markup.text(words)} {markup.link('Earlier', earlier)}</p>"
        if self._figure and column and rows[column].count():
            span = self._figure.span
            yield _heat_map(view, rows, gpus, column, span)
            if gpus.height > 1:
                yield _ranks_table(view, rows["cluster"][0], ranks.oddest_first(gpus, column), span)

    def _layers(self, findings: pl.DataFrame, events: pl.DataFrame) -> Iterator[str]:
        figure, zone = self._figure, self._view.zone
        if figure is None:
            yield markup.aside("Nothing was measured on it in this time.")
            return
        yield markup.section("GPU, host, storage and network")
        if (bars := history.happenings(findings, events, figure.span)).height:
            yield happenings_chart(bars, figure.span, zone, _GUTTER_PX)
        yield figure_html(figure, zone, _GUTTER_PX)


def _heat_map(view: View, rows: pl.DataFrame, gpus: pl.DataFrame, column: str, span: Span) -> str:
    chart = heat_chart(ranks.cells(rows, gpus, column), ranks.MEASURES[column], span, view.zone, _GUTTER_PX)
    words = f"A blank means no {'load, or no ' * (column == 'loaded_clock_mhz')}reading."
    if gpus.height > ranks.MOST_ROWS:
        words += f" Of {gpus.height:,} GPUs, the furthest from the median have rows, oddest first."
    return chart + markup.aside(words)


def _ranks_table(view: View, cluster: str, gpus: pl.DataFrame, span: Span) -> str:
    headers = {
        name: f"{'Peak ' + measure.title.lower() if measure.keep == 'max' else measure.title}, {measure.unit}"
        for name, measure in ranks.MEASURES.items()
        if gpus[name].count()
    }
    listed, several = gpus.head(_MOST_LISTED), gpus["node"].n_unique() > 1
    links = [node_address(view, cluster, node, *span) if several else None for node in listed["node"]]
    median = gpus.select(pl.col(list(headers)).median(), name=pl.lit(f"Median of {gpus.height:,}"))
    table = pl.concat([median, listed.with_columns(link=pl.Series(links, dtype=pl.String))], how="diagonal")
    shown = table.select(pl.col("name").alias("GPU"), "link", pl.col(list(headers)).round()).rename(headers)
    words = (
        "Means and peaks over this time. The GPUs furthest from the median in the chosen measure come first."
    )
    return markup.table(shown, {"GPU": "link"}) + markup.aside(words)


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
