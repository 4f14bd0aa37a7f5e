"""The frame round every page: the menu, the filters, and what is shown when a page cannot be."""

import logging
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.resources import files

import polars as pl
import streamlit as st

from gpulens_core.errors import UserError
from gpulens_core.findings import clock
from gpulens_core.freshness import WAYS_IN
from gpulens_core.settings import Settings
from gpulens_dashboard import markup, ui
from gpulens_dashboard.filter_bar import show_filters, show_zone
from gpulens_dashboard.filters import Filters
from gpulens_dashboard.navigation import PAGES, Page, page_name
from gpulens_dashboard.view import View, Viewer

log = logging.getLogger(__name__)

_STYLE = markup.STYLE + files("gpulens_dashboard").joinpath("frame.css").read_text(encoding="utf-8")


def show_page(settings: Settings, viewer: Viewer) -> None:
    st.set_page_config(page_title="gpulens", layout="wide")
    st.html(f"<style>{_STYLE}</style>")
    with _errors_in_words():
        name = page_name(st.query_params)
        st.set_page_config(page_title=f"{PAGES[name].title} · gpulens")
        st.fragment(_show, run_every=PAGES[name].refresh_s)(name, settings, viewer)


def _show(name: str, settings: Settings, viewer: Viewer) -> None:
    page = PAGES[name]
    with _errors_in_words():
        filters = Filters.parse({key: st.query_params.get_all(key) for key in st.query_params})
        view = View(settings, filters, viewer, usual_period=page.period)
        _menu(view, name)
        if page.needs_data and not _has_data(view):
            _ways_in(view)
            return
        _bar(view, page)
        with st.container(key=f"page-{name}"):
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


def _menu(view: View, current: str) -> None:
    links = "".join(
        f'<a href="{markup.text(view.link(name))}"{" aria-current=page" * (name == current)}>{page.title}</a>'
        for name, page in PAGES.items()
        if page.in_menu
    )
    view.zone  # noqa: B018 (refuses an unknown one)
    with st.container(horizontal=True, vertical_alignment="center", key="menu"):
        st.html(f'<nav class="gl-menu"><b>gpulens</b>{links}</nav>')
        show_zone(view)


def _has_data(view: View) -> bool:
    try:
        if view.newest is None:
            ui.html(markup.alarm(str(view.fresh)))
    except UserError as error:
        ui.html(markup.alarm(str(error)))
        return False
    return view.newest is not None


def _ways_in(view: View) -> None:
    flag = f"--store {shlex.quote(view.settings.store)}"
    ui.html(markup.section("How to get data in", "Run one of these."))
    st.code("\n\n".join(f"# {effect}\n{command} {flag}" for command, effect in WAYS_IN.items()), "bash")


def _bar(view: View, page: Page) -> None:
    if not page.filters:
        return
    with st.container(horizontal=True, vertical_alignment="center"):
        show_filters(view, page.filters)
        if "time" in page.filters:
            since, until = view.span
            st.html(markup.aside(f"{clock(since, view.zone)} to {view.clock(until)}"), width="content")
