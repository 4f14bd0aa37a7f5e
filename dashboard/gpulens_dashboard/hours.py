"""Where the GPU-hours went, as the Fleet and Efficiency pages both show it."""

from collections.abc import Callable
from typing import TypeVar

import streamlit as st

from gpulens_core.findings import KINDS
from gpulens_dashboard.drawing import BLUE, GREY, ORANGE, SKY
from gpulens_dashboard.view import View
from gpulens_planner.report.wording import Row

T = TypeVar("T")

COLOURS = {"used": BLUE, "lost": ORANGE, "idle": SKY, "unmeasured": GREY}
_MEANINGS = {
    "used": "a kernel ran, and did useful work",
    "lost": "the cost of findings",
    "idle": "no kernel ran, and no finding says why",
    "unmeasured": "no reading, as with no agent or an imported job",
}
STYLE = """
.gl-bar { display: flex; gap: 1px; height: 1.1em; margin: 0.4em 0; border-radius: 0.25em; overflow: hidden; }
.gl-key { display: grid; grid-template-columns: repeat(auto-fill, minmax(20em, 1fr)); font-size: 0.9em; }
.gl-key small { display: block; margin: -0.2em 0 0.2em 1.2em; font-size: 0.95em; opacity: 0.75; }
.gl-tables { display: flex; flex-wrap: wrap; gap: 0.5em 3em; }
.gl-tables > div { max-width: 100%; }
.gl-totalled tr:last-child { font-weight: 600; }
.gl-key i { display: inline-block; width: 0.8em; height: 0.8em; margin-right: 0.35em; border-radius: 0.15em; }
"""
_KEPT_S = 60


def for_a_minute(read: Callable[[View], T], view: View) -> T:
    """The accounts change slowly, and take longer to add up than all else on a page."""
    key = (read.__module__, view.settings.store, view.filters.cluster, view.since, view.filters.until)
    result: T = _kept(key, lambda: read(view))
    return result


@st.cache_resource(ttl=_KEPT_S, max_entries=8, show_spinner=False)
def _kept(key: tuple[str | None, ...], _read: Callable[[], T]) -> T:
    return _read()


def amount(gpu_h: float) -> str:
    if 0 < gpu_h < 0.005:
        return "under 0.01"
    return f"{gpu_h:,.{2 if 0 < gpu_h < 1 else 1 if gpu_h < 1000 else 0}f}"


def percent(share: float) -> str:
    """A small share of a large fleet is not nothing."""
    return "under 0.1%" if 0 < share < 0.001 else f"{share:.{1 if 0 < share < 0.01 else 0}%}"


def bar(total: Row) -> str:
    """Allocated time in its parts, each with what it means. One that is nothing is left out."""
    parts = {part: gpu_h for part in COLOURS if (gpu_h := total[f"{part}_gpu_h"])}
    shares = {part: gpu_h / total["allocated_gpu_h"] for part, gpu_h in parts.items()}
    pieces = (f'<i style="width:{shares[part]:.3%};background:{COLOURS[part]}"></i>' for part in parts)
    keys = (
        f'<div><i style="background:{COLOURS[part]}"></i>{part} <b>{amount(gpu_h)}</b> '
        f"({percent(shares[part])} of allocated) <small>{_MEANINGS[part]}</small></div>"
        for part, gpu_h in parts.items()
    )
    return f'<div class="gl-bar">{"".join(pieces)}</div><div class="gl-key">{"".join(keys)}</div>'


def cause_link(view: View, kind: str) -> str:
    """To the findings behind a loss. A newer release may have written a kind that no filter takes."""
    return view.link("incident", since=view.since, kind=kind if kind in KINDS else None, severity=None)
