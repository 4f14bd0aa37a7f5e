"""One node: its GPUs side by side, every layer over time, and what happened on it."""

from collections.abc import Mapping
from datetime import datetime
from functools import partial
from typing import NamedTuple

import polars as pl
import streamlit as st

from gpulens_core import job_choice
from gpulens_core.findings import counted
from gpulens_dashboard import history, markup, panels, ui
from gpulens_dashboard.filters import Filters
from gpulens_dashboard.listing import list_address, run_links, searched, show_some
from gpulens_dashboard.node import nodes
from gpulens_dashboard.queries import runs_since
from gpulens_dashboard.timeline import Address, Timeline, show_events, show_findings
from gpulens_dashboard.view import View


class _Known(NamedTuple):
    """Of one node, in the period."""

    clusters: list[str]  # that have measurements or findings of a node of that name
    scheduling: str | None
    facts: str
    runs: pl.DataFrame
    findings: pl.DataFrame
    events: pl.DataFrame
    timeline: Timeline


def read_ahead(view: View, query: Mapping[str, str]) -> None:
    name, cluster = _asked(view, query)
    if name:
        view.once(_known, name, cluster, query.get("metric", ""))
    else:
        view.once(_heard)


def _asked(view: View, query: Mapping[str, str]) -> tuple[str, str | None]:
    return query.get("node", "").strip(), query.get("node_cluster") or view.filters.cluster


def _known(view: View, name: str, cluster: str | None, metric: str) -> _Known:
    in_cluster = Filters(cluster=cluster).in_cluster()
    here = in_cluster & (pl.col("node") == name)
    on_it = pl.col("nodes").list.contains(name)
    runs = runs_since(view.store, view.span[0], in_cluster, view.overlaps_period(), on_it)
    past = history.history_of(view.store, here, history.GPUS_IN_A_NODE, view.span, panels.NODE)
    findings = nodes.naming(view.findings.filter(in_cluster, view.overlaps_period()), name)
    clusters = {each for rows in (past.rows, past.hours, findings) for each in rows["cluster"].unique()}
    scheduling = nodes.scheduling(view.store, view.span, here)
    events = history.events_of(view.store, here, view.span)
    address = Address({"page": "node", "node": name, "node_cluster": cluster or ""}, metric, view.present)
    drawn = Timeline(view, past, findings, events, address)
    facts = _facts(view, past.rows, scheduling)
    return _Known(sorted(clusters), scheduling, facts, runs, findings, events, drawn)


def show(view: View) -> None:
    name, cluster = _asked(view, st.query_params)
    if not name:
        _list(view)
        return
    known = view.once(_known, name, cluster, st.query_params.get("metric", ""))
    if len(known.clusters) > 1:
        links = ", ".join(markup.link(each, view.node_link(each, name)) for each in known.clusters)
        ui.html(markup.alarm(f"Several clusters have a node called {name}. Choose one."), links)
        return
    if not (known.clusters or known.scheduling or known.runs.height or known.events.height):
        words = f"Nothing is known of a node called {name} in this period."
        ui.html(markup.alarm(words), markup.link("All nodes", view.link("node")))
        return
    ui.html(markup.title(name, known.facts))
    main, side = st.columns([2.3, 1], gap="large")
    with side:
        # Those pages have other periods by default.
        listed = partial(list_address, view, cluster=cluster, since=view.since, until=view.filters.until)
        none, runs = "None in this period.", job_choice.newest_first(known.runs)
        show_findings(view, known.findings, none, listed("incident", search=name))
        ui.html(run_links(view, "Jobs", runs, none, listed("job", search=name)))
        show_events(view, known.events, listed("explore", table="events"))
    with main:
        known.timeline.show()


def _facts(view: View, rows: pl.DataFrame, scheduling: str | None) -> str:
    facts = [scheduling]
    for node in nodes.summed_up(rows.lazy()).iter_rows(named=True):
        gpus = node["gpus"] and f"{node['gpus']} x {node['gpu_model'] or 'GPU'}"
        heard = f"last heard {view.clock(node['ts'])}"
        facts = [f"cluster {node['cluster']}", gpus, node["simulated"] and "simulated", scheduling, heard]
    return " · ".join(filter(None, facts))


def _heard(view: View) -> tuple[datetime, pl.DataFrame]:
    """Since when the list's figures run, and its nodes."""
    since, until = view.span
    gpus = int(view.fresh.nodes["gpus"].sum()) if view.fresh.newest else 0
    since = max(since, until - history.most_in_detail(gpus, until - since))
    return since, nodes.heard(view.store, (since, until), view.filters.in_cluster())


def _list(view: View) -> None:
    since, heard = view.once(_heard)
    findings = view.findings.filter(view.overlaps_period(), view.filters.in_cluster())
    known = nodes.with_findings(heard, findings, view.open_at_end())
    found = searched(known, ("node", "cluster", "gpu_model", "worst"), "Node, GPU model or kind of finding")
    words = f"Those with open findings come first. The figures cover the time since {view.clock(since)}."
    ui.html(markup.title("Nodes", counted(found.height, "node")), markup.aside(words))
    show_some(found, lambda some: _table(view, some), "nodes-listed")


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
        pl.col("open").replace(0, None).alias("Open findings"),
        pl.col("ended").replace(0, None).alias("Ended"),
        pl.when(pl.col("open") > 0).then("worst").otherwise(pl.col("worst") + " (ended)").alias("Worst"),
        pl.col("ts").alias("Last heard"),
        node_link=pl.Series([view.node_link(*node) for node in known.select(nodes.NODE).iter_rows()]),
        finding_link=pl.Series([each and view.finding_link(each) for each in known["finding"]]),
    )
    return markup.table(rows, {"Node": "node_link", "Worst": "finding_link"}, view.zone)
