"""The Explore page. The address holds the choice: `table` and `columns`, or `sql`."""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime, time, timedelta, tzinfo
from functools import partial
from typing import Any

import polars as pl
import streamlit as st

from gpulens_core.errors import UserError
from gpulens_core.findings import counted
from gpulens_core.store.layout import Store
from gpulens_core.store.read import day_of, reading
from gpulens_core.tables import SCHEMAS
from gpulens_dashboard import markup, ui
from gpulens_dashboard.explore.answer import LIMITS, TOO_LARGE, Answer, ask, download
from gpulens_dashboard.explore.code import duckdb_code, polars_code
from gpulens_dashboard.explore.guard import MAX_SQL_CHARS
from gpulens_dashboard.explore.pick import Pick
from gpulens_dashboard.explore.results import MAX_VALUES, PREVIEW_ROWS, as_file, preview
from gpulens_dashboard.view import View

_PICK, _SQL = "Pick columns", "SQL"
_FORMATS = {"csv": ("CSV", "text/csv"), "parquet": ("Parquet", "application/vnd.apache.parquet")}
_STYLE = """
.gl-rows .gl-table { max-height: 24rem; overflow: auto; }
.gl-rows td { white-space: nowrap; }
.gl-rows th { position: sticky; top: 0; background: Canvas; }
.gl-program { padding: 1rem; border-radius: 0.5rem; background: #8881; }
.gl-program code { font-size: 0.85rem; white-space: pre-wrap; overflow-wrap: anywhere; user-select: all; }
.st-key-explore-sql textarea { font-family: monospace; }
"""


def read_ahead(view: View, query: Mapping[str, str]) -> None:
    if not query.get("sql"):
        view.once(_first_rows, _pick(view, query))


def _pick(view: View, query: Mapping[str, str]) -> Pick:
    columns = query.get("columns", "")
    table = query.get("table") or ("features" if columns else _first_table(view))
    return Pick.parse(table, columns, view.span, view.filters)


def show(view: View) -> None:
    st.html(f"<style>{_STYLE}</style>")
    query = st.query_params
    pick = _pick(view, query)
    st.session_state["explore-mode"] = _SQL if query.get("sql") else _PICK

    def switch() -> None:
        ui.set_query(sql=pick.sql() if st.session_state["explore-mode"] == _SQL else "")

    mode = st.segmented_control(
        "Ask by",
        [_PICK, _SQL],
        required=True,
        key="explore-mode",
        on_change=switch,
        label_visibility="collapsed",
    )
    if mode == _SQL:
        _show_sql(view, query["sql"])
    else:
        _choose(pick)
        with reading(view.store):
            _show_pick(view, pick)


def _first_table(view: View) -> str:
    """A store may hold only a scheduler's history, or only a kernel log."""
    if view.fresh.newest:
        return "features"
    return "jobs" if view.store.files("jobs") else "findings"


def _choose(pick: Pick) -> None:
    state, known = st.session_state, SCHEMAS[pick.table].names()
    state["explore-table"], state["explore-columns"] = pick.table, list(pick.columns)

    # Streamlit also calls these for a control that has just left the page.
    def table_changed() -> None:
        if state["explore-table"] != pick.table:
            ui.set_query(table=state["explore-table"], columns="")

    def columns_changed() -> None:
        chosen = state["explore-columns"]
        if chosen != list(pick.columns):
            ui.set_query(table=pick.table, columns="*" if len(chosen) == len(known) else ",".join(chosen))

    with st.container(horizontal=True):
        st.selectbox("Table", list(SCHEMAS), key="explore-table", on_change=table_changed, width=180)
        st.multiselect("Columns", known, key="explore-columns", on_change=columns_changed, wrap=True)


def _first_rows(view: View, pick: Pick) -> tuple[int, pl.DataFrame]:
    """How many rows there are, and those to show."""
    rows = pick.rows(view.store)
    count = rows.select(pl.len()).collect(engine="streaming").item()
    result = pick.result(rows) if _fits(pick, count) else rows.select(pick.columns)  # a sort would read all
    return count, preview(result.head(PREVIEW_ROWS).collect(engine="streaming"))


def _fits(pick: Pick, count: int) -> bool:
    return count * len(pick.columns) <= MAX_VALUES


def _file(location: str, pick: Pick, ending: str) -> bytes:
    """From the store's files as they are now: the page may have been open for longer than those last."""
    return as_file(pick.result(pick.rows(Store.open(location))).collect(engine="streaming"), ending)


def _show_pick(view: View, pick: Pick) -> None:
    count, shown = view.once(_first_rows, pick)
    if unused := pick.unused_filters():
        ui.html(markup.aside(f"The filter on {' and '.join(unused)} does not apply to {pick.table}."))
    if not count:
        ui.html(*_why_empty(view, pick.table))
    most = f"A download holds up to {MAX_VALUES // len(pick.columns):,} rows of these columns."
    files = (
        partial(_file, view.settings.store, pick)
        if _fits(pick, count)
        else f"{most} Choose a shorter period or fewer columns, or run the code below."
    )
    _show_rows(view, pick.table, count, shown, files)
    root, has_files = view.store.root, bool(count or view.store.files(pick.table))
    _show_code(
        Polars=polars_code(root, pick, has_files=has_files),
        DuckDB=duckdb_code(root, pick.sql(), {pick.table: has_files}),
    )


def _why_empty(view: View, table: str) -> list[str]:
    if not (files := view.store.files(table)):
        filled = ", ".join(name for name in SCHEMAS if view.store.files(name))
        return [markup.aside(f"This store has no rows of {table}. It has {filled}.")]
    pieces = [markup.aside(f"No row of {table} is in this period and passes the filters.")]
    if day := max(filter(None, map(day_of, files)), default=None):
        since = datetime.combine(day, time(), UTC)
        until = since + timedelta(days=1)
        if since < view.span[0] or view.span[1] < until:
            columns = st.query_params.get("columns")
            address = view.link("explore", table=table, columns=columns, since=since, until=until)
            pieces.append(markup.link(f"Try its last day, {day}", address))
    return pieces


def _show_sql(view: View, sql: str) -> None:
    state = st.session_state
    if state.get("explore-shown") != sql or "explore-sql" not in state:  # else what is being typed stays
        state["explore-shown"] = state["explore-sql"] = sql

    def run() -> None:
        state.pop("explore-answer", None)
        ui.set_query(sql=state["explore-sql"].strip() or sql)

    with st.form("explore-form", border=False):
        st.text_area(
            "SQL", key="explore-sql", height=170, max_chars=MAX_SQL_CHARS, label_visibility="collapsed"
        )
        with st.container(horizontal=True, vertical_alignment="center"):
            st.form_submit_button("Run", type="primary", on_click=run)
            ui.html(
                markup.aside(
                    f"DuckDB's dialect, in UTC, read-only, for up to {LIMITS.seconds:g} s. The filters above "
                    "do not apply. Try SHOW TABLES, or DESCRIBE features."
                )
            )
    outcome = _kept_answer(view, sql)
    if isinstance(outcome, str):
        st.code(outcome, language=None, wrap_lines=True)
        return
    files = partial(download, view.store, sql, outcome) if outcome.is_whole else TOO_LARGE
    about = "" if outcome.is_whole else "At least "
    _show_rows(view, "query", outcome.rows, outcome.preview, files, about, may_fail=outcome.kept is None)
    _show_code(DuckDB=duckdb_code(view.store.root, sql, outcome.tables))


def _kept_answer(view: View, sql: str) -> Answer | str:
    """Or the error. Only Run asks again."""
    if st.session_state.get("explore-answer", (None,))[0] != sql:
        outcome: Answer | str
        with st.spinner("Running", show_time=True):
            try:
                outcome = ask(view.store, sql)
            except UserError as error:
                outcome = str(error)
            st.session_state["explore-answer"] = sql, outcome
    kept: Answer | str = st.session_state["explore-answer"][1]
    return kept


def _show_rows(
    view: View,
    name: str,
    count: int,
    shown: pl.DataFrame,
    files: Callable[[str], bytes] | str,
    about: str = "",
    *,
    may_fail: bool = False,
) -> None:
    """`files` makes the download with a given ending, or says why there is none."""
    trouble = files if isinstance(files, str) else None
    with st.container(horizontal=True, vertical_alignment="center"):
        note = f"{shown.height} are shown" if shown.height < count else ""
        ui.html(markup.section(about + counted(count, "row"), note))
        for ending in _FORMATS:
            if isinstance(files, str):
                _offer(name, ending, b"")
            elif may_fail:
                trouble = _prepare(name, ending, files) or trouble
            else:
                _offer(name, ending, partial(files, ending))
    if trouble:
        ui.html((markup.trouble if isinstance(files, str) else markup.alarm)(trouble))
    ui.html(_table(shown, view.zone))
    if view.filters.tz not in (None, "UTC") and shown.select(pl.selectors.datetime(time_zone="*")).width:
        ui.html(markup.aside(f"Times above are in {view.filters.tz}. Downloads and code give them in UTC."))


def _offer(name: str, ending: str, data: bytes | Callable[[], bytes]) -> None:
    label, mime = _FORMATS[ending]
    look: dict[str, Any] = {"type": "primary"} if data and isinstance(data, bytes) else {"disabled": not data}
    st.download_button(f"Download {label}", data, f"{name}.{ending}", mime, on_click="ignore", **look)


def _prepare(name: str, ending: str, make: Callable[[str], bytes]) -> str | None:
    """Returns why it failed. Of a file that is made as it is fetched, Streamlit would not tell that."""
    label, place = f"Prepare {_FORMATS[ending][0]}", st.container(width="content").empty()
    if not place.button(label):
        return None
    try:
        with st.spinner("Running", show_time=True):
            data = make(ending)
    except UserError as error:
        return f"The file could not be made. {error}"
    with place:
        _offer(name, ending, data)
    return None


def _table(rows: pl.DataFrame, zone: tzinfo) -> str:
    floats = {place: column for place, column in enumerate(rows, 1) if column.dtype.is_float()}
    rows = rows.with_columns(
        pl.Series(column.name, [None if value is None else _digits(value) for value in column], pl.String)
        for column in floats.values()
    )
    right = "".join(f".gl-rows tr > :nth-child({place}) {{ text-align: right; }}" for place in floats)
    return f'<div class="gl-rows">{markup.table(rows, zone=zone)}</div><style>{right}</style>'


def _digits(value: float) -> str:
    """Other pages round to three, which is too few here. Bytes and joules need no exponent."""
    return f"{value:.0f}" if 1e6 <= abs(value) < 1e15 else f"{value:.7g}"


def _show_code(**programs: str) -> None:
    """Not `st.code`, which loads a highlighter of 1.5 MB, and has no copy button where exports are off."""
    note = "with no gpulens installed, and no limit. A click selects the code."
    ui.html(markup.section("The same rows in Python", note))
    for tab, program in zip(st.tabs(list(programs)), programs.values(), strict=True):
        lines = "&#10;".join(map(markup.text, program.split("\n")))
        tab.html(f'<pre class="gl-program"><code>{lines}</code></pre>')
