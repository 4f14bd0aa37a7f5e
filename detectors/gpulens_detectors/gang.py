"""What the detectors that compare the GPUs of a job share.

A gang is the GPUs of one run, on however many nodes. GPUs with no known job are taken node by node.
"""

import polars as pl

from gpulens_detectors.rule import Evidence

GANG = pl.coalesce("run_id", pl.lit("node/") + pl.col("node"))
MOMENT = ("cluster", "gang", "known")
IDLE_PCT = 5
NAMED = pl.col("run_id").is_not_null()


def count(condition: pl.Expr) -> pl.Expr:
    """How many of the gang's GPUs meet the condition at this moment."""
    return condition.sum().over(MOMENT).cast(pl.Int64)


def nodes_with(condition: pl.Expr) -> pl.Expr:
    return pl.col("node").filter(condition).n_unique().over(MOMENT).cast(pl.Int64)


def typical(value: pl.Expr, *alike: str) -> pl.Expr:
    """The median. In a gang that is split in half, it is the upper half's."""
    return value.quantile(0.5, "higher").over(*MOMENT, *alike)


def assumption(evidence: Evidence) -> str:
    return "" if evidence["job_known"] else ", if they are all one job"
