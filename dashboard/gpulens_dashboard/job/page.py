"""One run: what `gpulens jobs show` says of it, its ranks side by side, and every layer over time."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any

import polars as pl
import streamlit as st

from gpulens_core import job_choice
from gpulens_core.findings import counted
from gpulens_core.job_profile import Run, main_finding, name_of, profile, state_of, time_run_s
from gpulens_core.store.read import read
from gpulens_core.text import duration
from gpulens_dashboard import history, markup, panels, timeline, ui
from gpulens_dashboard.drawing import Span
from gpulens_dashboard.listing import list_address, node_links, searched, show_some
from gpulens_dashboard.queries import runs_since
from gpulens_dashboard.view import View
from gpulens_planner.advice.stored import advice_for_run
from gpulens_planner.advice.wording import grounds

_SEARCHED = ("job_id", "job", "run_id", "user", "account", "namespace", "state", "bottleneck", "nodes")
_RECENT = timedelta(hours=1)
_WINDOW = timedelta(minutes=1)  # the window that holds the start begins before it
_STYLE = """<style>
.gl-profile .gl-facts { columns: 25em; }
.gl-profile .gl-facts div { grid-template-columns: 7em 1fr; break-inside: avoid; }
</style>"""
_ORDERS = {"newest": None, "most-lost": "lost_gpu_seconds", "largest": "gpus"}


def read_ahead(view: View, query: Mapping[str, str]) -> None:
    if not (name := query.get("job", "").strip()):
        view.once(_runs_listed)
    elif view.once(_runs_called, name).height:
        if _run(view, name)["start"] is not None:
            view.once(_timeline, name, query.get("metric", ""))
        view.once(_advice, name)


def show(view: View) -> None:
    if not (name := st.query_params.get("job", "").strip()):
        _list(view)
    elif view.once(_runs_called, name).height:
        _job(view, name)
    else:
        words = f"No job in the store has the id or name {name}."
        ui.html(markup.alarm(words), markup.link("All jobs", view.link("job")))


def _runs_called(view: View, name: str) -> pl.DataFrame:
    """The newest first. A link has the id, mostly of a recent run, which spares reading the history."""
    runs = runs_since(view.store, view.present - _RECENT, pl.col("id") == name)
    if runs.is_empty():
        runs = read(view.store, "jobs", pl.any_horizontal(job_choice.senses_of(name)))
    return job_choice.named(runs, name) if runs.height else runs


def _run(view: View, name: str) -> Run:
    return view.once(_runs_called, name).row(0, named=True)


def _runs_listed(view: View) -> pl.DataFrame:
    waiting = pl.col("start").is_null() & (pl.col("end") >= view.span[0]).fill_null(True)
    wanted = (view.overlaps_period() | waiting, view.filters.in_cluster(), view.filters.of_user())
    return read(view.store, "jobs", *wanted)


def _list(view: View) -> None:
    runs = view.once(_runs_listed)
    with st.container(horizontal=True, vertical_alignment="center", gap="medium"):
        runs = job_choice.newest_first(searched(runs, _SEARCHED, "Id, name, user, node or state"))
        order = st.query_params.get("order", "")
        order = order if order in _ORDERS else "newest"
        choices = {each: each.replace("-", " ").capitalize() for each in _ORDERS}
        st.html(ui.links_to_choose("Order", "order", choices, order), width="content")
    if column := _ORDERS[order]:
        runs = runs.sort(column, descending=True, nulls_last=True, maintain_order=True)
    lag = markup.aside("A running job's figures are up to about ten minutes old.")
    ui.html(markup.title("Jobs", f"{counted(runs.height, 'run')} in this period"), lag)
    show_some(runs, lambda some: _table(view, some), "jobs-listed")


def _table(view: View, runs: pl.DataFrame) -> str:
    rows = [
        {
            "Job": name_of(run) + " (simulated)" * bool(run["simulated"]),
            "link": view.link("job", job=run["id"]),
            "Cluster": run["cluster"],
            "User": run["user"] or run["namespace"],
            "State": state_of(run),
            "GPUs": run["gpus"],
            "Start": run["start"],
            "Ran for": None if (run_s := time_run_s(run)) is None else duration(run_s),
            "Busy, %": run["utilization_pct"] and round(run["utilization_pct"], 0),
            "Bottleneck": run["bottleneck"],
            "Lost GPU-hours": run["lost_gpu_seconds"] and round(run["lost_gpu_seconds"] / 3600, 2),
        }
        for run in runs.iter_rows(named=True)
    ]
    return markup.table(pl.DataFrame(rows, infer_schema_length=None), {"Job": "link"}, view.zone)


def _job(view: View, name: str) -> None:
    run, matches = _run(view, name), view.once(_runs_called, name).height
    notes = [
        state_of(run),
        "simulated" if run["simulated"] else None,
        f"the latest of {matches:,} runs" if matches > 1 else None,
    ]
    ui.html(markup.title(name_of(run), " · ".join(filter(None, notes))))
    if run["start"] is not None and _asked_span(view, run) is None:
        ui.html(markup.alarm("It did not run in the chosen period, so this page shows its whole run."))
    main, side = st.columns([2.3, 1], gap="large")
    with main:
        ui.html(_profile(view, run, view.once(_findings, name)))
        advice = st.container()
    if run["start"] is not None:
        with side:
            _related(view, name)
        with main:
            view.once(_timeline, name, st.query_params.get("metric", "")).show()
    with advice:  # last, since it reads every earlier run, and the browser can draw the charts meanwhile
        ui.html(view.once(_advice, name))


def _related(view: View, name: str) -> None:
    run = _run(view, name)
    cluster, (since, until) = run["cluster"], _span(view, run)
    incidents = list_address(
        view, "incident", cluster, search=run["job"], since=run["start"], until=run["end"]
    )
    timeline.show_findings(view, view.once(_findings, name), "None concerns this run.", incidents)
    end = until if until < view.present else None
    events = list_address(view, "explore", cluster, table="events", since=since, until=end)
    timeline.show_events(view, view.once(_events, name), events)
    ui.html(node_links(view, cluster, run["nodes"] or [], run["start"], run["end"]))


def _findings(view: View, name: str) -> pl.DataFrame:
    return job_choice.findings_of(_run(view, name), view.findings)


def _events(view: View, name: str) -> pl.DataFrame:
    run = _run(view, name)
    return history.events_of(view.store, _its_events(run), _span(view, run))


def _timeline(view: View, name: str, metric: str) -> timeline.Timeline:
    run = _run(view, name)
    rows = (pl.col("cluster") == run["cluster"]) & (pl.col("run_id") == run["run_id"])
    past = history.history_of(view.store, rows, run["gpus"] or 1, _span(view, run), panels.JOB)
    address = timeline.Address({"page": "job", "job": run["id"]}, metric, _life(run, view.present)[1])
    return timeline.Timeline(view, past, view.once(_findings, name), view.once(_events, name), address)


def _profile(view: View, run: Run, findings: pl.DataFrame) -> str:
    """Its main finding comes first, or else its bottleneck, and then what it lost."""
    main = main_finding(run, findings.iter_rows(named=True))
    lines = profile(run, view.clock, main)
    first = ("Main finding", "Next step", "Lost") if main else ("Bottleneck", "Lost")
    verdict = "".join(_headline(label, lines.pop(label)) for label in first if label in lines)
    return f'{_STYLE}<div class="gl-verdict gl-profile">{verdict}{markup.definitions(lines.items())}</div>'


def _headline(label: str, words: str) -> str:
    return f'<p class="gl-summary"><b>{label}.</b> {markup.text(words)}</p>'


def _span(view: View, run: Run) -> Span:
    """The whole run, unless the address asks for a part of it."""
    return _asked_span(view, run) or _life(run, view.present)


def _asked_span(view: View, run: Run) -> Span | None:
    """None if it did not run in the period."""
    life = _life(run, view.present)
    if not (view.filters.since or view.filters.until):
        return life
    since, until = max(life[0], view.span[0]), min(life[1], view.span[1])
    return (since, until) if since < until else None


def _life(run: Run, now: datetime) -> Span:
    return run["start"] - _WINDOW, max(run["end"] or now, run["start"])


def _its_events(run: Run) -> pl.Expr:
    """Its own, and those of its nodes that name no job, such as a reboot."""
    unowned = pl.col("run_id").is_null() & pl.col("node").is_in(run["nodes"] or [])
    return pl.all_horizontal(
        pl.col("cluster") == run["cluster"], (pl.col("run_id") == run["run_id"]) | unowned
    )


def _advice(view: View, name: str) -> str:
    advice = advice_for_run(view.store, _run(view, name))
    none = markup.aside("None. Advice needs earlier runs of this job that show something to gain.")
    return markup.section("Advice") + ("".join(map(_one_piece, advice)) or none)


def _one_piece(advice: Mapping[str, Any]) -> str:
    change = "\n".join(map(markup.text, advice["change"]))
    parts = (
        f"<p><b>{markup.text(advice['kind'])}</b> {markup.text(advice['summary'])}</p>",
        markup.definitions(grounds(advice).items()),
        change and f"<pre><code>{change}</code></pre>",
    )
    return f'<div class="gl-verdict">{"".join(parts)}</div>'
