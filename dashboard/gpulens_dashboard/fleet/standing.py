"""What the Fleet page reads: the findings in order, each GPU's reading, and the period's accounts."""

from datetime import datetime

import polars as pl

from gpulens_core.feature_columns import FEATURE_DOCS
from gpulens_core.store.frames import scan_columns
from gpulens_core.store.layout import Store
from gpulens_core.store.read import files_between, reading
from gpulens_core.tables import SCHEMAS
from gpulens_dashboard.queries import accounts_reach, runs_since, stored_since
from gpulens_planner.report.ledger import gpu_runs
from gpulens_planner.report.period import Period
from gpulens_planner.report.reading import read_accounts
from gpulens_planner.report.totals import Accounts

NODE = ("cluster", "node")


def costliest_first(findings: pl.DataFrame) -> pl.DataFrame:
    """Those with no estimate stay in their order, at the end."""
    return findings.sort("lost_gpu_seconds", descending=True, nulls_last=True, maintain_order=True)


def troubled_nodes(findings: pl.DataFrame) -> pl.DataFrame:
    """Each node that the findings name, with their `kinds`."""
    nodes = pl.when(pl.col("nodes").list.len() > 0).then("nodes").otherwise(pl.concat_list("node"))
    named = findings.select("cluster", "kind", node=nodes).explode("node").drop_nulls("node")
    return named.group_by(NODE).agg(kinds=pl.col("kind").unique().sort().str.join(", "))


def is_peak(metric: str) -> bool:
    """Whether a window has its highest value, of which a mean would say little."""
    return SCHEMAS["features"][metric].is_integer() or FEATURE_DOCS[metric].startswith("Highest")


def readings(store: Store, metric: str, span: tuple[datetime, datetime], *wanted: pl.Expr) -> pl.DataFrame:
    """The `value` of each GPU that was heard in that time. A node with no GPU has one row, with no `gpu`."""
    labels = (*NODE, "gpu", "gpu_uuid", "parent_uuid")
    with reading(store):
        files = files_between(stored_since(store, "features", span[0]), *span)
        pieces = scan_columns(files, "features", ("ts", *labels, "user", metric))
        rows = pl.concat(each.filter(pl.col("ts").is_between(*span), *wanted).collect() for each in pieces)
    value, is_slice = pl.col(metric).cast(pl.Float64).fill_nan(None), pl.col("parent_uuid").is_not_null()
    summary = pl.Expr.max if is_peak(metric) else pl.Expr.mean
    # A log may give no index. A card under MIG leaves some readings to its slices.
    rank = pl.coalesce("parent_uuid", "gpu_uuid").rank("dense").over(NODE) - 1
    gpus = (
        rows.with_columns(gpu=pl.coalesce("gpu", rank))
        .group_by(*NODE, "gpu")
        .agg(value=pl.coalesce(summary(value.filter(~is_slice)), summary(value)))
    )
    return gpus.filter(pl.col("gpu").is_not_null() | (pl.len().over(NODE) == 1))


def accounts(store: Store, period: Period, findings: pl.DataFrame, *wanted: pl.Expr) -> Accounts:
    """Without all the waits: a job that is still queued may have been written long ago."""
    reach = accounts_reach(store, period.since, findings)
    jobs = runs_since(store, reach, (pl.col("end") >= reach).fill_null(True), *wanted)
    return read_accounts(store, period, gpu_runs(jobs), findings)
