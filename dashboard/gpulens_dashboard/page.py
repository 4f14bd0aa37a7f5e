"""The frame round every page: the menu, the filters, and what is shown when a page cannot be."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from importlib.metadata import version
from importlib.resources import files

import polars as pl
import streamlit as st

from gpulens_core.errors import UserError
from gpulens_core.findings import counted
from gpulens_core.freshness import WAYS_IN
from gpulens_core.settings import Settings
from gpulens_dashboard import ahead, markup, ui
from gpulens_dashboard.access import Viewer
from gpulens_dashboard.filter_bar import show_filters, show_zone
from gpulens_dashboard.filters import Filters
from gpulens_dashboard.navigation import MENU, Page, page_at
from gpulens_dashboard.view import View

log = logging.getLogger(__name__)

_ABOUT = f"gpulens {version('gpulens')}"
_STYLE, _SCRIPT = (
    files("gpulens_dashboard").joinpath(name).read_text(encoding="utf-8")
    for name in ("frame.css", "frame.js")
)


def dress() -> None:
    # Streamlit offers its choice of themes only in a menu that has another item.
    st.set_page_config(page_title="gpulens", layout="wide", menu_items={"About": _ABOUT})
    st.html(f"<style>{markup.STYLE}{_STYLE}</style>")
    with st.container(key="script"):
        st.html(f"<script>{_SCRIPT}</script>", unsafe_allow_javascript=True)


def show_page(settings: Settings, viewer: Viewer) -> None:
    with _errors_in_words():
        page = page_at(st.query_params)
        st.set_page_config(page_title=f"{page.title} · gpulens")
        st.fragment(_show, run_every=page.refresh_s)(page, settings, viewer)


def _show(page: Page, settings: Settings, viewer: Viewer) -> None:
    if time.time() > viewer.until_s:
        st.rerun()  # a refresh runs only this function, and not the sign-in before it
    with _errors_in_words():
        query = {key: st.query_params.get_all(key) for key in st.query_params}
        view = ahead.claim(query) or View(settings, Filters.parse(query), usual_period=page.period)
        view = replace(view, viewer=viewer)
        _menu(view, page)
        if page.needs_data and not _has_data(view):
            ui.ways_in(WAYS_IN, settings.store)
            return
        if page.filters:
            show_filters(view, page)
        if page.refresh_s and page in MENU.values():
            ui.html(_way_back(view))
        with st.container(key=f"page-{page.title}"):
            import_module(f"gpulens_dashboard.{page.module}").show(view)


@contextmanager
def _errors_in_words() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        ui.html(markup.alarm(str(error)), markup.link("Start again", "?"))
    except (Exception, pl.exceptions.PanicException):
        log.exception("A page failed")
        ui.html(markup.alarm("This page failed. The dashboard's log has the cause."))


def _menu(view: View, current: Page) -> None:
    marks = {current.module: ' aria-current="page"'}
    links = "".join(
        f'<a href="{markup.text(view.link(name))}"{marks.get(page.module, "")}>{page.title}</a>'
        for name, page in MENU.items()
    )
    home = replace(view, filters=Filters(tz=view.filters.tz)).link()
    view.zone  # noqa: B018 (refuses an unknown one)
    with st.container(horizontal=True, vertical_alignment="center", key="menu"):
        st.html(f'<nav class="gl-menu"><b><a href="{markup.text(home)}">gpulens</a></b>{links}</nav>')
        if view.viewer.signed_in:
            name = view.viewer.name + ("" if view.viewer.may_write else " (read-only)")
            st.html(markup.aside(name), width="content")
            if view.settings.dashboard.oidc_issuer:
                st.button("Sign out", type="tertiary", on_click=st.logout)
        show_zone(view)
    if view.viewer.warning:
        ui.html(markup.alarm(view.viewer.warning))


def _way_back(view: View) -> str:
    """Links carry a period from page to page, and a quiet past must not pass for a healthy present."""
    if not view.is_past:
        return ""
    still = view.findings.filter(pl.col("end").is_null())
    critical = (still["severity"] == "critical").sum()
    when, back = ("where the data ends", "Go there") if view.fresh.stale else ("now", "Back to now")
    count = counted(still.height, "finding") + f", {critical:,} critical" * bool(critical)
    link = markup.link(back, ui.address_with(since=None, until=None))
    told = f"Open {when}: {count}." if still.height else f"No finding is open {when}."
    return f'<p class="gl-alarm" role="status"><b>This period is in the past.</b> {told} {link}</p>'


def _has_data(view: View) -> bool:
    try:
        if view.newest is None:
            ui.html(markup.alarm(str(view.fresh)))
    except UserError as error:
        ui.html(markup.trouble(error))
        return False
    return view.newest is not None
