"""A recording as the engine takes it: in time order, a bounded number of rows at a time."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from itertools import pairwise

import polars as pl

from gpulens_core.settings.pipeline import PipelineSettings
from gpulens_pipeline.batch import NODE
from gpulens_pipeline.replay.jumps import JUMPS_SCHEMA, after_jumps, clock_jumps, rows_on_time
from gpulens_pipeline.replay.recordings import Piece, Recording, in_handfuls
from gpulens_pipeline.stage import Frames

SLICE_ROWS = 250_000
_MARKS_PER_SLICE = 250


def slices(recording: Recording, wanted: pl.Expr, timing: PipelineSettings) -> Iterator[tuple[Frames, float]]:
    """The `wanted` samples and events, each slice with the share of them that it is.

    What a node sent after its clock went back follows all that it sent before, as it did live.
    """
    jumps = JUMPS_SCHEMA.to_frame() if recording.imported else clock_jumps(recording.pieces, timing)
    most_jumps = max(jumps.group_by(NODE).len()["len"], default=0)
    rounds = [wanted & after_jumps(count, jumps) for count in range(most_jumps + 1)]
    plan = [(rows, span) for rows in rounds for span in pairwise(_edges(recording.pieces, rows))]
    for rows, (start, end) in plan:
        near = [piece for piece in recording.pieces if piece.last >= start and piece.first < end]
        yield _read(near, rows & pl.col("ts").is_between(start, end, closed="left")), 1 / len(plan)


def _read(pieces: Sequence[Piece], wanted: pl.Expr) -> Frames:
    parts: dict[str, list[pl.DataFrame]] = {}
    for table, files in in_handfuls(pieces):
        rows = (
            rows_on_time(files)
            .filter(wanted)
            .drop("commit", "is_event", "late", "invalid", strict=False)
            .collect()
        )
        if rows.height:
            parts.setdefault(table, []).append(rows.select(column for column in rows if column.count()))
    return {
        table: pl.concat(frames, how="diagonal").sort("ts", maintain_order=True)
        for table, frames in parts.items()
    }


def _edges(pieces: Sequence[Piece], wanted: pl.Expr) -> list[datetime]:
    """Times that cut the rows into slices. A file's span would not tell: one wrong clock stretches it."""
    every = SLICE_ROWS // _MARKS_PER_SLICE + 1
    marks = pl.concat(
        rows_on_time(files).filter(wanted).select(pl.col("ts").gather_every(every)).collect()["ts"]
        for _, files in in_handfuls(pieces)
    )
    first, last = min(piece.first for piece in pieces), max(piece.last for piece in pieces)
    cuts = marks.sort().gather_every(_MARKS_PER_SLICE, offset=_MARKS_PER_SLICE)
    return sorted({first, *cuts, last + timedelta(microseconds=1)})
