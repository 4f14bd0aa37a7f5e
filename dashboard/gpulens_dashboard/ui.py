"""What pages draw with. Streamlit's own labels and alerts read Markdown, so names go through here."""

import re
import shlex
from base64 import b64encode
from collections.abc import Callable, Mapping
from typing import Any

import polars as pl
import streamlit as st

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
    query = {name: st.query_params.get_all(name) for name in st.query_params} | changes
    st.query_params.from_dict({name: value for name, value in query.items() if value})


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
