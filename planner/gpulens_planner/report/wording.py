"""The report's tables, as the command and the dashboard both show and save them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import polars as pl

from gpulens_core.findings import KINDS, counted, label_of
from gpulens_core.text import duration
from gpulens_planner.report.stranded import OBSTACLES
from gpulens_planner.report.totals import PARTS

Row = Mapping[str, Any]

NO_JOBS = "No job held or waited for a GPU in that period."
NO_CAPACITY = "Fragmentation is unknown: it needs the nodes' capacity, which `gpulens poller` records."
_DECIMALS = 6
_COSTS = {"gpu_cost": "GPU cost", "lost_cost": "Of it lost", "energy_cost": "Energy cost"}
_UNITS = {"gpu_h": "GPU-hours", "gpus": "GPUs"}


class Table(NamedTuple):
    header: list[str]
    rows: list[list[Any]]


def records(rows: pl.DataFrame) -> list[dict[str, Any]]:
    """With `lost_by_cause` as a mapping."""
    return [
        row
        | {"lost_by_cause": {each["kind"]: round(each["gpu_h"], _DECIMALS) for each in row["lost_by_cause"]}}
        for row in rounded(rows).to_dicts()
    ]


def rounded(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(pl.col(pl.Float64).round(_DECIMALS))


def flat_groups(groups: pl.DataFrame) -> Table:
    """A column for every kind of finding, so that one month's file lines up with the next."""
    rows = records(groups)
    kinds = dict.fromkeys([*KINDS, *(kind for row in rows for kind in row["lost_by_cause"])])
    names = [name for name in groups.columns if name != "lost_by_cause"]
    return Table(
        [*names, *(f"lost_{kind}_gpu_h" for kind in kinds)],
        [[*map(row.get, names), *(row["lost_by_cause"].get(kind, 0) for kind in kinds)] for row in rows],
    )


def group_table(groups: list[dict[str, Any]], total: Row, by: str) -> Table:
    costs = [name for name in _COSTS if total[name] is not None]
    parts = map(str.title, PARTS)
    header = [
        by.title(),
        "Runs",
        *parts,
        "Share",
        "kWh",
        *(_COSTS[name] for name in costs),
        "Wait",
        "Wait p95",
    ]
    rows = (*groups, {**total, by: "(all)", "share_pct": None})
    return Table(header, [_group_cells(as_measured(row), by, costs) for row in rows])


def as_measured(row: Row) -> Row:
    """Where nothing was measured, a 0 would read as a measurement."""
    unknown = row["unmeasured_gpu_h"] == row["allocated_gpu_h"]
    return {**row, **dict.fromkeys(("used_gpu_h", "lost_gpu_h", "idle_gpu_h", "lost_cost") * unknown)}


def _group_cells(row: Row, by: str, costs: list[str]) -> list[str]:
    return [
        _name(row[by]),
        f"{row['runs']:,}",
        *(number(row[f"{part}_gpu_h"]) for part in PARTS),
        "" if row["share_pct"] is None else f"{row['share_pct']:.1f}%",
        number(row["energy_kwh"]),
        *(number(row[name], 2) for name in costs),
        *("-" if row[name] is None else duration(row[name]) for name in ("wait_median_s", "wait_p95_s")),
    ]


def cause_table(groups: list[dict[str, Any]], total: Row, by: str) -> Table:
    rows = []
    for kind, gpu_h in total["lost_by_cause"].items():
        worst = max(groups, key=lambda row: row["lost_by_cause"].get(kind, 0))
        rows.append([kind, number(gpu_h), _name(worst[by]), number(worst["lost_by_cause"][kind])])
    return Table(["Lost to", "GPU-hours", f"Worst-hit {by}", "Their GPU-hours"], rows)


def fairness(total: Row, by: str) -> str | None:
    indexes = {"shares": total["share_fairness"], "waits": total["wait_fairness"]}
    known = ", ".join(f"{name} {value:.2f}" for name, value in indexes.items() if value is not None)
    return f"Fairness by {by}, where 1 is even (Jain's index): {known}." if known else None


def fragmentation_table(fragmentation: pl.DataFrame) -> Table:
    header = ["Cluster", "For", "In", "Capacity", "Free", "Unusable", "Of capacity", "Why"]
    return Table(header, list(map(_fragmentation_cells, rounded(fragmentation).to_dicts())))


def _fragmentation_cells(row: Row) -> list[str]:
    reasons = sorted((name for name in OBSTACLES if row[name] > 0), key=row.__getitem__, reverse=True)
    return [
        row["cluster"] + " (simulated)" * row["simulated"],
        counted(row["jobs"], f"{row['demand']} job"),
        _UNITS[row["unit"]],
        *(number(row[name]) for name in ("capacity", "free", "unusable")),
        f"{row['unusable_pct']:.1f}%",
        ", ".join(f"{label_of(name)} {row[name] / row['unusable']:.0%}" for name in reasons),
    ]


def _name(name: str | None) -> str:
    return "(none)" if name is None else name


def number(value: float | None, decimals: int = 1) -> str:
    return "-" if value is None else f"{value:,.{decimals}f}"
