"""The Fleet page. It has the same elements at each refresh, so that the reader keeps their place."""

from collections.abc import Mapping
from datetime import datetime
from importlib.resources import files

import polars as pl
import streamlit as st

from gpulens_core.errors import UserError
from gpulens_core.feature_columns import FEATURE_DOCS
from gpulens_core.findings import SEVERITIES, URGENT, cost, counted
from gpulens_core.freshness import LATELY
from gpulens_core.text import duration
from gpulens_dashboard import hours, markup, ui
from gpulens_dashboard.fleet import standing
from gpulens_dashboard.fleet.heat_map import heat_map
from gpulens_dashboard.incident.handled import cards, handled
from gpulens_dashboard.markup import Tile
from gpulens_dashboard.view import View
from gpulens_planner.report import wording
from gpulens_planner.report.period import Period
from gpulens_planner.report.totals import Accounts, Prices, overall

MOST_OPEN, MOST_UNPRICED, MOST_ENDED = 6, 2, 3
_STYLE = files(__package__).joinpath("style.css").read_text(encoding="utf-8") + hours.STYLE
_USUAL_METRICS = {
    "utilization_pct": "GPU busy",
    "sm_active_pct": "SM activity",
    "temperature_max_c": "Temperature",
    "power_w": "Power",
    "memory_used_pct": "GPU memory used",
    "clock_loss_pct": "Clock lost",
    "io_stall_pct": "Stalled on storage",
    "host_cpu_busy_pct": "CPU busy",
}


def read_ahead(view: View, query: Mapping[str, str]) -> None:
    view.fresh.nodes  # noqa: B018 (the page's first line counts them)
    view.once(_heat, _metric(view, query))
    view.once(_hours)
    view.once(handled)


def show(view: View) -> None:
    st.html(f"<style>{_STYLE}</style>")
    still, ended = _open_and_ended(view)
    ui.html((markup.alarm if view.fresh.stale else markup.aside)(view.fresh.told(view.zone)))
    left, right = st.columns([1, 1.15], gap="large")
    with left:
        over = _cards(view, "Ended in this period", ended, MOST_ENDED, state="ended", order="most-lost")
        ui.html(_wrong(view, still), over)
    with right:
        above = st.container(key="fleet-hours")
        with st.container(horizontal=True, vertical_alignment="center"):
            ui.html(markup.section("Every GPU", "a row to a node"))
            metric = _chosen_metric(view)
        ui.html(view.once(_heat, metric))
        with above:  # last, as it takes longest
            ui.html(view.once(_hours))


def _open_and_ended(view: View) -> tuple[pl.DataFrame, pl.DataFrame]:
    findings = standing.costliest_first(view.chosen_findings())
    return findings.filter(view.open_at_end()), findings.filter(~view.open_at_end())


def _wrong(view: View, findings: pl.DataFrame) -> str:
    title = "What is wrong now" if _is_now(view) else "What was wrong at the end"
    if findings.is_empty():
        narrowed = view.filters.cluster or view.filters.user or view.filters.kind or view.filters.severity
        none = "No finding open at that time" if view.is_past else "No open finding"
        return markup.section(title) + f"<p>{none}{' passes the filters' * bool(narrowed)}.</p>"
    counts = ((name, (findings["severity"] == name).sum()) for name in reversed(SEVERITIES))
    lost = findings["lost_gpu_seconds"]
    tiles = [
        Tile("Open findings", f"{findings.height:,}", ", ".join(f"{n:,} {name}" for name, n in counts if n)),
        Tile("Their cost so far", cost(float(lost.sum()) if lost.count() else None), _unpriced(lost)),
    ]
    lists = (
        _cards(
            view, "Critical, with no estimate of cost", findings.filter(URGENT), MOST_UNPRICED, state="open"
        ),
        _cards(
            view, "By GPU-hours lost", findings.filter(~URGENT), MOST_OPEN, state="open", order="most-lost"
        ),
    )
    return markup.section(title) + markup.tiles(tiles) + view.once(handled).trouble + "".join(lists)


def _unpriced(lost: pl.Series) -> str:
    return f"and {lost.null_count():,} with no estimate" if 0 < lost.null_count() < len(lost) else ""


def _is_now(view: View) -> bool:
    return not view.fresh.stale and view.span[1] >= view.now


def _cards(view: View, title: str, findings: pl.DataFrame, most: int, **rest: str) -> str:
    """`rest` is how the Incidents page lists them all."""
    if findings.is_empty():
        return ""
    shown = cards(view, findings.head(most))
    critical = (findings["severity"][most:] == "critical").sum()
    words = f"{findings.height - most:,} more" + f", {critical:,} of them critical" * bool(critical)
    more = markup.link(words, view.link("incident", since=view.since, **rest))
    return f'<p class="gl-list"><b>{title}</b> {more * (findings.height > most)}</p>{shown}'


def _heat(view: View, metric: str) -> str:
    since, until = span = _last_minutes(view)
    readings = standing.readings(view.store, metric, span, view.filters.in_cluster(), view.filters.of_user())
    summary = "Peak" if standing.is_peak(metric) else "Mean"
    when = f"the {duration((until - since).total_seconds())} to {view.clock(until)}"
    meaning = FEATURE_DOCS[metric].removesuffix(" (mean)").removesuffix(" (highest)").replace("`", "")
    if readings.is_empty():
        cluster, user = view.filters.cluster, view.filters.user
        nodes = "No node" + f" of the cluster {cluster}" * bool(cluster)
        return markup.aside(f"{nodes} was heard{f' running a job of {user}' * bool(user)} in {when}.")
    still, _ = _open_and_ended(view)
    drawn = heat_map(readings, standing.troubled_nodes(still), metric, view.node_link)
    return drawn + markup.aside(f"{meaning}. {summary} of {when}.")


def _last_minutes(view: View) -> tuple[datetime, datetime]:
    """They end with the data, so that a pipeline that lags does not empty the map."""
    since, until = view.span
    newest = view.fresh.newest
    until = newest if newest and since < newest < until else until
    return max(since, until - LATELY), until


def _metric(view: View, query: Mapping[str, str]) -> str:
    has_gpus = view.fresh.newest is None or view.fresh.nodes["gpus"].sum() > 0
    metric = query.get("metric") or ("utilization_pct" if has_gpus else "host_cpu_busy_pct")
    if metric not in FEATURE_DOCS:
        raise UserError(f"The address has metric={metric}, which is no measured column of `features`.")
    return metric


def _chosen_metric(view: View) -> str:
    metric = _metric(view, st.query_params)
    st.selectbox(
        "Metric",
        [*_USUAL_METRICS, *sorted(FEATURE_DOCS.keys() - _USUAL_METRICS)],
        format_func=lambda name: _USUAL_METRICS.get(name, name),
        width=260,
        **ui.bound("metric", metric),
    )
    return metric


def _accounts(view: View) -> Accounts:
    return standing.accounts(view.store, Period(*view.span), view.findings, view.filters.in_cluster())


def _hours(view: View) -> str:
    accounts = hours.for_a_minute(_accounts, view).only(view.filters.of_user())
    totals = wording.records(overall(accounts, "user", Prices()).filter(pl.col("runs") > 0))
    parts = [markup.section("Where the GPU-hours went", "in this period, some minutes behind")]
    for total in totals:
        runs = counted(total["runs"], "simulated run" if total["simulated"] else "run")
        held = f"{runs} held <b>{hours.amount(total['allocated_gpu_h'])}</b> GPU-hours."
        causes = " · ".join(
            f"{markup.link(kind, hours.cause_link(view, kind))} {hours.amount(gpu_h)}"
            for kind, gpu_h in total["lost_by_cause"].items()
            if gpu_h
        )
        by_user = markup.link("By user", view.link("efficiency", since=view.since))
        parts += [
            f'<p class="gl-line">{held} {by_user}</p>',
            hours.bar(total),
            f'<p class="gl-line">Lost to {causes}</p>' * bool(causes),
        ]
    return "".join(parts) + markup.aside("No job held a GPU.") * (not totals)
