"""The filters' controls."""

import zoneinfo
from collections.abc import Callable, Iterable
from datetime import date, datetime
from functools import cache
from typing import Any

import streamlit as st

from gpulens_core.findings import KINDS, SEVERITIES, clock
from gpulens_core.times import is_age
from gpulens_dashboard import markup, ui
from gpulens_dashboard.navigation import Page
from gpulens_dashboard.view import YEARS, View, spell

_PERIODS = {
    "15m": "15 minutes",
    "1h": "1 hour",
    "6h": "6 hours",
    "24h": "24 hours",
    "7d": "7 days",
    "30d": "30 days",
    "365d": "365 days",
}
_BETWEEN, _MOVING, _OWN = "between", "moving", "own"
_LETTER_PX = 7


def show_filters(view: View, page: Page) -> None:
    chosen, shown = view.filters, page.filters
    own = page.own_period and not (chosen.since or chosen.until)
    with st.container(horizontal=True, vertical_alignment="center", gap="xsmall", key="filters"):
        if "time" in shown:
            _period(view, page.own_period)
        if "cluster" in shown:
            _choice("Cluster", chosen.cluster, _names(view, "cluster"), "All clusters", typed=True)
        if "user" in shown:
            _choice("User", chosen.user, _names(view, "user"), "All users", typed=True)
        if "severity" in shown:
            _choice("Severity", chosen.severity, SEVERITIES, "Any severity", _or_worse)
        if "kind" in shown:
            look: dict[str, Any] = {"placeholder": "All kinds", "width": _kinds_px(chosen.kind), "wrap": True}
            st.multiselect("Kind", KINDS, **look, **ui.bound("kind", [*chosen.kind]))
        if "time" in shown and not own:
            st.html(markup.aside(_span_in_words(view)))


def _kinds_px(kinds: Iterable[str]) -> int:
    """Room for each chosen one to be read whole. Many go on to another line."""
    return min(max(90 + sum(_LETTER_PX * len(kind) + 45 for kind in kinds), 220), 640)


def _span_in_words(view: View) -> str:
    first, last = view.span
    words = f"{clock(first, view.zone)[:-3]} to {view.minute(last, first)}"
    return f"{words}, where the data ends" if view.fresh.stale and not view.filters.until else words


def show_zone(view: View) -> None:
    name = view.filters.tz or "UTC"
    st.selectbox("Time zone", zones(), width=190, **ui.bound("tz", name))


@cache
def zones() -> list[str]:
    return ["UTC", *sorted(zoneinfo.available_timezones() - {"UTC", "localtime", "Factory"})]


def _choice(
    label: str,
    value: str | None,
    options: Iterable[str],
    placeholder: str,
    words: Callable[[str], str] = str,
    *,
    typed: bool = False,
) -> None:
    listed = list(dict.fromkeys([*options, *filter(None, [value])]))
    width = min(max(80 + _LETTER_PX * len(words(value) if value else ""), 160), 320)
    look: dict[str, Any] = {"placeholder": placeholder, "accept_new_options": typed, "width": width}
    st.selectbox(label, listed, None, words, **look, **ui.bound(label.lower(), value))


def _or_worse(severity: str) -> str:
    return severity if severity == SEVERITIES[-1] else f"{severity} or worse"


def _names(view: View, column: str) -> list[str]:
    """Those that cost nothing to list. Any other can be typed."""
    live = view.fresh.read_clusters() if column == "cluster" else ()
    return sorted({*view.findings[column].drop_nulls().unique(), *live})


def _period(view: View, own_period: str | None) -> None:
    since, until = view.span
    preset, said = _preset(view.since, view.filters.until)
    words = {name: f"Last {length}" for name, length in _PERIODS.items()} | {_BETWEEN: "From … to …"}
    words.setdefault(preset, said)
    if own_period:
        words = {_OWN: own_period} | words
        preset = preset if view.filters.since or view.filters.until else _OWN

    def write(choice: str) -> None:
        if choice == _BETWEEN:
            ui.set_query(since=spell(since), until=spell(until))
        elif choice != _MOVING:
            ui.set_query(since=None if choice == _OWN else choice, until=None)

    st.selectbox("Period", list(words), 0, words.__getitem__, width=160, **ui.bound("period", preset, write))
    if preset in (_BETWEEN, _MOVING):
        _moment(view, "From", "since", since)
    if preset == _BETWEEN:
        _moment(view, "To", "until", until)


def _preset(since: str, until: str | None) -> tuple[str, str]:
    """The choice that an address stands for, and its words. Only a period that stays put is "From … to …"."""
    if until:
        return (_MOVING, f"From … to {until} ago") if is_age(until) else (_BETWEEN, "")
    return (since, f"Last {since}") if is_age(since) else (_MOVING, "From … to now")


def _moment(view: View, label: str, name: str, moment: datetime) -> None:
    def write(wall: datetime | None) -> None:
        ui.set_query(**{name: spell(wall.replace(tzinfo=view.zone)) if wall else None})

    wall = moment.astimezone(view.zone).replace(tzinfo=None, second=0, microsecond=0)
    first, last = date(YEARS[0] - 1, 12, 31), date(YEARS[1], 1, 1)  # a zone may be a day from UTC
    look: dict[str, Any] = {"format": "YYYY-MM-DD", "step": 60, "width": 190}
    st.datetime_input(label, min_value=first, max_value=last, **look, **ui.bound(name, wall, write))
