"""A report as text, JSON or CSV."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl
import typer

from gpulens.display import print_table, print_wrapped
from gpulens_core.findings import KINDS, clock, counted
from gpulens_core.text import duration, printable
from gpulens_planner.report.period import Period
from gpulens_planner.report.stranded import OBSTACLES
from gpulens_planner.report.totals import PARTS

Row = Mapping[str, Any]

_DECIMALS = 6
_COSTS = {"gpu_cost": "GPU COST", "lost_cost": "OF IT LOST", "energy_cost": "ENERGY COST"}
_UNITS = {"gpu_h": "GPU-hours", "gpus": "GPUs"}
# Where a cell may begin: some spreadsheets split at semicolons, whatever the quotes.
_FORMULA = re.compile(r"(^|;)(?=[\s\"]*[=+\-@\uff1d\uff0b\uff0d\uff20])")


def records(rows: pl.DataFrame) -> list[dict[str, Any]]:
    """With `lost_by_cause` as a mapping."""
    return [
        row
        | {"lost_by_cause": {each["kind"]: round(each["gpu_h"], _DECIMALS) for each in row["lost_by_cause"]}}
        for row in rounded(rows).to_dicts()
    ]


def rounded(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(pl.col(pl.Float64).round(_DECIMALS))


def print_groups_csv(groups: pl.DataFrame) -> None:
    """A column for every kind of finding, so that one month's file lines up with the next."""
    rows = records(groups)
    kinds = dict.fromkeys([*KINDS, *(kind for row in rows for kind in row["lost_by_cause"])])
    names = [name for name in groups.columns if name != "lost_by_cause"]
    print_csv(
        [*names, *(f"lost_{kind}_gpu_h" for kind in kinds)],
        [[*map(row.get, names), *(row["lost_by_cause"].get(kind, 0) for kind in kinds)] for row in rows],
    )


def print_csv(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_inert, row) for row in (header, *rows))
    typer.echo(text.getvalue().encode(), nl=False)


def _inert(cell: object) -> object:
    """A spreadsheet runs text that begins like a formula, even in quotes, but not after an apostrophe."""
    if not isinstance(cell, str):
        return cell
    return _FORMULA.sub(r"\1'", printable(cell))


def print_period(period: Period) -> None:
    print_wrapped(f"From {clock(period.since)} to {clock(period.until)} UTC.")


def print_groups(groups: pl.DataFrame, totals: pl.DataFrame, by: str) -> None:
    costs = [name for name in _COSTS if groups[name].count()]
    header = [by, "runs", *PARTS, "share", "kWh", *map(_COSTS.get, costs), "wait", "wait p95"]
    for total in records(totals):
        rows = [
            *records(groups.filter(simulated=total["simulated"])),
            total | {by: "(all)", "share_pct": None},
        ]
        typer.echo(f"\nGPU-hours{' (simulated)' * total['simulated']}")
        cells = (_group_cells(row, by, costs) for row in rows)
        print_table([str(name).upper() for name in header], cells, range(1, len(header)))
        _print_causes(rows, by)
        fairness = {"shares": total["share_fairness"], "waits": total["wait_fairness"]}
        if known := [f"{name} {value:.2f}" for name, value in fairness.items() if value is not None]:
            typer.echo()
            print_wrapped(f"Fairness by {by}, where 1 is even (Jain's index): {', '.join(known)}.")


def _group_cells(row: Row, by: str, costs: list[str]) -> list[str]:
    if row["unmeasured_gpu_h"] == row["allocated_gpu_h"]:  # a 0 would read as a measurement
        row = {**row, **dict.fromkeys(("used_gpu_h", "lost_gpu_h", "idle_gpu_h", "lost_cost"))}
    return [
        _name(row[by]),
        f"{row['runs']:,}",
        *(_number(row[f"{part}_gpu_h"]) for part in PARTS),
        "" if row["share_pct"] is None else f"{row['share_pct']:.1f}%",
        _number(row["energy_kwh"]),
        *(_number(row[name], 2) for name in costs),
        *("-" if row[name] is None else duration(row[name]) for name in ("wait_median_s", "wait_p95_s")),
    ]


def _print_causes(rows: list[dict[str, Any]], by: str) -> None:
    *groups, total = rows
    lines = []
    for kind, gpu_h in total["lost_by_cause"].items():
        worst = max(groups, key=lambda row: row["lost_by_cause"].get(kind, 0))
        lines.append([kind, _number(gpu_h), _name(worst[by]), _number(worst["lost_by_cause"][kind])])
    if lines:
        typer.echo()
        print_table(("LOST TO", "GPU-HOURS", f"WORST-HIT {by.upper()}", "OF THEM"), lines, (1, 3))


def print_fragmentation(fragmentation: pl.DataFrame) -> None:
    typer.echo()
    if fragmentation.is_empty():
        print_wrapped(
            "Fragmentation is unknown: it needs the nodes' capacity, which `gpulens poller` records."
        )
        return
    print_wrapped("Free GPUs that jobs cannot use")
    header = ("CLUSTER", "FOR", "IN", "CAPACITY", "FREE", "UNUSABLE", "OF CAPACITY", "WHY")
    print_table(header, map(_fragmentation_cells, fragmentation.to_dicts()), range(3, 7))


def _fragmentation_cells(row: Row) -> list[str]:
    reasons = sorted((name for name in OBSTACLES if row[name] > 0), key=row.__getitem__, reverse=True)
    return [
        row["cluster"] + " (simulated)" * row["simulated"],
        counted(row["jobs"], f"{row['demand']} job"),
        _UNITS[row["unit"]],
        *(_number(row[name]) for name in ("capacity", "free", "unusable")),
        f"{row['unusable_pct']:.1f}%",
        ", ".join(f"{name} {row[name] / row['unusable']:.0%}" for name in reasons),
    ]


def _name(name: str | None) -> str:
    return "(none)" if name is None else name


def _number(value: float | None, decimals: int = 1) -> str:
    return "-" if value is None else f"{value:,.{decimals}f}"
