"""Lists of things that have pages: short ones for a side column, and long ones to search."""

from collections.abc import Callable, Sequence
from datetime import datetime

import polars as pl
import streamlit as st

from gpulens_core.findings import cost, counted
from gpulens_core.job_profile import Run, counted_until, name_of, state_of
from gpulens_dashboard import markup, ui
from gpulens_dashboard.view import View

_AT_A_TIME = 50
_MOST_LINKED = 12
_MOST_FOLDED = 500


def searched(rows: pl.DataFrame, columns: Sequence[str], hint: str) -> pl.DataFrame:
    """The rows that have every word typed, in any case, in one of the columns."""
    bound = ui.bound("search", st.query_params.get("search", ""))
    typed = st.text_input("Search", placeholder=hint, icon=":material/search:", width=420, **bound)
    words = typed.lower().split()
    if not words:
        return rows
    texts = (pl.col(name).list.join(" ") if rows.schema[name] == pl.List else name for name in columns)
    whole = pl.concat_str(texts, separator=" ", ignore_nulls=True).str.to_lowercase()
    return rows.filter(whole.str.contains(word, literal=True) for word in words)


def show_some(rows: pl.DataFrame, html_of: Callable[[pl.DataFrame], str], key: str) -> None:
    listed = st.session_state.get(key, _AT_A_TIME)
    if rows.height:
        ui.html(html_of(rows.head(listed)))
    if rows.height > listed:
        more = {key: listed + _AT_A_TIME}
        st.button(
            f"Show more ({rows.height - listed:,} left)",
            "more",
            on_click=st.session_state.update,
            kwargs=more,
        )


def folded(items: Sequence[str], shown: int, separator: str = "") -> str:
    """Pieces of HTML. All but the first few wait behind a click."""
    first, rest = separator.join(items[:shown]), items[shown:]
    if not rest:
        return first
    summary = f'<summary style="cursor:pointer">{len(rest):,} more</summary>'
    return f"{first}<details>{summary}{separator.join(rest)}</details>"


def run_links(view: View, title: str, runs: pl.DataFrame, none: str, everything: str | None = None) -> str:
    """`everything` is the address of a list that has them all. Without one, the rest are folded away."""
    listed = runs.head(_MOST_LINKED if everything else _MOST_FOLDED)
    lines = folded([_run_line(view, run) for run in listed.iter_rows(named=True)], _MOST_LINKED)
    more = markup.link("The rest, on Jobs", everything) if everything and runs.height > listed.height else ""
    return markup.section(title, _share(listed.height, runs.height)) + (lines or markup.aside(none)) + more


def _run_line(view: View, run: Run) -> str:
    lost = run["lost_gpu_seconds"] and f"{cost(run['lost_gpu_seconds'])} lost in all"
    if lost and (moment := counted_until(run)):
        lost += f" as of {view.minute(moment, view.present)}"
    gpus = run["gpus"] and counted(run["gpus"], "GPU")
    facts = " · ".join(filter(None, (run["user"] or run["namespace"], gpus, state_of(run), lost)))
    return f"<div>{markup.link(name_of(run), view.link('job', job=run['id']))}{markup.aside(facts)}</div>"


def node_links(view: View, cluster: str, nodes: list[str], since: datetime, until: datetime | None) -> str:
    links = [
        markup.link(node, node_address(view, cluster, node, since, until)) for node in nodes[:_MOST_FOLDED]
    ]
    heading = markup.section("Nodes", _share(len(links), len(nodes)))
    return heading + folded(links, _MOST_LINKED, ", ") if links else ""


def list_address(view: View, page: str, cluster: str | None, **parameters: str | datetime | None) -> str:
    """Without the filters that a node's or a job's page ignores, and that would hide some of its list."""
    return view.link(page, cluster=cluster, user=None, kind=None, severity=None, **parameters)


def node_address(view: View, cluster: str, node: str, since: datetime, until: datetime | None) -> str:
    """It leads to that time, unless the chosen period has all of it. What goes on is left open-ended."""
    until = until if until and until < view.present else None
    if view.span[0] <= since and (until or view.present) <= view.span[1]:
        return view.node_link(cluster, node)
    return view.node_link(cluster, node, since=since, until=until)


def _share(listed: int, count: int) -> str:
    return f"{listed:,} of {count:,}" if count > listed else ""
