"""Findings and tables for a terminal. Text is never cut short, and never read as markup."""

import shutil
import sys
import textwrap
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import polars as pl
import typer
from rich.cells import cell_len

from gpulens_core.findings import facts, figures, worst_first
from gpulens_core.text import printable

_COLOURS = {"critical": "red", "warning": "yellow", "info": "cyan"}
_WIDEST = 100


def print_findings(findings: pl.DataFrame) -> None:
    """The findings, open and worst first, with a blank line between them. Nothing if there are none."""
    for number, finding in enumerate(worst_first(findings).iter_rows(named=True)):
        if number:
            print()
        print_finding(finding)


def print_finding(finding: Mapping[str, Any]) -> None:
    severity = typer.style(
        printable(finding["severity"]).upper(), _COLOURS.get(finding["severity"]), bold=True
    )
    mark = "  (simulated)" if finding["simulated"] else ""
    typer.echo(f"{severity}  {printable(finding['kind'])}  {printable(finding['id'])}{mark}")
    print_wrapped(finding["summary"], "  ")
    _print_labelled(facts(finding) | {"Next": finding["action"]})


def print_evidence(finding: Mapping[str, Any]) -> None:
    if evidence := figures(finding):
        print("\nEvidence")
        _print_labelled(evidence)


def _print_labelled(lines: Mapping[str, str]) -> None:
    width = max(map(len, lines))
    for label, text in lines.items():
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
    print(line)


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]], numeric: Collection[int] = ()) -> None:
    """A line per row; on a terminal too narrow for that, a block per row. `numeric` columns align right."""
    lines = [[printable(cell) for cell in line] for line in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    if (
        rows
        and sys.stdout.isatty()
        and sum(widths) + 2 * (len(widths) - 1) > shutil.get_terminal_size().columns
    ):
        for number, row in enumerate(rows):
            if number:
                print()
            _print_labelled(dict(zip(header, row, strict=True)))
        return
    for line in lines:
        cells = (_pad(cell, widths[column], column in numeric) for column, cell in enumerate(line))
        print("  ".join(cells).rstrip())


def _pad(cell: str, width: int, right: bool) -> str:
    space = " " * (width - cell_len(cell))
    return space + cell if right else cell + space
