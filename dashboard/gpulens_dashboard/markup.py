"""HTML that the pages and the report share. Every value goes through `text`."""

import re
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime, tzinfo
from html import escape
from importlib.resources import files
from typing import Any, NamedTuple

import polars as pl

from gpulens_core.details import details
from gpulens_core.findings import (
    KINDS,
    clock,
    cost,
    figures,
    label_of,
    members,
    period,
    place,
    quantity,
    some_of,
)
from gpulens_core.text import printable

STYLE = files("gpulens_dashboard").joinpath("style.css").read_text(encoding="utf-8")
_CODE = re.compile("`([^`]+)`")


class Tile(NamedTuple):
    label: str
    value: str
    note: str = ""


def text(value: object) -> str:
    return escape(printable(str(value)))


def aside(words: str) -> str:
    return f'<p class="gl-aside">{text(words)}</p>'


def alarm(words: str) -> str:
    return f'<p class="gl-alarm" role="status">{text(words)}</p>'


def _prose(words: str) -> str:
    """A message that the command line shares, which has its commands and keys between backticks.

    Not for words that may quote a name or the address, which could then pose as a command to run.
    """
    return _CODE.sub(r"<code>\1</code>", text(words))


def remark(message: str) -> str:
    """An aside of `_prose`."""
    return f'<p class="gl-aside">{_prose(message)}</p>'


def trouble(message: object) -> str:
    """An alarm of `_prose`, such as an error."""
    return f'<p class="gl-alarm" role="status">{_prose(str(message))}</p>'


def title(words: str, note: str = "") -> str:
    return f'<h1 class="gl-title">{text(words)} <small>{text(note)}</small></h1>'


def section(words: str, note: str = "") -> str:
    return f'<h2 class="gl-section">{text(words)} <small>{text(note)}</small></h2>'


def link(words: object, address: str | None) -> str:
    return text(words) if address is None else f'<a class="gl-link" href="{text(address)}">{text(words)}</a>'


def tiles(items: Iterable[Tile]) -> str:
    cells = (
        f"<div>{aside(label)}<b>{text(value)}</b>{aside(note) if note else ''}</div>"
        for label, value, note in items
    )
    return f'<div class="gl-tiles">{"".join(cells)}</div>'


def card(finding: Mapping[str, Any], address: str, zone: tzinfo = UTC, handled: Iterable[str] = ()) -> str:
    """A finding in a list. All of it is one link."""
    lost = finding["lost_gpu_seconds"]
    price = "" if lost is None else f'<span class="gl-price">{cost(lost)} lost</span>'
    facts = (place(finding), some_of(members(finding, "job"), "jobs"), period(finding, zone))
    return (
        f'<a class="gl-card" href="{text(address)}"><div>{heading(finding, handled)}{price}</div>'
        f"<div>{text(finding['summary'])}</div>{aside(' · '.join(filter(None, facts)))}</a>"
    )


def heading(finding: Mapping[str, Any], handled: Iterable[str] = ()) -> str:
    """Its severity, its kind, whether it is over or simulated, and what people have done about it."""
    severity = text(finding["severity"])
    marks = {"ended": finding["end"], "simulated": finding["simulated"]}
    tags = "".join(f' <span class="gl-tag">{mark}</span>' for mark, applies in marks.items() if applies)
    tags += "".join(f' <span class="gl-tag gl-handled">{text(words)}</span>' for words in handled)
    return f'<span class="gl-tag gl-{severity}">{severity}</span> <b>{text(finding["kind"])}</b>{tags}'


def verdict(finding: Mapping[str, Any], runbook_address: Callable[[str], str], zone: tzinfo = UTC) -> str:
    lines = details(finding, in_full=True) | {"When": period(finding, zone)}
    lines |= {"Next step": finding["action"] or "", "Id": finding["id"]}
    kind = finding["kind"]
    runbook = f' <a class="gl-help" href="{text(runbook_address(kind))}">Runbook</a>' if kind in KINDS else ""
    return (
        f'<div class="gl-verdict"><div>{heading(finding)}{runbook}</div>'
        f'<p class="gl-summary">{text(finding["summary"])}</p>{definitions(lines.items())}</div>'
    )


def evidence(finding: Mapping[str, Any]) -> str:
    return definitions(((label_of(name), value) for name, value in figures(finding).items()), "gl-figures")


def definitions(lines: Iterable[tuple[str, str]], style: str = "gl-facts") -> str:
    items = "".join(f"<div><dt>{text(name)}</dt><dd>{text(value)}</dd></div>" for name, value in lines)
    return f'<dl class="{style}">{items}</dl>'


def table(frame: pl.DataFrame, links: Mapping[str, str] | None = None, zone: tzinfo = UTC) -> str:
    """`links` maps a column to the one that holds its addresses, which is not shown."""
    links = links or {}
    styles = {
        name: ' class="gl-number"' if dtype.is_numeric() else ""
        for name, dtype in frame.schema.items()
        if name not in links.values()
    }
    head = "".join(f"<th{style}>{text(name)}</th>" for name, style in styles.items())
    rows = (
        "".join(
            f"<td{style}>{_cell(row[name], row[links[name]] if name in links else None, zone)}</td>"
            for name, style in styles.items()
        )
        for row in frame.iter_rows(named=True)
    )
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    return f'<div class="gl-table"><table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>'


def _cell(value: object, address: str | None, zone: tzinfo) -> str:
    if value is None:
        return "&ndash;"
    if isinstance(value, datetime):
        return link(clock(value, zone), address)
    return link(quantity(value, "") if isinstance(value, float) else value, address)
