"""A report as text or CSV."""

import csv
import io
from collections.abc import Collection, Sequence

import polars as pl
import typer

from gpulens.display import print_table, print_wrapped
from gpulens_core.findings import clock
from gpulens_core.text import inert
from gpulens_planner.report import wording
from gpulens_planner.report.period import Period


def print_csv(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    text = io.StringIO()
    lines = ((inert(cell) if isinstance(cell, str) else cell for cell in row) for row in (header, *rows))
    csv.writer(text, lineterminator="\n").writerows(lines)
    typer.echo(text.getvalue().encode(), nl=False)


def print_period(period: Period) -> None:
    print_wrapped(f"From {clock(period.since)} to {clock(period.until)} UTC.")


def print_groups(groups: pl.DataFrame, totals: pl.DataFrame, by: str) -> None:
    for total in wording.records(totals):
        rows = wording.records(groups.filter(simulated=total["simulated"]))
        typer.echo(f"\nGPU-hours{' (simulated)' * total['simulated']}")
        table = wording.group_table(rows, total, by)
        _print(table, range(1, len(table.header)))
        if total["lost_by_cause"]:
            typer.echo()
            _print(wording.cause_table(rows, total, by), (1, 3))
        if fairness := wording.fairness(total, by):
            typer.echo()
            print_wrapped(fairness)


def print_fragmentation(fragmentation: pl.DataFrame) -> None:
    typer.echo()
    if fragmentation.is_empty():
        print_wrapped(wording.NO_CAPACITY)
        return
    print_wrapped("Free GPUs that jobs cannot use")
    _print(wording.fragmentation_table(fragmentation), range(3, 7))


def _print(table: wording.Table, numbers: Collection[int]) -> None:
    print_table([name.upper() for name in table.header], table.rows, numbers)
