"""Free GPUs that jobs cannot use: the measure of Weng et al., "Beware of Fragmentation" (USENIX ATC 2023)."""

import re
from collections.abc import Sequence

import polars as pl

_NAMES = pl.List(pl.String)
# A null amount or list is unknown, and stops no job.
NODE = pl.Schema(
    {
        "weight": pl.Float64(),  # how many such nodes there are, or for how long
        "schedulable": pl.Boolean(),
        "partitions": _NAMES,
        "gpu_model": pl.String(),
        "gpus_free": pl.List(pl.Float64),  # of each GPU, from 0 to 1
        "cpus_free": pl.Float64(),
        "memory_free_bytes": pl.Float64(),
    }
)
# What a job needs of one node.
NEED = pl.Schema(
    {
        "gpus": pl.Int64(),
        "gpu_share": pl.Float64(),  # of each of them
        "cpus": pl.Float64(),
        "memory_bytes": pl.Float64(),
        "gpu_models": _NAMES,  # any of these
        "partitions": _NAMES,  # likewise
    }
)
# The first that applies is given.
REASONS = ("drained", "partition", "model", "no_gpu_wanted", "too_few_gpus", "cpus", "memory", "partly_taken")
_ROUNDING = 1e-9


def commonest(needs: pl.DataFrame, cover: float = 0.95) -> pl.DataFrame:
    """The commonest needs that make up `cover` of all, each with its `share` of those."""
    count = pl.col("len")
    return (
        needs.group_by(NEED.names(), maintain_order=True)
        .len()
        .sort("len", descending=True, maintain_order=True)
        .filter(count.cum_sum() - count < cover * count.sum())
        .select(*NEED, share=count / count.sum())
    )


def unusable(nodes: pl.DataFrame, needs: pl.DataFrame) -> dict[str, float]:
    """By reason, the free GPUs that a job drawn from `needs` by its `share` could not use.

    That is all that is free on a node where it does not fit or wants no GPU, and elsewhere the free parts of
    GPUs with too little room for it.
    """
    nodes = (
        nodes.with_columns(free=pl.col("gpus_free").list.sum())
        .filter(pl.col("free") > 0)
        .with_row_index("node")
    )
    fits = pl.col("gpus_free") + _ROUNDING >= pl.col("gpu_share")
    room = (
        nodes.lazy()
        .select("node", "gpus_free")
        .explode("gpus_free")
        .join(needs.lazy().select("gpu_share").unique(), how="cross")
        .group_by("node", "gpu_share")
        .agg(fitting=fits.sum(), scraps=(pl.col("gpus_free") * ~fits).sum())
    )
    places = nodes.select("gpu_model", "partitions").unique().with_row_index("place")
    needs = needs.with_row_index("need")
    obstacles = {
        "drained": ~pl.col("schedulable"),
        "partition": ~pl.col("in_partition"),
        "model": ~pl.col("of_model"),
        "no_gpu_wanted": pl.col("gpus") == 0,
        "too_few_gpus": pl.col("fitting") < pl.col("gpus"),
        "cpus": pl.col("cpus_free") + _ROUNDING < pl.col("cpus"),
        "memory": pl.col("memory_free_bytes") < pl.col("memory_bytes"),
    }
    reason = pl.coalesce(pl.when(holds).then(pl.lit(name)) for name, holds in obstacles.items())
    lost = pl.when(pl.col("reason").is_null()).then("scraps").otherwise("free")
    totals = (
        nodes.lazy()
        .join(places.lazy(), on=["gpu_model", "partitions"], nulls_equal=True)
        .drop("gpu_model", "partitions", "gpus_free")
        .join(room, on="node")
        .join(needs.lazy().drop("gpu_models", "partitions"), on="gpu_share")
        .join(_matches(places, needs), on=["place", "need"])
        .with_columns(reason=reason)
        .group_by(pl.col("reason").fill_null("partly_taken").alias("why"))
        .agg((lost * pl.col("weight") * pl.col("share")).sum())
        .collect(engine="streaming")
    )
    return dict.fromkeys(REASONS, 0.0) | dict(totals.iter_rows())


def _matches(places: pl.DataFrame, needs: pl.DataFrame) -> pl.LazyFrame:
    """A cluster has few kinds of node, so names are compared once for each kind."""
    rows = [
        (
            place,
            need,
            not (partitions and wanted) or not set(wanted).isdisjoint(partitions),
            is_wanted(model, models),
        )
        for place, model, partitions in places.iter_rows()
        for need, models, wanted in needs.select("need", "gpu_models", "partitions").iter_rows()
    ]
    schema = {"place": pl.UInt32, "need": pl.UInt32, "in_partition": pl.Boolean, "of_model": pl.Boolean}
    return pl.LazyFrame(rows, schema=schema, orient="row")


def is_wanted(model: str | None, models: Sequence[str] | None) -> bool:
    """Whether a job that asks for any of `models` takes this one."""
    return not (model and models) or any(_words(each) <= _words(model) for each in models)


def _words(model: str) -> set[str]:
    """So that "a100" is "NVIDIA-A100-SXM4-80GB", and "a10" is not."""
    return set(re.findall(r"[a-z0-9]+", model.lower()))
