"""Where an alert's link lands: the verdict and the next step, then the evidence."""

from collections.abc import Mapping
from functools import partial

import polars as pl
import streamlit as st

from gpulens_core.details import details
from gpulens_core.findings import KINDS, URGENT, Finding, counted, members, period, tally
from gpulens_dashboard import markup, ui
from gpulens_dashboard.incident import evidence
from gpulens_dashboard.incident.controls import show_alerting
from gpulens_dashboard.incident.handled import cards, handled
from gpulens_dashboard.listing import node_links, run_links, searched, show_some
from gpulens_dashboard.runbooks import runbook_html
from gpulens_dashboard.series import context_span
from gpulens_dashboard.timeline import figure_html
from gpulens_dashboard.view import View

_STYLE = """<style>
.gl-next { margin: 0.6em 0; padding: 0.5em 0.8em; border-left: 4px solid #2b8cc4; background: #2b8cc418; }
</style>"""
_STATES = {"": "All", "open": "Open", "ended": "Ended"}
_ORDERS = {"": "Worst", "newest": "Newest", "most-lost": "Most lost"}
_SORT_KEYS = {
    "": URGENT & pl.col("end").is_null(),
    "newest": pl.col("start"),
    "most-lost": pl.col("lost_gpu_seconds"),
}


def read_ahead(view: View, query: Mapping[str, str]) -> None:
    if _finding(view, wanted := query.get("finding", "").strip()):
        view.once(_runs, wanted)
        view.once(_evidence, wanted)
    else:
        view.once(handled)


def _finding(view: View, wanted: str) -> Finding:
    """Empty if there is none with that id."""
    return next(view.findings.filter(pl.col("id") == wanted).iter_rows(named=True), {})


def _runs(view: View, wanted: str) -> pl.DataFrame:
    return evidence.runs_around(view.store, _finding(view, wanted))


def _evidence(view: View, wanted: str) -> tuple[str, bool]:
    """The charts, and whether the incident goes on past them."""
    figure, cut_short = evidence.evidence(view.store, _finding(view, wanted), view.findings, view.present)
    return figure_html(figure, view.zone), cut_short


def show(view: View) -> None:
    if not (wanted := st.query_params.get("finding", "").strip()):
        _list(view)
    elif finding := _finding(view, wanted):
        _incident(view, finding)
    else:
        ui.html(markup.alarm(f"This store has no finding with the id {wanted}. These are the ones it has."))
        _list(view)


def _list(view: View) -> None:
    state, order = ui.asked("state", _STATES), ui.asked("order", _ORDERS)
    findings = view.chosen_findings()
    if state:
        findings = findings.filter(view.open_at_end() == (state == "open"))
    findings = findings.sort(_SORT_KEYS[order], descending=True, nulls_last=True, maintain_order=True)
    with st.container(horizontal=True, vertical_alignment="center", gap="medium"):
        findings = searched(findings, ("id", "kind", "summary", "nodes", "jobs"), "Node, job or any word")
        label = "At the period's end" if view.is_past else "Show"
        st.html(ui.links_to_choose(label, "state", _STATES, state), width="content")
        st.html(ui.links_to_choose("Order", "order", _ORDERS, order), width="content")
    ui.html(markup.title("Incidents", tally(findings, view.open_at_end())))
    if (hidden := view.findings.height - findings.height) > 0:
        ui.html(markup.aside(f"The period, the filters and the search hide {counted(hidden, 'other')}."))
    ui.html(view.once(handled).trouble)
    show_some(findings, partial(cards, view), "incidents-listed")


def _incident(view: View, finding: Finding) -> None:
    st.html(_STYLE)
    charts, side = st.columns([2.3, 1], gap="large")
    with charts:
        ui.html(_verdict(view, finding))
    with side:
        _involved(view, finding)
        show_alerting(view, finding)
    with charts:
        drawn, cut_short = view.once(_evidence, finding["id"])
        ui.html(markup.section("Evidence"), markup.evidence(finding))
        if cut_short:
            ui.html(
                markup.alarm("The charts show how it began. A node's or a job's page has the time since.")
            )
        ui.html(drawn)
        if finding["kind"] in KINDS:
            with st.expander("Runbook"):
                ui.html(runbook_html(finding["kind"], view.runbook_link))


def _verdict(view: View, finding: Finding) -> str:
    facts = details(finding, in_full=True) | {"When": period(finding, view.zone), "Id": finding["id"]}
    runbook = markup.link("Runbook", view.runbook_link(finding["kind"])) if finding["kind"] in KINDS else ""
    return (
        f'<div class="gl-verdict"><div>{markup.heading(finding)}</div>'
        f'<p class="gl-summary">{markup.text(finding["summary"])}</p>'
        f'<p class="gl-next"><b>Next step.</b> {markup.text(finding["action"] or "")} {runbook}</p>'
        f"{markup.definitions(facts.items())}</div>"
    )


def _involved(view: View, finding: Finding) -> None:
    runs = view.once(_runs, finding["id"])
    none = "The store has no row for its job yet." if finding["job"] else "None is known."
    ui.html(run_links(view, "Jobs harmed", evidence.harmed(finding, runs), none))
    if (competing := evidence.competing(finding, runs)).height:
        ui.html(run_links(view, "Competing job", competing, ""))
    worst_first = dict.fromkeys(filter(None, [finding["node"], *members(finding, "node")]))
    ui.html(node_links(view, finding["cluster"], list(worst_first), *context_span(finding)))
