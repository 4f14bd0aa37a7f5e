"""The report that `analyze --html` saves: one file, with no script, that fetches nothing."""

from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl

from gpulens_core.findings import KINDS, clock, place, some_of, tally, worst_first
from gpulens_dashboard import markup
from gpulens_dashboard.charts import NO_CHARTS, caption, line_chart
from gpulens_dashboard.panels import OVERVIEW
from gpulens_dashboard.runbooks import runbook_html
from gpulens_dashboard.series import Figure, draw, finding_figure, overlapping_nodes

# Each finding's charts read the log again, and add to the file.
MOST_CHARTED_FINDINGS = 20
MOST_OVERVIEWS = 8

_STYLE = """
body { max-width: 900px; margin: 2em auto; padding: 0 1em; font: 15px/1.5 system-ui, sans-serif; }
h1 { font-size: 1.3em; overflow-wrap: anywhere; }
h2 { margin-top: 1.6em; font-size: 1.2em; }
section { margin: 1em 0; padding-top: 1em; border-top: 1px solid #ddd; }
section > * { margin-bottom: 0.8em !important; }
li { font-size: 0.93em; white-space: pre-wrap; overflow-wrap: anywhere; }
figure { break-inside: avoid; print-color-adjust: exact; }
"""


def html_report(
    title: str, findings: pl.DataFrame, features: pl.LazyFrame, gpus: pl.DataFrame, notes: list[str]
) -> str:
    """`gpus` is a table that is ready to show, with a row per GPU."""
    ranked = worst_first(findings).to_dicts()
    parts = [f"<h1>{markup.text(title)}</h1>", f"<p><b>{tally(findings)}</b></p>"]
    if features.select(pl.col("simulated").any()).collect().item():
        parts.append('<p class="gl-alarm">This report holds simulated data.</p>')
    if len(ranked) > 1:
        parts += map(_contents_line, ranked)
    if ranked:
        parts.append("<h2>Findings</h2>")
        parts += (_finding(finding, findings, features, rank) for rank, finding in enumerate(ranked))
    if notes:
        # Before the table and the overview: what could not be checked qualifies the verdict.
        parts += ["<h2>Notes</h2><ul>", *map(_note, notes), "</ul>"]
    if gpus.height:
        parts += ["<h2>GPUs</h2>", markup.table(gpus)]
    parts += _overviews(features)
    for kind in dict.fromkeys(finding["kind"] for finding in ranked if finding["kind"] in KINDS):
        parts.append(f'<section id="runbook-{kind}">{runbook_html(kind)}</section>')
    return "\n".join(
        [
            '<!doctype html><html lang="en"><head><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>{markup.text(title)}</title><style>{markup.STYLE}{_STYLE}</style></head><body>",
            *parts,
            "</body></html>\n",
        ]
    )


def _contents_line(finding: Mapping[str, Any]) -> str:
    link = f'<a href="#{markup.text(finding["id"])}">{markup.text(place(finding))}</a>'
    return f"<div>{markup.heading(finding)} {link}, {clock(finding['start'])} UTC</div>"


def _note(note: str) -> str:
    return "<li>" + "\n".join(map(markup.text, note.splitlines())) + "</li>"


def _finding(finding: Mapping[str, Any], findings: pl.DataFrame, features: pl.LazyFrame, rank: int) -> str:
    if rank < MOST_CHARTED_FINDINGS:
        charts = _charts(finding_figure(finding, features, findings))
    else:
        charts = markup.aside(f"Only the first {MOST_CHARTED_FINDINGS} findings have charts.")
    body = markup.verdict(finding, "#runbook-{}".format) + markup.evidence(finding) + charts
    return f'<section id="{markup.text(finding["id"])}">{body}</section>'


def _overviews(features: pl.LazyFrame) -> Iterator[str]:
    groups = overlapping_nodes(features)
    for nodes in groups[:MOST_OVERVIEWS]:
        figure = draw(features.join(nodes.lazy(), on=nodes.columns, how="semi"), OVERVIEW)
        # Of a single reading, the table says more than a chart.
        if figure and any(chart.points["ts"].n_unique() > 1 for chart in figure.charts):
            yield f"<h2>Overview of {markup.text(some_of(nodes['node'].to_list(), 'nodes'))}</h2>"
            yield _charts(figure)
    if len(groups) > MOST_OVERVIEWS:
        yield markup.aside(f"Only the first {MOST_OVERVIEWS} of {len(groups)} recordings have an overview.")


def _charts(figure: Figure | None) -> str:
    if figure is None:
        return markup.aside(NO_CHARTS)
    charts = (line_chart(chart, figure, hover=False) for chart in figure.charts)
    return markup.aside(caption(figure)) + "".join(charts)
