"""Runs' usage, added up over time and nodes. `now_us` is the watermark of the summary that brought a row."""

import polars as pl

from gpulens_pipeline.ledger.runs import HAS_WORD, HOST, ON_GPUS, lives
from gpulens_pipeline.usage import HOST_COUNTS, HOST_RATES, PEAKS, SETS, SUMS, TOTALS

_SEEN = pl.col("now_us").is_not_null()
_BY_RUN = (
    pl.min("start_us"),
    pl.max("now_us", *PEAKS),
    *(pl.when(pl.col(name).count() > 0).then(pl.sum(name)) for name in SUMS),
    *(
        pl.when(pl.col(name).count() > 0).then(pl.col(name).explode().drop_nulls().unique().implode())
        for name in (*SETS, "nodes")
    ),
)
_LIVES_ON_GPUS = lives(_SEEN, pl.col("now_us"))
# With no scheduler, its processes may outlast its time on GPUs.
_LIVES_ON_HOSTS = lives(_SEEN & (HAS_WORD | ~ON_GPUS), pl.col("now_us")) | {
    "changed": pl.col("changed") | _SEEN
}


def with_usage(runs: pl.DataFrame, usage: pl.DataFrame) -> pl.DataFrame:
    before = runs.lazy().select("id", *TOTALS, "nodes")
    new = usage.lazy().select("id", *TOTALS, "now_us", nodes=pl.col("node").repeat_by(1))
    return (
        runs.lazy()
        .drop(*TOTALS, "nodes")
        .join(pl.concat([before, new], how="diagonal").group_by("id").agg(_BY_RUN), on="id")
        .with_columns(**_LIVES_ON_GPUS)
        .select(runs.columns)
        .collect(engine="in-memory")
    )


def with_hosts(runs: pl.DataFrame, hosts: pl.DataFrame) -> pl.DataFrame:
    before = runs.lazy().select("id", "hosts").explode("hosts").drop_nulls("hosts").unnest("hosts")
    after = (
        pl.concat([before, hosts.lazy().drop("cluster", "run_id")], how="diagonal")
        .group_by("id", "node")
        .agg(
            pl.min("first_us"),
            pl.max("last_us", "memory_peak_bytes", "now_us"),
            pl.sum("samples", *HOST_RATES, *HOST_COUNTS),
        )
        .group_by("id")
        .agg(
            pl.max("now_us"),
            hosts=pl.struct(HOST.names()),
            host_first_us=pl.min("first_us"),
            host_last_us=pl.max("last_us"),
        )
    )
    return (
        runs.lazy()
        .drop("hosts", "host_first_us", "host_last_us")
        .join(after, on="id", how="left")
        .with_columns(**_LIVES_ON_HOSTS)
        .select(runs.columns)
        .collect(engine="in-memory")
    )
