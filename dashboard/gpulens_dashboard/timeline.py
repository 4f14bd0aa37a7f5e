"""What the pages of an incident, a node and a job draw alike."""

from collections.abc import Iterator, Mapping
from datetime import datetime, tzinfo
from typing import NamedTuple

import polars as pl

from gpulens_core.text import duration
from gpulens_dashboard import history, markup, plot, ranks, ui
from gpulens_dashboard.charts import NO_CHARTS, caption, line_chart
from gpulens_dashboard.drawing import Span
from gpulens_dashboard.heat import happenings_chart, heat_chart
from gpulens_dashboard.history import History
from gpulens_dashboard.incident.handled import cards
from gpulens_dashboard.listing import folded, node_address
from gpulens_dashboard.peers import during
from gpulens_dashboard.series import Figure, draw
from gpulens_dashboard.view import View
from gpulens_planner.report.period import HOUR_S

_GUTTER_PX = 140
_MOST_LISTED = 8
_MOST_FOLDED = 50


def figure_html(figure: Figure | None, zone: tzinfo, gutter_px: int = plot.GUTTER_PX) -> str:
    if figure is None:
        return markup.aside(NO_CHARTS)
    charts = (line_chart(chart, figure, zone, hover=True, gutter_px=gutter_px) for chart in figure.charts)
    return markup.aside(caption(figure, zone)) + "".join(charts)


class Address(NamedTuple):
    """Of a node's or a job's page."""

    page: Mapping[str, str]  # the parameters that say whose it is
    metric: str
    last: datetime  # no later period has anything to show


class Timeline:
    """A node's or a job's GPUs side by side, then every layer.

    It is drawn as it is made, which can be before the browser is ready.
    """

    def __init__(
        self, view: View, past: History, findings: pl.DataFrame, events: pl.DataFrame, address: Address
    ) -> None:
        self._view, self._past, self._address = view, past, address
        self._findings = during(findings, *past.span)
        in_detail = during(findings, *past.part)
        self._gpus = gpus = ranks.ranks(past.rows, in_detail)
        self._measures = [name for name in ranks.MEASURES if gpus[name].count() or past.hours[name].count()]
        self._column = address.metric
        if self._measures and address.metric not in self._measures:
            self._column = ranks.most_telling(gpus, self._measures, in_detail)
        figure = draw(past.rows.lazy(), past.panels)
        # The axis keeps the period's end, so that a silence up to now shows.
        self._figure = figure and figure._replace(span=(figure.span[0], max(figure.span[1], past.span[1])))
        self._pieces = [
            *self._by_the_hour(),
            self._steps(),
            *self._in_detail(),
            *self._layers(findings, events),
        ]

    def show(self) -> None:
        if self._measures:
            titles = {name: _title(name) for name in self._measures}
            choices = ui.links_to_choose("Measure", "metric", titles, self._column)
            ui.html(markup.section("GPUs side by side"), choices)
            if self._address.metric not in ("", self._column):
                ui.html(markup.alarm(f"There is no {self._address.metric} to show here in this time."))
        for piece in self._pieces:
            ui.html(piece)

    def _by_the_hour(self) -> Iterator[str]:
        hours, (since, until), column = self._past.hours, self._past.span, self._column
        if hours.is_empty() or not (kept := [name for name in self._measures if hours[name].count()]):
            return
        gpus = ranks.ranks(hours, self._findings)
        words = "The whole period, by the hour. This lags by up to three hours."
        if column not in kept:
            column = ranks.most_telling(gpus, kept, self._findings)
            words += f" {_title(self._column)} has no hourly figures, so this map shows another measure."
        cells = ranks.cells(hours, gpus, column, HOUR_S)
        cells = cells.with_columns(end=pl.min_horizontal("end", history.hours_end(self._past)))
        whole = (max(since, hours.select(pl.min("ts")).item()), until)
        yield markup.aside(words)
        yield _heat_map(self._view, cells, gpus, column, whole)

    def _steps(self) -> str:
        """Each moves the period's end by as much as can be shown in detail."""
        past, (page, metric, last), (since, until) = self._past, self._address, self._past.span

        def step(words: str, end: datetime | None) -> str:
            return markup.link(words, self._view.link(**page, since=since, until=end, metric=metric))

        parts = []
        if past.part != past.span:
            length = duration((until - past.part[0]).total_seconds())
            parts += [f"In detail, the last {length} of the period.", step("Earlier", past.part[0])]
        if until < last:
            later = until + past.most_in_detail
            parts = parts or [markup.text(f"The period ends at {self._view.clock(until)}.")]
            parts.append(step("Later", later if later < last else None))
        return f"<p>{' &ensp;'.join(parts)}</p>" if parts else ""

    def _in_detail(self) -> Iterator[str]:
        view, rows, gpus, column = self._view, self._past.rows, self._gpus, self._column
        if self._figure and self._measures and rows[column].count():
            span = self._figure.span
            yield _heat_map(view, ranks.cells(rows, gpus, column), gpus, column, span)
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


def _title(column: str) -> str:
    return ranks.MEASURES[column].title


def _heat_map(view: View, cells: pl.DataFrame, gpus: pl.DataFrame, column: str, span: Span) -> str:
    chart = heat_chart(cells, ranks.MEASURES[column], span, view.zone, _GUTTER_PX)
    words = f"A blank means no {'load, or no ' * (column == 'loaded_clock_mhz')}reading."
    if gpus["named"].count():
        words += f" {ranks.MARK} marks a GPU that a finding names."
    if gpus.height > ranks.MOST_ROWS:
        words += f" Of {gpus.height:,} GPUs, the oddest have rows."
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
    first = "GPUs that findings name come first, then the" if gpus["named"].count() else "First come the"
    words = f"Means and peaks over this time. {first} oddest in the chosen measure."
    return markup.table(shown, {"GPU": "link"}) + markup.aside(words)


def show_findings(view: View, findings: pl.DataFrame, none: str, everything: str) -> None:
    """`everything` is the address of a list that has them all."""
    listed = cards(view, findings.head(_MOST_LISTED)) if findings.height else markup.aside(none)
    many = findings.height > _MOST_LISTED
    note = f"the worst {_MOST_LISTED} of {findings.height:,}" * many
    more = markup.link("The rest, on Incidents", everything) * many
    ui.html(markup.section("Findings", note), listed, more)


def show_events(view: View, events: pl.DataFrame, everything: str) -> None:
    """`everything` is the address of the cluster's events."""
    lines = [
        f"<div><b>{markup.text(kind)}</b> {markup.text(words)}"
        f"{markup.aside(f'{view.clock(ts)} · {node}')}</div>"
        for ts, node, kind, words in events.head(_MOST_FOLDED)
        .select("ts", "node", "kind", history.event_words())
        .iter_rows()
    ]
    many = events.height > _MOST_LISTED
    ui.html(
        markup.section("Events", f"the newest {_MOST_FOLDED}" * (events.height > _MOST_FOLDED)),
        folded(lines, _MOST_LISTED) or markup.aside("None in this time."),
        markup.link("All the cluster's events, on Explore", everything) * many,
    )
