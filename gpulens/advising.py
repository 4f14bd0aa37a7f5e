"""Advice from a store, and how it is printed."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec
import polars as pl
import typer

from gpulens.display import print_labelled, print_table, print_wrapped
from gpulens_core.findings import counted, quantity
from gpulens_core.metrics.model import unit_of
from gpulens_core.store.damage import whole
from gpulens_core.store.layout import Store
from gpulens_core.store.read import files_between, reading, scan, scan_files
from gpulens_core.text import duration, printable
from gpulens_planner.advice import advise
from gpulens_planner.advice.comparison import APPLICATION
from gpulens_planner.advice.room import CpuRoom

Row = Mapping[str, Any]

_SAVINGS = {
    "gpu_h": "GPU-hours",
    "memory_gib_h": "GiB-hours of memory",
    "reserved_h": "hours of reservation",
    "energy_kwh": "kWh",
    "power_budget_w": "W of power budget",
}
_COMPARED = ("CLUSTER", "GPU MODEL", "IN", "GPUS", "RUNS", "MEDIAN", "SLOWER", "GPU-H", "BUSY", "KWH")
_RUNS_IN = {True: "container", False: "bare metal", None: "-"}


def advice_for(store: Store, jobs: pl.DataFrame, run_id: str | None = None) -> list[dict[str, Any]]:
    """`jobs` are the runs to learn from."""
    with reading(store):
        recent = whole(files_between(store.files("nodes"), datetime.now(UTC) - timedelta(days=1), None))
        room = CpuRoom.of(scan(store, "jobs"), scan_files(recent, "nodes"))
    return [msgspec.to_builtins(advice) for advice in advise(jobs, room, run_id)]


def advice_for_run(store: Store, run: Row) -> list[dict[str, Any]]:
    """For the recurring job that this row of `jobs` is a run of."""
    same = (pl.col(name).eq_missing(run[name]) for name in ("cluster", "user", "namespace", "job"))
    with reading(store):
        runs = scan(store, "jobs").filter(*same).collect()
    return advice_for(store, runs, run["id"])


def print_advice(advice: Iterable[Row]) -> None:
    """With a blank line before each."""
    for each in advice:
        typer.echo(f"\n{typer.style(each['kind'], bold=True)}  {_title(each)}")
        print_wrapped(each["summary"], "  ")
        figures = [f"{name} {quantity(value, unit_of(name))}" for name, value in each["evidence"].items()]
        saved = [f"{quantity(value, '')} {_SAVINGS[name]}" for name, value in each["saving"].items()]
        lines = {
            "Evidence": f"{counted(each['runs'], 'run')}: {', '.join(figures)}",
            "Cost" if each["kind"] == "slower_run" else "Saving": f"{', '.join(saved)} for one run"
            if saved
            else "unknown",
            "Method": each["method"],
        }
        print_labelled(list(lines.items()))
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
