"""The engine's input, and the range checks that every sample passes first."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum

import polars as pl

from gpulens_core.metrics import METRICS
from gpulens_core.wire import Learned
from gpulens_pipeline.stage import Frames

NODE = ["cluster", "node"]

# A GPU is its UUID; a log without one falls back on its index or its PCI address.
GPU_KEY = pl.coalesce("gpu_uuid", pl.col("gpu").cast(pl.String), "pci_bus_id")


def changes(columns: Iterable[str]) -> pl.Expr:
    """Where any of the columns differs from the row above: in sorted rows, where a group begins."""
    return pl.any_horizontal(pl.col(name).ne_missing(pl.col(name).shift()) for name in columns)


class Mark(IntEnum):
    NONE = 0
    FLUSH = 1  # the node has stopped or is silent: close its open windows
    FORGET = 2  # it is not expected back: end what is open and drop its state


CLOCK_SCHEMA = pl.Schema(
    {"cluster": pl.String, "node": pl.String, "seq": pl.Int64, "clock_ms": pl.Int64, "mark": pl.Int8}
)


@dataclass(frozen=True)
class Batch:
    """Samples and events, each with the `seq` of the row of `clock` that it arrived with.

    `clock` has a row per arrival, in order, with the time that the node had reached by then.
    A table may lack any metric, and a table without rows may be left out.
    Each of `models` applies to the windows that arrivals from its `seq` on close.
    """

    clock: pl.DataFrame
    tables: Frames
    models: Sequence[tuple[int, Learned]] = ()


def check_ranges(samples: pl.DataFrame, table: str) -> pl.DataFrame:
    """Null what is physically impossible, such as a "blank" marker, and name it in `invalid`.

    Clamping would invent a reading. Metrics with no values at all are dropped, to save work later.
    """
    metrics = [metric for metric in METRICS[table] if metric.name in samples]
    empty = {metric.name for metric in metrics if samples[metric.name].null_count() == samples.height}
    metrics = [metric for metric in metrics if metric.name not in empty]
    samples = samples.drop(empty).with_columns(
        pl.col(m.name).cast(pl.Float64).fill_nan(None) for m in metrics
    )
    outside = {metric.name: ~pl.col(metric.name).is_between(*metric.range) for metric in metrics}
    found = samples.select(test.any() for test in outside.values())
    outside = {name: test for name, test in outside.items() if found[name].item()}
    if not outside:
        return samples
    names = pl.concat_str(
        (pl.when(test).then(pl.lit(name)) for name, test in outside.items()), separator=",", ignore_nulls=True
    )
    return samples.with_columns(
        *(pl.when(~test).then(pl.col(name)).alias(name) for name, test in outside.items()),
        invalid=names.replace("", None),
    )
