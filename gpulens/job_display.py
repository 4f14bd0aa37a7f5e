"""Jobs for a terminal: a list, and one job's profile."""

from collections.abc import Callable
from typing import Any

import polars as pl
import typer

from gpulens.display import print_labelled, print_table, print_wrapped
from gpulens_core.findings import clock
from gpulens_core.job_profile import Run, is_snapshot, profile, state_of, time_run_s
from gpulens_core.scheduling import RUNNING
from gpulens_core.text import duration, printable, size

_NUMERIC = ("GPUS", "RAN FOR", "BUSY", "PEAK MEM", "LOST GPU-H")
# These headers appear only where some job has the column.
_OPTIONAL = {"ID": "job_id", "STATE": "state", "BOTTLENECK": "bottleneck", "LOST GPU-H": "lost_gpu_seconds"}


def print_jobs(runs: pl.DataFrame) -> None:
    hidden = {header for header, column in _OPTIONAL.items() if not runs[column].count()}
    header = [name for name in _cells(runs.row(0, named=True)) if name not in hidden]
    rows = ([cells[name] for name in header] for cells in map(_cells, runs.iter_rows(named=True)))
    print_table(header, rows, [at for at, name in enumerate(header) if name in _NUMERIC])
    if runs["simulated"].any():
        print_wrapped("* simulated")


def _cells(run: Run) -> dict[str, str]:
    def cell(column: str, show: Callable[[Any], str] = str) -> str:
        return "-" if run[column] is None else show(run[column])

    run_s = time_run_s(run)
    return {
        "ID": cell("job_id"),
        "JOB": cell("job") + (" *" if run["simulated"] else ""),
        "USER": run["user"] or cell("namespace"),
        "STATE": cell("state", "was {}".format if is_snapshot(run) else str),
        "GPUS": cell("gpus"),
        "START (UTC)": cell("start", "{:%Y-%m-%d %H:%M}".format),
        "RAN FOR": duration(run_s) if run_s is not None and (run["end"] or run["state"]) else _no_time(run),
        "BUSY": cell("utilization_pct", "{:.0f}%".format),
        "PEAK MEM": cell("gpu_memory_peak_bytes", size),
        "BOTTLENECK": cell("bottleneck"),
        "LOST GPU-H": cell("lost_gpu_seconds", lambda lost_s: f"{lost_s / 3600:,.2f}"),
    }


def _no_time(run: Run) -> str:
    return "-" if run["state"] else RUNNING


def print_profile(run: Run) -> None:
    names = "  ".join(printable(name) for name in (run["job_id"], run["job"]) if name) or "job"
    mark = "  (simulated)" if run["simulated"] else ""
    typer.echo(f"{typer.style(names, bold=True)}  {printable(state_of(run))}{mark}")
    print_labelled(list(profile(run, lambda moment: f"{clock(moment)} UTC").items()))
