"""The engine's input, and the range checks that every sample passes first."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cache

import polars as pl

from gpulens_core.metrics import METRICS
from gpulens_core.wire import Learned
from gpulens_pipeline.stage import Frames

NODE = ["cluster", "node"]
_CACHED_VALUES = 2**20

# A GPU is its UUID; a log without one falls back on its index or its PCI address.
GPU_KEY = pl.coalesce("gpu_uuid", pl.col("gpu").cast(pl.String), "pci_bus_id")


def changes(columns: Iterable[str]) -> pl.Expr:
    """Where any of the columns differs from the row above: in sorted rows, where a group begins."""
    return pl.any_horizontal(pl.col(name).ne_missing(pl.col(name).shift()) for name in columns)


def empty_columns(frame: pl.DataFrame) -> list[str]:
    nulls = frame.null_count().row(0) if frame.width else ()
    return [name for name, count in zip(frame.columns, nulls, strict=True) if count == frame.height]


def rows_at(frame: pl.DataFrame, places: pl.Series) -> pl.DataFrame:
    """The rows at those places. Most sources leave most columns empty, and those need no copying."""
    empty = empty_columns(frame)
    filled = [name for name in frame.columns if name not in empty]
    # Gathering from several chunks is slower than joining them first. A few at a time stay in the cache.
    step = max(1, _CACHED_VALUES // max(frame.height, 1))
    parts = [frame[filled[first : first + step]].rechunk()[places] for first in range(0, len(filled), step)]
    parts += [frame[empty].clear(len(places))] if empty else []
    return pl.concat(parts, how="horizontal")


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
    checks = _checks(table)
    samples = samples.drop(name for name in empty_columns(samples) if name in checks)
    present = [name for name in checks if name in samples]
    samples = samples.with_columns(pl.col(present).cast(pl.Float64).fill_nan(None))
    found = samples.select(checks[name].any() for name in present)
    outside = {column.name: checks[column.name] for column in found if column.item()}
    if not outside:
        return samples
    names = pl.concat_str(
        (pl.when(test).then(pl.lit(name)) for name, test in outside.items()), separator=",", ignore_nulls=True
    )
    return samples.with_columns(
        *(pl.when(~test).then(pl.col(name)).alias(name) for name, test in outside.items()),
        invalid=names.replace("", None),
    )


@cache
def _checks(table: str) -> dict[str, pl.Expr]:
    return {metric.name: ~pl.col(metric.name).is_between(*metric.range) for metric in METRICS[table]}
