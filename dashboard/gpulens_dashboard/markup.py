"""HTML that the page and the report share. Every value goes through `text`."""

from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from html import escape
from importlib.resources import files
from typing import Any

import polars as pl

from gpulens_core.details import details
from gpulens_core.findings import KINDS, clock, figures, quantity
from gpulens_core.metrics.model import unit_of
from gpulens_core.text import printable

STYLE = files("gpulens_dashboard").joinpath("style.css").read_text(encoding="utf-8")


def text(value: object) -> str:
    return escape(printable(str(value)))


def aside(words: str) -> str:
    return f'<p class="gl-aside">{text(words)}</p>'


def heading(finding: Mapping[str, Any]) -> str:
    """Its severity, its kind, and whether it is over or simulated."""
    severity = text(finding["severity"])
    marks = {"ended": finding["end"], "simulated": finding["simulated"]}
    tags = "".join(f' <span class="gl-tag">{mark}</span>' for mark, applies in marks.items() if applies)
    return f'<span class="gl-tag gl-{severity}">{severity}</span> <b>{text(finding["kind"])}</b>{tags}'


def verdict(finding: Mapping[str, Any], runbook_address: Callable[[str], str]) -> str:
    lines = details(finding, in_full=True) | {"Next step": finding["action"], "Id": finding["id"]}
    kind = finding["kind"]
    link = f' <a class="gl-help" href="{text(runbook_address(kind))}">Runbook</a>' if kind in KINDS else ""
    return (
        f'<div class="gl-verdict"><div>{heading(finding)}{link}</div>'
        f'<p class="gl-summary">{text(finding["summary"])}</p>{_definitions(lines.items(), "gl-facts")}</div>'
    )


def evidence(finding: Mapping[str, Any]) -> str:
    return _definitions(((_label(name), value) for name, value in figures(finding).items()), "gl-figures")


def _label(name: str) -> str:
    """The name in words, less the unit that its value shows."""
    if unit := unit_of(name):
        name = name.rsplit("_", {"bytes/s": 3, "1/s": 2}.get(unit, 1))[0]
    return name.replace("_", " ")


def _definitions(lines: Iterable[tuple[str, str]], style: str) -> str:
    items = "".join(f"<div><dt>{text(name)}</dt><dd>{text(value)}</dd></div>" for name, value in lines)
    return f'<dl class="{style}">{items}</dl>'


def table(frame: pl.DataFrame) -> str:
    styles = [' class="gl-number"' if dtype.is_numeric() else "" for dtype in frame.dtypes]
    head = "".join(f"<th{style}>{text(name)}</th>" for style, name in zip(styles, frame.columns, strict=True))
    rows = (
        "".join(f"<td{style}>{_cell(value)}</td>" for style, value in zip(styles, row, strict=True))
        for row in frame.iter_rows()
    )
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    return f'<div class="gl-table"><table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>'


def _cell(value: object) -> str:
    if value is None:
        return "&ndash;"
    if isinstance(value, datetime):
        return clock(value)
    return quantity(value, "") if isinstance(value, float) else text(value)
