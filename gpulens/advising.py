"""Advice for a terminal."""

from collections.abc import Iterable, Mapping
from typing import Any

import polars as pl
import typer

from gpulens.display import print_labelled, print_table, print_wrapped
from gpulens_core.findings import quantity
from gpulens_core.text import duration, printable
from gpulens_planner.advice.comparison import APPLICATION
from gpulens_planner.advice.wording import grounds

Row = Mapping[str, Any]

_COMPARED = ("CLUSTER", "GPU MODEL", "IN", "GPUS", "RUNS", "MEDIAN", "SLOWER", "GPU-H", "BUSY", "KWH")
_RUNS_IN = {True: "container", False: "bare metal", None: "-"}


def print_advice(advice: Iterable[Row]) -> None:
    """With a blank line before each."""
    for each in advice:
        typer.echo(f"\n{typer.style(each['kind'], bold=True)}  {_title(each)}")
        print_wrapped(each["summary"], "  ")
        print_labelled(list(grounds(each).items()))
        # Never wrapped, since they are to be pasted.
        for number, line in enumerate(each["change"]):
            typer.echo(f"  {'' if number else 'Change':<10}{line}")


def print_comparisons(settings: pl.DataFrame) -> None:
    for group in settings.partition_by(APPLICATION, maintain_order=True):
        rows = group.to_dicts()
        typer.echo(f"\n{typer.style('comparison', bold=True)}  {_title(rows[0] | {'cluster': None})}")
        print_table(_COMPARED, map(_compared, rows), range(3, len(_COMPARED)))
    if settings.height:
        print_wrapped("~ within the spread of the fastest. Runs are taken to have done the same work.")


def _title(row: Row) -> str:
    owners = [f"{name} {row[name]}" for name in ("user", "namespace", "cluster") if row.get(name)]
    return printable(", ".join([row["job"], *owners]) + "  (simulated)" * row["simulated"])


def _compared(row: Row) -> list[str]:
    def figure(name: str, unit: str = "") -> str:
        return "-" if row[name] is None else quantity(row[name], unit)

    slower = f"{'' if row['clear'] else '~'}{row['slower_pct']:.0f}%" if row["slower_pct"] else "fastest"
    return [
        *(row["cluster"], row["gpu_model"] or "-", _RUNS_IN[row["container"]]),
        *(figure("gpus"), figure("runs"), duration(row["median_s"]), slower),
        *(figure("gpu_h"), figure("utilization_pct", "%"), figure("energy_kwh")),
    ]
