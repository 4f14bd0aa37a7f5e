"""What the readers share: leaving rows out with a reason, and putting the rest into the one form."""

from collections.abc import Iterable, Mapping
from datetime import datetime, tzinfo

import polars as pl

from gpulens_core.errors import UserError
from gpulens_core.findings import counted
from gpulens_core.records import YEAR_2200_US
from gpulens_core.tables import conform
from gpulens_planner.workload.model import JOB, NODES, Workload

LONGEST_S = 50 * 365 * 86_400  # of a workload, from its first submission to its last end


def sift(rows: pl.DataFrame, reasons: Mapping[str, pl.Expr]) -> tuple[pl.DataFrame, list[str]]:
    """The rows to which no reason applies, and a note for each reason that did. Rows have their `line`."""
    notes = []
    for reason, applies in reasons.items():
        out = rows.select(applies.fill_null(False)).to_series()
        if count := int(out.sum()):
            where = f"{'line' if count == 1 else 'first at line'} {rows['line'].filter(out)[0]}"
            notes.append(f"Left out {counted(count, 'row')} ({where}): {reason}.")
            rows = rows.filter(~out)
    return rows, notes


def calendar(epoch_s: float, zone: tzinfo) -> datetime:
    if not 0 <= epoch_s * 1e6 < YEAR_2200_US:
        raise UserError("A time in it is not between 1970 and 2200. Times are in seconds.")
    return datetime.fromtimestamp(epoch_s, zone)


def assemble(
    rows: pl.DataFrame,
    nodes: pl.DataFrame | None = None,
    origin: datetime | None = None,
    notes: Iterable[str] = (),
) -> Workload:
    """From some of JOB's columns. A row without `run_s` is a job that never started."""
    gpus, share = pl.col("gpus"), pl.col("gpu_share")
    rows = conform(rows, JOB).sort("submit_s", maintain_order=True)
    rows = rows.with_columns(gpu_share=pl.when(gpus > 0).then(share.fill_null(1)))
    if (rows.select((pl.col("submit_s") + pl.col("run_s").fill_null(0)).max()).item() or 0) > LONGEST_S:
        raise UserError("It spans over 50 years. Times are in seconds.")
    return Workload(
        jobs=rows.drop_nulls("run_s"),
        nodes=NODES.to_frame() if nodes is None else conform(nodes, NODES),
        origin=origin,
        notes=tuple(notes),
        unstarted=rows.filter(pl.col("run_s").is_null()).with_columns(run_s=0.0),
    )


def from_epoch(rows: pl.DataFrame, zone: tzinfo) -> tuple[pl.DataFrame, datetime | None]:
    """Rows whose `submit_s` is a Unix time, counted from the first instead; and when that was."""
    if (first := rows.select(pl.col("submit_s").min()).item()) is None:
        return rows, None
    return rows.with_columns(pl.col("submit_s") - first), calendar(first, zone)


def kinds_of_node(nodes: pl.DataFrame) -> pl.DataFrame:
    """NODES, from a row for each node or for a `count` of them."""
    alike = [name for name in NODES if name != "count"]
    kinds = conform(nodes, NODES).group_by(alike).agg(pl.col("count").fill_null(1).sum())
    return conform(kinds.sort(alike), NODES)
