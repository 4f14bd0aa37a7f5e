"""All that is known of runs, a row each, and what follows from it."""

import polars as pl

from gpulens_core.job_rows import job_id
from gpulens_pipeline.usage import HOST_TOTALS, TOTALS

SOURCES = ("listed", "local")  # the pollers' last word, and the agents'
WORD = pl.Schema(
    dict.fromkeys(("said", "scheduler"), pl.String())
    | dict.fromkeys(("ts", "standing"), pl.Int64())
    | dict.fromkeys(("finished", "queued", "simulated"), pl.Boolean())
)
HOST = pl.Schema({"node": pl.String(), **HOST_TOTALS})
CHARGE = pl.Schema({"finding": pl.String(), "kind": pl.String(), "lost_s": pl.Float64()})
NAMES = pl.Schema(dict.fromkeys(("id", "cluster", "run_id"), pl.String()))
RUNS = pl.Schema(
    {
        **NAMES,
        **{f"{source}_{name}": dtype for source in SOURCES for name, dtype in WORD.items()},
        "gone_us": pl.Int64(),  # when a scheduler that lists it no more last did
        **TOTALS,  # null until it is seen on a GPU
        "nodes": pl.List(pl.String),  # those on whose GPUs it was sampled
        "hosts": pl.List(pl.Struct(HOST)),
        "host_first_us": pl.Int64(),
        "host_last_us": pl.Int64(),
        "charges": pl.List(pl.Struct(CHARGE)),  # by finding
        "heard_us": pl.Int64(),  # the watermark of the last summary with a sign of its life
        "quiet": pl.Boolean(),  # there has been none for so long that it must have ended
        "unwritten": pl.Boolean(),
        "written_s": pl.Float64(),  # `gpu_time_s` in its last revision
        "written_us": pl.Int64(),
    }
)
AT_FIRST = {"gone_us": 0, "quiet": False, "unwritten": False, "written_s": 0, "written_us": 0}

# Polars' `set_union` and `concat_list` panic on some of these lists, so sets are joined by `group_by`.

_REWRITE_AFTER_US = 600_000_000

ID = pl.format(job_id("{}", "{}"), "cluster", "run_id")
ON_GPUS = pl.col("gpu_time_s").is_not_null()
IS_LISTED = pl.col("listed_ts").is_not_null()
HAS_WORD = IS_LISTED | pl.col("local_ts").is_not_null()
HAS_ROW = HAS_WORD | ON_GPUS  # a finding or a cgroup alone makes no job
# When it was first and last sampled. With no scheduler, a job is its time on GPUs.
FIRST_US = pl.min_horizontal("start_us", pl.when(HAS_WORD).then("host_first_us"))
LAST_US = pl.max_horizontal("until_us", pl.when(HAS_WORD).then("host_last_us"))
# An agent may learn of a start before the poller does, but sees less of the job.
LOCAL_LEADS = ~IS_LISTED | (
    pl.col("listed_queued") & (pl.col("local_standing") > pl.col("listed_ts"))
).fill_null(False)
_UNFINISHED = pl.col("listed_finished").eq_missing(False)
VANISHED = _UNFINISHED & (pl.col("gone_us") >= pl.col("listed_ts"))
HELD_OPEN = _UNFINISHED & ~VANISHED  # a poller is yet to tell of its end
# A running job is written again when it has grown by a tenth, or after ten minutes.
STALE = (pl.col("gpu_time_s").fill_null(0) > 1.1 * pl.col("written_s")) | (
    pl.col("heard_us") - pl.col("written_us") >= _REWRITE_AFTER_US
)


HOST_NODES = pl.col("hosts").list.eval(pl.element().struct.field("node"))


def word(field: str) -> pl.Expr:
    """Of the word that leads."""
    return pl.when(LOCAL_LEADS).then(f"local_{field}").otherwise(f"listed_{field}")


WAITING = (HELD_OPEN & word("queued") & LAST_US.is_null()).fill_null(False)


def has_ended(job_end_us: float) -> pl.Expr:
    # Samples that go on long after the last listing show a poller that was away, or that cannot see it.
    stopped = LAST_US.fill_null(0) <= pl.col("gone_us") + round(job_end_us)
    return pl.col("quiet") | word("finished").fill_null(False) | (VANISHED & stopped)


def lives(when: pl.Expr, heard_us: pl.Expr) -> dict[str, pl.Expr]:
    """A sign of life. While runs are updated, they say if they `changed`, and must be written `at_once`."""
    return {
        "changed": pl.col("changed") | when,
        "at_once": pl.col("at_once") | (when & (pl.col("quiet") | VANISHED)),
        "heard_us": pl.max_horizontal("heard_us", pl.when(when).then(heard_us)),
        "quiet": pl.col("quiet") & ~when,
    }
