"""`gpu_hourly`: a file for each day and lane of `features`, named for the last commit that it counts.

A lane's commits only ever grow in number, so late rows are simply later commits. They are added to the hours
that they belong to, even once the rest of that day's features are gone.
"""

import io
from collections.abc import Callable, Iterable, Iterator
from pathlib import PurePath
from typing import NamedTuple

import polars as pl
import pyarrow as pa

from gpulens_core.hourly import HOURLY_COLUMNS, KEY, PEAKS, SUMS, WEIGHT_OF_MEAN
from gpulens_core.store import disk
from gpulens_core.store.commit_rows import COMMIT, batches
from gpulens_core.store.footers import Damaged
from gpulens_core.store.names import TableFile
from gpulens_core.tables import conform
from gpulens_pipeline.housekeeping.compaction import by_day_and_lane
from gpulens_pipeline.housekeeping.merging import gathered

_SCHEMA = pl.Schema(HOURLY_COLUMNS)
_SOURCE = [*KEY, *SUMS, *WEIGHT_OF_MEAN, *PEAKS]
_FOLD_BYTES = 32 * 2**20
_IS_GPU = pl.col("gpu").is_not_null() | pl.col("gpu_uuid").is_not_null()


class Update(NamedTuple):
    old: TableFile | None
    features: list[TableFile]  # those with commits that the old file does not count


def updates(features: Iterable[TableFile], hourly: Iterable[TableFile]) -> Iterator[Update]:
    olds = {(file.day, file.lane): file for file in hourly}
    for key, files in by_day_and_lane(features).items():
        old = olds.get(key)
        if new := [file for file in files if old is None or file.number > old.number]:
            yield Update(old, new)


def write_update(update: Update, target: PurePath, on_damage: Callable[[PurePath], None]) -> None:
    """It raises Damaged for the old file, without which the day's earlier hours would be lost."""
    hours = _SCHEMA.to_frame()
    for rows in gathered(_new_features(update, on_damage), _FOLD_BYTES):
        hours = _combined(pl.concat([hours, _as_hours(pl.DataFrame(rows))]))
    if update.old:
        # Diagonally, so that a later release's columns stay in the hours that are not added to.
        old = [pl.DataFrame(batch).drop(COMMIT) for batch in batches(update.old.path)]
        hours = pl.concat([hours, *old], how="diagonal")
        touched = pl.len().over(KEY) > 1
        hours = pl.concat([_combined(hours.filter(touched)), hours.filter(~touched)], how="diagonal")
    data = io.BytesIO()
    hours.sort(*KEY[1:], "ts").write_parquet(data, compression="zstd")
    disk.write(target, data.getvalue())


def _new_features(update: Update, on_damage: Callable[[PurePath], None]) -> Iterator[pa.Table]:
    for file in update.features:
        try:
            yield from batches(file.path, _SOURCE, after=update.old.number if update.old else -1)
        except Damaged:
            on_damage(file.path)


def _as_hours(features: pl.DataFrame) -> pl.DataFrame:
    """Each window as a row of the table, still to be combined with the others of its hour."""
    return (
        conform(features, _SCHEMA)
        .filter(_IS_GPU)
        .with_columns(
            pl.col("ts").dt.truncate("1h"),
            **{
                weight: pl.when(pl.col(mean).is_finite()).then("sampled_s")
                for mean, weight in WEIGHT_OF_MEAN.items()
            },
        )
    )


def _combined(hours: pl.DataFrame) -> pl.DataFrame:
    """Unknown stays null: a sum of nothing is not 0."""
    sums = (pl.when(pl.count(name) > 0).then(pl.sum(name)) for name in (*SUMS, *WEIGHT_OF_MEAN.values()))
    means = (
        pl.when(pl.sum(weight) > 0).then((pl.col(mean) * pl.col(weight)).sum() / pl.sum(weight))
        for mean, weight in WEIGHT_OF_MEAN.items()
    )
    return hours.group_by(KEY).agg(*sums, *means, pl.max(*PEAKS)).select(_SCHEMA.names())
