"""The Planning page. Whatever may take long runs on a button, in a process of its own."""

from collections.abc import Callable
from datetime import tzinfo
from functools import partial
from typing import Any, TypeVar

import polars as pl
import streamlit as st

from gpulens_core.errors import UserError
from gpulens_core.freshness import WAYS_IN
from gpulens_core.store.layout import NoStore, Store
from gpulens_core.text import duration, size
from gpulens_dashboard import markup, ui
from gpulens_dashboard.confined import Limits, confined
from gpulens_dashboard.planning import outcomes, shape
from gpulens_dashboard.planning.study import (
    DEMAND,
    MOST_JOBS,
    Choices,
    Study,
    packed,
    replayed,
    study,
    study_files,
)
from gpulens_dashboard.view import View
from gpulens_planner.replay.comparison import POLICIES
from gpulens_planner.workload.accounts import read_store
from gpulens_planner.workload.description import Description

T = TypeVar("T")

_LIMITS = Limits(120, 2 * 2**30, "Try less at a time, or use `gpulens plan`, which has no such limit.")
_MOST_BYTES = 100 * 2**20
_USUAL_POLICIES = ("easy", "sjbf")
_WAYS_IN = {
    "gpulens jobs import FILE": "adds a history from sacct",
    "gpulens up --demo": WAYS_IN["gpulens up --demo"],
    "gpulens pipeline --kafka HOST:PORT": "stores the jobs that agents and the poller tell of",
}
_POLICY_HELP = """
- `fcfs`: strictly in order of arrival
- `easy`: later jobs fill gaps, if the first in the queue starts no later
- `sjbf`: likewise, the shortest first
- `planning`: every job is promised a start
- `fair-share`: those who have used least go first
- `profile`: learns run times and real needs from earlier jobs
"""
_WHAT_IF_HELP = """
Each is compared with the cluster as it is. Commas join changes into one.
- `gpus=+64`, `cpus=-10%`, `memory=4T`: other capacity
- `right-size`: jobs ask for only what they used
- `exact-limits`: time limits are true run times
- `route`: jobs may go to another cluster
- `cloud=2.5`: jobs that wait go to a cloud, at this price for an hour of a GPU
"""


def show(view: View) -> None:
    ui.html(markup.title("Planning", "What the cluster ran, and what another policy or capacity would do."))
    source, found = _source(view)
    if found is None:
        ui.html(markup.alarm("There is no job that has run."))
        ui.ways_in(_WAYS_IN, view.settings.store)
        return
    _show_shape(found)
    _show_replays(found, (source, found.cluster))
    if found.can_pack:
        _show_packings(found, (source, found.cluster))


def _source(view: View) -> tuple[tuple[str, ...], Study | None]:
    """The uploaded files' ids, which are none for the store, and what is in them."""
    cluster, zone = view.filters.cluster, view.zone if view.filters.tz else None
    with st.container(horizontal=True, vertical_alignment="center"):
        files = []
        if view.viewer.may_write:
            with st.popover("Use a trace"):
                files = st.file_uploader(
                    "sacct output, SWF, CSV or a tar archive, and perhaps a CSV of nodes. Nothing is kept.",
                    accept_multiple_files=True,
                    max_upload_size=_MOST_BYTES // 2**20,
                )
        beside = st.container(horizontal=True, vertical_alignment="center")
    ids, contents = tuple(file.file_id for file in files), _contents(files) if files else {}
    if files:
        found = _kept("trace", (ids, cluster, zone), partial(study_files, contents, cluster, zone))
    else:
        st.session_state.pop("planning-trace", None)
        try:
            found = _stored(view.store, view.settings.store, cluster, view.filters.tz, zone)
        except NoStore as error:
            ui.html(markup.trouble(error))
            return ids, None
    with beside:
        if found and len(found.clusters) > 1:
            _choose_cluster(found)
        read_only = "" if view.viewer.may_write else " This dashboard is read-only, and takes no traces."
        ui.html(markup.aside(f"From {', '.join(contents) or 'the jobs in the store'}.{read_only}"))
    return ids, found


def _contents(files: list[Any]) -> dict[str, bytes]:
    from gpulens_dashboard.upload.outcome import file_names  # it brings the whole pipeline with it

    if sum(file.size for file in files) > _MOST_BYTES:
        raise UserError(f"The page takes up to {size(_MOST_BYTES)} of files in all. Gzip them.")
    names = file_names([file.name for file in files])
    return {name: file.getvalue() for name, file in zip(names, files, strict=True)}


@st.cache_resource(ttl=60, max_entries=4, show_spinner=False)
def _stored(
    _store: Store, root: str, cluster: str | None, tz: str | None, _zone: tzinfo | None
) -> Study | None:
    """Streamlit leaves names with a leading underscore out of the key."""
    return study(read_store(_store, _zone), cluster)


def _choose_cluster(found: Study) -> None:
    st.session_state["planning-cluster"] = found.cluster
    st.selectbox(
        "Cluster",
        found.clusters,
        None,
        key="planning-cluster",
        on_change=lambda: ui.set_query(cluster=st.session_state["planning-cluster"]),
        placeholder="All clusters",
        label_visibility="collapsed",
        width=200,
    )


def _kept(name: str, asked: object, work: Callable[[], T], *, again: bool = False) -> T:
    """What `work` gave or raised when last asked the same. It lives in the visitor's session."""
    if again or not _has(name, asked):
        with st.spinner("Working", show_time=True):
            try:
                st.session_state[f"planning-{name}"] = asked, confined(work, _LIMITS)
            except UserError as error:
                st.session_state[f"planning-{name}"] = asked, error
    outcome: T | UserError = st.session_state[f"planning-{name}"][1]
    if isinstance(outcome, UserError):
        raise UserError(str(outcome))
    return outcome


def _has(name: str, asked: object) -> bool:
    return bool(st.session_state.get(f"planning-{name}", (None,))[0] == asked)


def _on_request(name: str, asked: object, work: Callable[[], T], *, pressed: bool) -> T | None:
    """A mistake in one comparison leaves the rest of the page standing."""
    try:
        return _kept(name, asked, work, again=pressed) if pressed or _has(name, asked) else None
    except UserError as error:
        ui.html(markup.alarm(str(error)))
        return None


def _show_shape(found: Study) -> None:
    about, unit = found.description, shape.UNITS[found.description.resource]
    ui.html(markup.tiles(shape.tiles(about)))
    ui.html(*map(markup.remark, about.notes))
    zone = f"in {about.start.tzinfo}" if about.start else "the trace has no dates"
    if any(each.jobs_per_hour is None for each in about.arrivals):
        zone += "; blank hours are outside the data"
    left, right = st.columns([3, 2], gap="medium")
    if about.demand:
        with left:
            ui.html(markup.section("Demand", f"if no job had to wait{shape.left_out(about)}"))
            ui.html(shape.demand_chart(about.demand, unit, found.first_start))
    with right:
        ui.html(markup.section("Arrivals", zone))
        ui.html(shape.arrivals_chart(about))
    bands = [
        (f"{unit}s a job", about.sizes, shape.size_range),
        ("Run time", about.run_times, shape.time_range),
        ("Time limit used", about.limits, shape.percent_range),
    ]
    for column, (title, rows, spell) in zip(st.columns(3, gap="large"), bands, strict=True):
        with column:
            ui.html(markup.section(title) if rows else markup.section(title, "The jobs do not say."))
            if rows:
                ui.html(shape.bands_chart(shape.band_shares(rows, unit, spell)))


def _ask_choices(about: Description) -> tuple[Choices, bool]:
    """The address is the truth: the form is set from it, and its button writes to it."""
    query, state, resource = st.query_params, st.session_state, about.resource
    installed = about.demand and about.demand.installed
    now = f"{resource}={installed:.0f}" if installed else f"As in {resource}=512"
    policies = [name for name in POLICIES if name in (query.get_all("policy") or _USUAL_POLICIES)]
    what_ifs = [*dict.fromkeys(filter(None, query.get_all("what_if")))]
    asked = {"policy": policies, "what_if": what_ifs, "capacity": query.get("capacity", "")}
    state.update({f"planning-{name}": value for name, value in asked.items()})
    examples = [f"{resource}={change}" for change in ("+10%", "+25%", "+64", "-10%")]
    examples += ["right-size", "exact-limits", "route", "cloud=2.5"]

    def write() -> None:
        ui.set_query(**{name: state[f"planning-{name}"] for name in asked})

    with st.form("planning", border=False), st.container(horizontal=True, vertical_alignment="bottom"):
        st.multiselect("Policies", list(POLICIES), key="planning-policy", help=_POLICY_HELP)
        st.multiselect(
            "What if",
            [*dict.fromkeys([*examples, *what_ifs])],
            key="planning-what_if",
            help=_WHAT_IF_HELP,
            accept_new_options=True,
            placeholder="Choose a change, or type one",
        )
        st.text_input("Capacity now", key="planning-capacity", placeholder=now, width=200)
        pressed = st.form_submit_button("Compare", type="primary", on_click=write)
    return Choices(tuple(policies), tuple(what_ifs), state["planning-capacity"]), pressed


def _show_replays(found: Study, source: object) -> None:
    jobs = f"the latest {MOST_JOBS:,} jobs" if found.older_jobs else "these jobs"
    ui.html(markup.section("Policies and capacity", f"How long {jobs} would have waited, by simulation."))
    choices, pressed = _ask_choices(found.description)
    work = partial(replayed, found.recent, choices)
    if comparison := _on_request("replay", (source, choices), work, pressed=pressed):
        table = outcomes.replay_table(comparison)
        if any(each.max_wait_s for each in comparison.results):
            _chart_figures(table)
        else:
            ui.html(markup.alarm("No job would have waited. Try less capacity."))
        waited = comparison.recorded_mean_wait_s
        really = [] if waited is None else [f"In reality the mean wait was {duration(waited)}."]
        ui.html(markup.table(table), *map(markup.remark, really + comparison.notes))
        ui.download_csv(table, "replays")


def _chart_figures(table: pl.DataFrame) -> None:
    columns = st.columns(2, gap="medium")
    for at, figure in enumerate(name for name in table.columns[3:7] if any(table[name])):
        with columns[at % 2]:
            ui.chart(outcomes.replay_spec(table, figure), f"{figure}, by what-if and policy")


def _show_packings(found: Study, source: object) -> None:
    note = f"How many GPUs each way of choosing nodes would strand, at {DEMAND:.0%} demand."
    ui.html(markup.section("Placement", note))
    pressed = st.button("Compare placements")
    if packings := _on_request("pack", source, partial(packed, found.recent), pressed=pressed):
        left, right = st.columns([3, 2], gap="medium")
        with left:
            if any(each.fragmentation_pct for each in packings.results):
                ui.chart(outcomes.packing_spec(packings.results), "Unusable GPUs by policy and cause")
            else:
                ui.html(markup.aside("No policy would strand a GPU."))
        with right:
            table = outcomes.packing_table(packings.results)
            ui.html(markup.table(table), *map(markup.remark, packings.notes))
