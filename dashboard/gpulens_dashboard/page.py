"""The findings page. Names and summaries go only to `st.html`, escaped: all else reads Markdown."""

import shlex
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import polars as pl
import streamlit as st

from gpulens_core.errors import UserError
from gpulens_core.findings import clock, cost, members, place, some_of, tally
from gpulens_core.freshness import WAYS_IN, Freshness, freshness
from gpulens_core.store.layout import Store
from gpulens_dashboard import markup, queries
from gpulens_dashboard.charts import NO_CHARTS, caption, chart_spec
from gpulens_dashboard.runbooks import runbook_html
from gpulens_dashboard.series import Figure

REFRESH_S = 10
_FINDINGS_AT_A_TIME = 25
_MOST_NODES = 100
_RUNBOOK_ADDRESS = "?runbook={}".format

# Each card's button lies unseen over the whole card, so that a click anywhere on it, or Enter, chooses it.
_STYLE = """
.stMainBlockContainer { padding: 1.2rem 2rem 2rem; }
.stAppHeader { background: none; pointer-events: none; }
.stAppHeader button { pointer-events: auto; }
.gl-title { margin: 0; font-size: 1.1rem; }
.gl-title b { margin-right: 0.6em; font-size: 1.5rem; }
.gl-card { padding: 0.45em 0.7em; font-size: 0.9rem; border: 1px solid #8884; border-radius: 0.4em; }
.gl-chosen { border-color: #0072b2; background: #0072b218; }
[class*="st-key-card-"] { position: relative; }
[class*="st-key-card-"]:is(:hover, :focus-within) .gl-card { border-color: #0072b2; }
[class*="st-key-choose-"] { position: absolute; inset: 0; opacity: 0; }
[class*="st-key-choose-"] * { height: 100%; }
"""


def show_page(location: str) -> None:
    st.set_page_config(page_title="gpulens", layout="wide")
    st.html(f"<style>{markup.STYLE}{_STYLE}</style>")
    if "runbook" in st.query_params:
        _runbook(st.query_params["runbook"])
    else:
        _body(location)


def _runbook(kind: str) -> None:
    """It needs no store, so an alert's link works even while that is out of reach."""
    st.html('<p class="gl-title"><b>gpulens</b> <a href="?">All findings</a></p>')
    try:
        st.html(runbook_html(kind, _RUNBOOK_ADDRESS))
    except UserError as error:
        st.html(f'<p class="gl-alarm">{markup.text(error)}</p>')


@st.fragment(run_every=REFRESH_S)
def _body(location: str) -> None:
    try:
        store = Store.open(location)
        _show_store(store, queries.ranked_findings(store), freshness(store, datetime.now(UTC)))
    except UserError as error:
        _header("", str(error), alarming=True)
        _ways_in(location)


def _show_store(store: Store, findings: pl.DataFrame, fresh: Freshness) -> None:
    _header(tally(findings), str(fresh), alarming=fresh.stale)
    if findings.height:
        _findings(store, findings)
    elif fresh.newest is None:
        _ways_in(str(store.root))
    else:
        st.subheader("What is being watched", anchor=False)
        st.html(markup.table(queries.watched_nodes(fresh).head(_MOST_NODES)))
        if fresh.nodes.height > _MOST_NODES:
            st.html(markup.aside(f"The first {_MOST_NODES} of {fresh.nodes.height:,} nodes."))
        _charts(queries.overview_figure(store, fresh.newest))


def _header(headline: str, status: str, *, alarming: bool) -> None:
    style = "gl-alarm" if alarming else "gl-aside"
    st.html(f'<p class="gl-title"><b>gpulens</b> {headline}</p><p class="{style}">{markup.text(status)}</p>')


def _ways_in(location: str) -> None:
    st.subheader("How to get data in", anchor=False)
    st.text("Run one of these. This page refreshes by itself.")
    lines = (f"# {effect}\n{command} --store {shlex.quote(location)}" for command, effect in WAYS_IN.items())
    st.code("\n\n".join(lines), language="bash")


def _findings(store: Store, findings: pl.DataFrame) -> None:
    # The first choice is kept in the address too, so that a worse finding does not take the reader's place.
    chosen_id = st.query_params.setdefault("finding", findings["id"][0])
    left, right = st.columns([1, 2.4], gap="medium")
    with left:
        _list(findings, chosen_id)
    with right:
        chosen = findings.filter(pl.col("id") == chosen_id).to_dicts()
        if not chosen:
            words = f"This store has no finding with the id {chosen_id}. Choose one from the list."
            st.html(f'<p class="gl-alarm">{markup.text(words)}</p>')
            return
        st.html(markup.verdict(chosen[0], _RUNBOOK_ADDRESS))
        st.html(markup.evidence(chosen[0]))
        _charts(queries.evidence_figure(store, chosen[0]))


def _list(findings: pl.DataFrame, chosen_id: str) -> None:
    listed = st.session_state.get("listed", _FINDINGS_AT_A_TIME)
    with st.container(gap="xsmall"):
        for rank, finding in enumerate(findings.head(listed).iter_rows(named=True), 1):
            with st.container(key=f"card-{finding['id']}"):
                st.html(_card(finding, chosen=finding["id"] == chosen_id))
                st.button(
                    f"Show finding {rank}",
                    key=f"choose-{finding['id']}",
                    width="stretch",
                    on_click=st.query_params.update,
                    kwargs={"finding": finding["id"]},
                )
    if findings.height > listed:
        st.button(
            f"Show more ({findings.height - listed:,} left)",
            key="more",
            on_click=st.session_state.update,
            kwargs={"listed": listed + _FINDINGS_AT_A_TIME},
        )


def _card(finding: Mapping[str, Any], *, chosen: bool) -> str:
    lost = finding["lost_gpu_seconds"]
    lines = (
        (place(finding), some_of(members(finding, "job"), "jobs")),
        (f"{clock(finding['start'])[:-3]} UTC", "" if lost is None else cost(lost)),
    )
    details = "".join(markup.aside(" · ".join(filter(None, line))) for line in lines)
    return f'<div class="gl-card{" gl-chosen" if chosen else ""}">{markup.heading(finding)}{details}</div>'


def _charts(figure: Figure | None) -> None:
    if figure is None:
        st.html(markup.aside(NO_CHARTS))
        return
    with st.container(gap="xsmall"):
        st.html(markup.aside(caption(figure)))
        for chart in figure.charts:
            spec = chart_spec(chart, figure, hover=True)
            st.vega_lite_chart(spec=spec, width="stretch", alt=spec["title"]["text"])
