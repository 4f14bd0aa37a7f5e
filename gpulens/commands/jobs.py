"""`gpulens jobs`."""

from collections.abc import Callable, Mapping
from typing import Any

from gpulens import options
from gpulens_core.text import duration, size

_HEADER = ("JOB", "USER", "GPUS", "START (UTC)", "RAN FOR", "BUSY", "PEAK MEM")
_NUMERIC = (2, 4, 5, 6)


def jobs(store: options.Store = None, config: options.Config = None, as_json: options.Json = False) -> None:
    """List the jobs seen on GPUs, running and newest first."""
    import polars as pl

    from gpulens import display, reading
    from gpulens_core.findings import row_json
    from gpulens_core.store.read import read

    runs = read(reading.open_store(store, config), "jobs")
    runs = runs.sort(pl.col("end").is_null(), "start", "id", descending=True)
    if as_json:
        display.print_json_list(map(row_json, runs.iter_rows(named=True)))
    elif runs.is_empty():
        display.print_wrapped("No jobs: the store has seen no GPU with an owner.")
    else:
        display.print_table(_HEADER, map(_cells, runs.iter_rows(named=True)), _NUMERIC)
        if runs["simulated"].any():
            display.print_wrapped("* simulated")


def _cells(run: Mapping[str, Any]) -> list[str]:
    def cell(column: str, show: Callable[[Any], str] = str) -> str:
        return "-" if run[column] is None else show(run[column])

    ran_for = duration((run["end"] - run["start"]).total_seconds()) if run["end"] else "running"
    return [
        cell("job") + (" *" if run["simulated"] else ""),
        cell("user"),
        cell("gpus"),
        f"{run['start']:%Y-%m-%d %H:%M}",
        ran_for,
        cell("utilization_pct", "{:.0f}%".format),
        cell("gpu_memory_peak_bytes", size),
    ]
