"""Which nodes there are, and what concerns one."""

import polars as pl

from gpulens_core.freshness import gpu_count
from gpulens_core.store.layout import Store
from gpulens_core.store.read import reading
from gpulens_dashboard.drawing import Span
from gpulens_dashboard.history import between

NODE = ("cluster", "node")


def heard(store: Store, span: Span, wanted: pl.Expr) -> pl.DataFrame:
    with reading(store):
        return summed_up(between(store, "features", *span).filter(wanted))


def summed_up(rows: pl.LazyFrame) -> pl.DataFrame:
    """A row for each node among those of `features`."""
    return (
        rows.group_by(NODE)
        .agg(
            pl.max("ts", "simulated", "temperature_max_c", "gpu_model"),
            pl.mean("utilization_pct", "host_cpu_busy_pct"),
            gpus=gpu_count(),
        )
        .collect()
    )


def with_findings(nodes: pl.DataFrame, findings: pl.DataFrame, is_open: pl.Expr) -> pl.DataFrame:
    """Adds how many `open` and `ended` findings name each, and the worst.

    Nodes with findings come first, even if they have gone silent.
    """
    findings = findings.sort(is_open, descending=True, maintain_order=True)
    named = findings.with_row_index("rank").with_columns(node=_nodes_of()).explode("node").drop_nulls("node")
    counts = named.group_by(NODE).agg(
        pl.min("rank"),
        open=is_open.sum(),
        ended=(~is_open).sum(),
        worst=pl.first("kind"),
        finding=pl.first("id"),
    )
    return nodes.join(counts, on=NODE, how="full", coalesce=True).sort("rank", *NODE, nulls_last=True)


def naming(findings: pl.DataFrame, node: str) -> pl.DataFrame:
    return findings.filter(_nodes_of().list.contains(node))


def _nodes_of() -> pl.Expr:
    return pl.when(pl.col("nodes").list.len() > 0).then("nodes").otherwise(pl.concat_list("node"))


def scheduling(store: Store, span: Span, wanted: pl.Expr) -> str | None:
    """The scheduler's last word on the node in the span."""
    with reading(store):
        rows = between(store, "nodes", *span).filter(wanted).sort("ts").tail(1).collect().to_dicts()
    if not rows or rows[0]["schedulable"] is None:
        return None
    return (
        "takes jobs"
        if rows[0]["schedulable"]
        else f"takes no jobs ({rows[0]['reason'] or 'no reason given'})"
    )
