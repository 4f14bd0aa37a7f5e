"""Drop the state of GPUs that have gone."""

import polars as pl

from gpulens_pipeline.event_time import with_watermark
from gpulens_pipeline.features.history import MEMORY_MS


def remembered(history: pl.DataFrame, clocks: pl.DataFrame) -> pl.DataFrame:
    """The rows of a `History`'s state that a window still to come could follow on from."""
    if not history.height:
        return history
    recent = pl.col("watermark") - pl.col("window") < 2 * MEMORY_MS
    return with_watermark(history, clocks).filter(recent).drop("watermark")
