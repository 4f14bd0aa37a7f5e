"""One node: its GPUs side by side, every layer over time, and what happened on it."""

from datetime import timedelta

import polars as pl
import streamlit as st

from gpulens_core import job_choice
from gpulens_core.findings import counted
from gpulens_core.store.read import read
from gpulens_dashboard import history, markup, panels, timeline, ui
from gpulens_dashboard.listing import run_links, searched, show_some
from gpulens_dashboard.node import nodes
from gpulens_dashboard.series import Span
from gpulens_dashboard.view import View

_LATELY = timedelta(minutes=15)


def show(view: View) -> None:
    if not (name := st.query_params.get("node", "").strip()):
        _list(view, _known(view, view.filters.in_cluster()))
        return
    named = pl.col("node") == name
    cluster = st.query_params.get("node_cluster") or view.filters.cluster
    known = _known(view, named & (pl.col("cluster") == cluster) if cluster else named)
    if known.height > 1:
        ui.html(markup.alarm(f"{known.height} clusters have a node called {name}. Choose one."))
        _list(view, known)
    else:
        _node(view, name, known["cluster"][0] if known.height else cluster, known)


def _lately(view: View) -> Span:
    since, until = view.span
    until = min(until, view.newest or until)
    return max(since, until - _LATELY), until


def _known(view: View, wanted: pl.Expr) -> pl.DataFrame:
    findings = view.findings.filter(view.overlaps_period())
    return nodes.with_findings(nodes.heard(view.store, _lately(view), wanted), findings).filter(wanted)


def _list(view: View, known: pl.DataFrame) -> None:
    found = searched(known, ("node", "cluster", "gpu_model", "worst"), "Node, GPU model or kind of finding")
    ui.html(
        markup.title("Nodes", counted(found.height, "node")),
        markup.aside(
            "Those with findings in the period, worst first; then the others heard in its last 15 minutes, "
            "which the figures cover."
        ),
    )
    show_some(found, lambda some: _table(view, some))


def _table(view: View, known: pl.DataFrame) -> str:
    mark = pl.when("simulated").then(pl.lit(" (simulated)")).otherwise(pl.lit(""))
    rows = known.select(
        (pl.col("node") + mark).alias("Node"),
        pl.col("cluster").alias("Cluster"),
        pl.col("gpus").alias("GPUs"),
        pl.col("gpu_model").alias("Model"),
        pl.col("utilization_pct").round().alias("GPU busy, %"),
        pl.col("temperature_max_c").round().alias("Hottest GPU, °C"),
        pl.col("host_cpu_busy_pct").round().alias("CPU busy, %"),
        pl.col("findings").alias("Findings"),
        pl.col("worst").alias("Worst"),
        pl.col("ts").alias("Last heard"),
        node_link=pl.Series([view.node_link(*node) for node in known.select(nodes.NODE).iter_rows()]),
        finding_link=pl.Series([each and view.finding_link(each) for each in known["finding"]]),
    )
    return markup.table(rows, {"Node": "node_link", "Worst": "finding_link"}, view.zone)


def _node(view: View, name: str, cluster: str | None, known: pl.DataFrame) -> None:
    in_cluster = pl.col("cluster") == cluster if cluster else pl.lit(True)
    here = in_cluster & (pl.col("node") == name)
    last = known.row(0, named=True) if known["ts"].count() else {}
    notes = [
        cluster and f"cluster {cluster}",
        last.get("gpus") and f"{last['gpus']} x {last['gpu_model'] or 'GPU'}",
        last.get("simulated") and "simulated",
        nodes.scheduling(view.store, view.span, here),
        f"last heard {view.clock(last['ts'])}" if last else "not heard in the period's last 15 minutes",
    ]
    ui.html(markup.title(name, " · ".join(filter(None, notes))))
    findings = nodes.naming(view.findings.filter(in_cluster, view.overlaps_period()), name)
    events = history.events_of(view.store, here, view.span)
    runs = read(view.store, "jobs").filter(
        in_cluster, view.overlaps_period(), pl.col("nodes").list.contains(name)
    )
    main, side = st.columns([2.3, 1], gap="large")
    with side:
        timeline.show_findings(view, findings, "None in this period.")
        ui.html(run_links(view, "Jobs", job_choice.newest_first(runs), "None in this period."))
        timeline.show_events(view, events)
    address = {"page": "node", "node": name, "node_cluster": cluster or ""}
    with main:
        subject = timeline.Subject(here, last.get("gpus") or 1, panels.NODE, findings, events, address)
        timeline.show_history(view, subject, view.span)
