"""Simulated messages as tables, read straight from the wire format."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from gpulens_core.metrics import METRICS
from gpulens_core.wire import Message

_LABELS = {"node": pl.String, "gpu": pl.Int32, "job": pl.String, "run_id": pl.String, "other_jobs": pl.String}


def table_of(messages: Iterable[Message], table: str) -> pl.DataFrame:
    """The table's rows, with `t` in seconds since the first of them."""
    names = {metric.id: metric.name for metric in METRICS[table]}
    blocks = [(m.node, block) for m in messages for block in m.blocks if block.table == table]
    labels = [
        (node, subject.gpu, subject.job, subject.run_id, subject.other_jobs)
        for node, block in blocks
        for subject in map(block.subjects.__getitem__, np.frombuffer(block.subject_index, "<u2"))
    ]
    values = np.hstack([np.frombuffer(block.values).reshape(-1, block.rows) for _, block in blocks])
    ts = np.concatenate([np.frombuffer(block.ts, "<i8") for _, block in blocks])
    columns = {names[field]: column for field, column in zip(blocks[0][1].fields, values, strict=True)}
    frame = pl.DataFrame(labels, schema=_LABELS, orient="row")
    return frame.with_columns(t=(ts - ts.min()) / 1e6).hstack(pl.DataFrame(columns).fill_nan(None))
