"""Where a node's clock was set back, so that the store holds the same times twice.

No column says so. But commits are in order of arrival, and a sample that is far older than those of the
commit before would have been late, had its node not started afresh.
"""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from itertools import groupby

import polars as pl

from gpulens_core.settings.pipeline import PipelineSettings
from gpulens_core.store.names import is_merged
from gpulens_core.store.read import scan_files
from gpulens_core.tables import TIME
from gpulens_pipeline.batch import NODE
from gpulens_pipeline.replay.recordings import Piece, in_handfuls

# In that commit, the node's rows before `cut` came after the jump.
JUMPS_SCHEMA = pl.Schema({"cluster": pl.String(), "node": pl.String(), "commit": pl.Int64(), "cut": TIME})


def rows_on_time(pieces: Sequence[Piece]) -> pl.LazyFrame:
    """The rows of one table's files that were not late, with their `commit` and `is_event`."""
    table = pieces[0].table
    commits, counts = zip(*(each for piece in pieces for each in piece.commits), strict=True)
    part = pl.lit(pl.Series(counts, dtype=pl.UInt32).cum_sum()).search_sorted(pl.col("index"), side="right")
    rows = (
        pl.concat(_scans(pieces))
        .with_row_index()
        .with_columns(commit=pl.lit(pl.Series(commits)).gather(part))
        .drop("index")
    )
    rows = rows.with_columns(is_event=pl.lit(table == "events"))
    return rows if table == "events" else rows.filter(~pl.col("late").fill_null(False))


def _scans(pieces: Sequence[Piece]) -> Iterator[pl.LazyFrame]:
    for merged, run in groupby(pieces, key=lambda piece: is_merged(piece.path)):
        if merged:
            yield from (scan_files([each.path], each.table).slice(each.offset, each.rows) for each in run)
        else:
            yield scan_files([piece.path for piece in run], pieces[0].table)


def clock_jumps(pieces: Sequence[Piece], timing: PipelineSettings) -> pl.DataFrame:
    """`pieces` come by lane and commit. A node keeps to one lane."""
    slack = timedelta(seconds=max(timing.window_s + timing.lateness_s, timing.clock_jump_s / 2))
    first, cut = pl.col("first"), pl.col("cut")
    back = (first < cut).fill_null(False)
    # The commit with the jump in it ends on the old clock, which makes the next one look like another.
    echo = (back.shift() & (first >= first.shift())).over(NODE).fill_null(False)
    found = [JUMPS_SCHEMA.to_frame()]
    for _, lane in groupby((p for p in pieces if p.table != "events"), key=lambda piece: piece.lane):
        spans = _spans(list(lane)).with_columns(cut=pl.col("last").shift().over(NODE) - slack)
        found.append(spans.filter(back & ~echo).select(JUMPS_SCHEMA.names()))
    return pl.concat(found)


def _spans(pieces: list[Piece]) -> pl.DataFrame:
    """The first and last time of each node in each commit."""
    key = [*NODE, "commit"]
    spans = (
        rows_on_time(files).group_by(key).agg(first=pl.min("ts"), last=pl.max("ts")).collect()
        for _, files in in_handfuls(pieces)
    )
    return pl.concat(spans).group_by(key).agg(pl.min("first"), pl.max("last")).sort("commit")


def after_jumps(count: int, jumps: pl.DataFrame) -> pl.Expr:
    """Whether a row arrived after exactly `count` of its node's jumps."""
    passed = (
        (pl.col("cluster") == cluster)
        & (pl.col("node") == node)
        & ((pl.col("commit") > commit) | ((pl.col("commit") == commit) & (pl.col("ts") < cut)))
        for cluster, node, commit, cut in jumps.iter_rows()
    )
    return pl.sum_horizontal(pl.lit(0), *passed) == count
