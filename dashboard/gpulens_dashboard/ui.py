"""What pages draw with. Streamlit's own labels and alerts read Markdown, so names go through here."""

import re
import shlex
from base64 import b64encode
from collections.abc import Callable, Collection, Mapping
from typing import Any
from urllib.parse import urlencode

import polars as pl
import streamlit as st

from gpulens_core.errors import UserError
from gpulens_dashboard import markup
from gpulens_dashboard.drawing import PALETTE, Spec
from gpulens_dashboard.spreadsheet import safe_csv

_SVG = re.compile(r"<svg .*?</svg>")


def html(*pieces: str) -> None:
    """Pieces made by `markup` and `plot`."""
    if body := "".join(pieces):
        st.html(_SVG.sub(_as_image, body))


def _as_image(svg: re.Match[str]) -> str:
    """Streamlit strips SVG from a page."""
    return f'<img alt="" src="data:image/svg+xml;base64,{b64encode(svg[0].encode()).decode()}">'


def ways_in(effects: Mapping[str, str], store: str) -> None:
    """Commands that would fill that store, each with its effect."""
    lines = (f"# {effect}\n{command} --store {shlex.quote(store)}" for command, effect in effects.items())
    html(markup.section("How to get data in", "Run one of these."))
    st.code("\n\n".join(lines), "bash")


def set_query(**changes: str | list[str] | None) -> None:
    """All at once, to make one step in the browser's history."""
    st.query_params.from_dict(_query_with(changes))


def address_with(**changes: str | None) -> str:
    """This page's own, for a link that stands in for a control."""
    return "?" + urlencode(_query_with(changes), True, safe=":/")


def _query_with(changes: Mapping[str, str | list[str] | None]) -> dict[str, str | list[str]]:
    query = {name: st.query_params.get_all(name) for name in st.query_params} | dict(changes)
    return {name: value for name, value in query.items() if value}


def asked(name: str, choices: Collection[str]) -> str:
    """That parameter of the address, or "" if it has none."""
    if (value := st.query_params.get(name, "")) and value not in choices:
        raise UserError(
            f"The address has {name}={value}, which is none of {', '.join(filter(None, choices))}."
        )
    return value


def links_to_choose(label: str, name: str, choices: Mapping[str, str], chosen: str) -> str:
    """For the parameter `name`, of which "" is the default. Unlike a widget, they load no script."""
    links = (
        f'<a class="gl-link" href="{markup.text(address_with(**{name: value}))}"'
        f"{' aria-current=true' * (value == chosen)}>{markup.text(words)}</a>"
        for value, words in choices.items()
    )
    return f'<p class="gl-choices"><span>{markup.text(label)}</span>{"".join(links)}</p>'


def bound(name: str, value: object, write: Callable[[Any], None] | None = None) -> dict[str, Any]:
    """Keywords that tie a control to the parameter `name`. The address is the truth, and has `value`."""
    key = f"filter-{name}"
    if key not in st.session_state or st.session_state[key] != value:
        st.session_state[key] = value

    def changed() -> None:
        if write:
            write(st.session_state[key])
        else:
            set_query(**{name: st.session_state[key]})

    return {"key": key, "on_change": changed, "label_visibility": "collapsed"}


def chart(spec: Spec, alt: str) -> None:
    """Slow to load, so only for what a button asks for. Text and grid lines take the theme's colours."""
    config = {"range": {"category": list(PALETTE)}, "mark": {"color": PALETTE[0]}} | spec.get("config", {})
    st.vega_lite_chart(spec=spec | {"config": config}, width="stretch", alt=alt)


def download_csv(rows: pl.DataFrame, name: str, label: str = "Download CSV") -> None:
    """The file is made only when the button is pressed."""
    st.download_button(
        label, lambda: safe_csv(rows), f"{name}.csv", "text/csv", key=f"csv-{name}", on_click="ignore"
    )
