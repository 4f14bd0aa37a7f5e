"""Findings and tables for a terminal. Text is never cut short, and never read as markup.

`typer.echo` flushes, so a closed pipe shows while Typer can still end the command quietly.
"""

import shutil
import sys
import textwrap
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import chain, islice
from typing import Any

import msgspec
import polars as pl
import typer
from rich.cells import cell_len

from gpulens_core.details import details
from gpulens_core.findings import KINDS, figures, worst_first
from gpulens_core.runbooks import runbook_text
from gpulens_core.text import printable

_COLOURS = {"critical": "red", "warning": "yellow", "info": "cyan"}
_WIDEST = 100
# A result may not fit in memory, so its first rows set the widths.
_ROWS_MEASURED = 2000


def print_findings(findings: pl.DataFrame) -> None:
    """The findings, open and worst first, with a blank line between them. Nothing if there are none."""
    for number, finding in enumerate(worst_first(findings).iter_rows(named=True)):
        if number:
            typer.echo()
        print_finding(finding)


def print_finding(finding: Mapping[str, Any], *, in_full: bool = False) -> None:
    severity = typer.style(
        printable(finding["severity"]).upper(), _COLOURS.get(finding["severity"]), bold=True
    )
    mark = "  (simulated)" if finding["simulated"] else ""
    typer.echo(f"{severity}  {printable(finding['kind'])}  {printable(finding['id'])}{mark}")
    print_wrapped(finding["summary"], "  ")
    lines = details(finding, in_full=in_full) | {"Next": finding["action"]}
    if finding["kind"] in KINDS:  # a newer release may have written it
        lines["Help"] = f"gpulens findings --runbook {finding['kind']}"
    print_labelled(list(lines.items()))


def print_runbook(kind: str) -> None:
    """Laid out on a terminal, and as Markdown in a pipe."""
    from rich.console import Console
    from rich.markdown import Markdown

    text = runbook_text(kind)
    if sys.stdout.isatty():
        Console(width=min(shutil.get_terminal_size().columns, _WIDEST)).print(
            Markdown(text, hyperlinks=False)
        )
    else:
        typer.echo(text, nl=False)


def print_evidence(finding: Mapping[str, Any]) -> None:
    if evidence := figures(finding):
        typer.echo("\nEvidence")
        print_labelled(list(evidence.items()))


def print_labelled(lines: Sequence[tuple[str, str]]) -> None:
    width = max(len(label) for label, _ in lines)
    for label, text in lines:
        print_wrapped(text, f"  {printable(label):<{width}}  ")


def print_wrapped(text: str, prefix: str = "") -> None:
    """In a pipe it stays on one line, so that grep finds the whole of it."""
    line = prefix + printable(text)
    if sys.stdout.isatty():
        width = min(shutil.get_terminal_size().columns, _WIDEST)
        indent = " " * len(prefix)
        line = textwrap.fill(
            line, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
        )
    typer.echo(line)


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], numeric: Collection[int] = ()) -> None:
    """A line per row; on a terminal too narrow for that, a block per row. `numeric` columns align right."""
    rest = ([printable(cell) for cell in row] for row in rows)
    header, first = [printable(name) for name in header], list(islice(rest, _ROWS_MEASURED))
    widths = [max(map(cell_len, column)) for column in zip(header, *first, strict=True)]
    needed = sum(widths) + 2 * (len(widths) - 1)
    if first and len(header) > 1 and sys.stdout.isatty() and needed > shutil.get_terminal_size().columns:
        for number, row in enumerate(chain(first, rest)):
            if number:
                typer.echo()
            print_labelled(list(zip(header, row, strict=True)))
        return
    for line in chain([header], first, rest):
        cells = (_pad(cell, widths[column], column in numeric) for column, cell in enumerate(line))
        typer.echo("  ".join(cells).rstrip())


def print_json_list(items: Iterable[object]) -> None:
    """One JSON list, an item a line, written as the items come."""
    encode = msgspec.json.Encoder(decimal_format="number").encode
    opening = b"["
    for item in items:
        typer.echo(opening + b"\n  " + msgspec.json.format(encode(item), indent=0), nl=False)
        opening = b","
    typer.echo("[]" if opening == b"[" else "\n]")


def _pad(cell: str, width: int, right: bool) -> str:
    space = " " * (width - cell_len(cell))
    return space + cell if right else cell + space
