"""Which files a period's measurements are read from: `gpu_hourly` where it is as good, else `features`."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import date, timedelta

import polars as pl

from gpulens_core.hourly import HOURLY
from gpulens_core.store.damage import whole
from gpulens_core.store.footers import parts_of
from gpulens_core.store.frames import scan_columns
from gpulens_core.store.names import TableFile
from gpulens_core.store.read import scan_files
from gpulens_planner.report import sampled
from gpulens_planner.report.period import DAY, Period, whole_day

Days = dict[date, list[TableFile]]

_TS = pl.col("ts")
_HOUR = timedelta(hours=1)


def by_day(files: list[TableFile]) -> Days:
    days = defaultdict(list)
    for file in files:
        days[file.day].append(file)
    return {date.fromisoformat(folder.removeprefix("date=")): own for folder, own in days.items()}


def samples(features: Days, hours: Days, runs: pl.DataFrame, period: Period) -> Iterator[pl.LazyFrame]:
    """A day at a time, with every window of those runs, of `ledger.to_sample`, counted once."""
    newest_rolled_up = max(hours, default=date.min)
    for day in sorted({*features, *hours}):
        since, until = whole_day(day)
        alive = (pl.col("start") < until) & (pl.col("end") > since).fill_null(True)
        if since >= period.until or until <= period.since or runs.filter(alive).is_empty():
            continue
        settled = day + DAY < newest_rolled_up and period.since <= since and until <= period.until
        if day in hours and (settled or day not in features):
            yield sampled.from_hours(_scan(hours[day], HOURLY), period)
        else:
            yield from _spliced(_whole(features[day]), _whole(hours.get(day, [])), runs, period)


def _spliced(
    features: list[TableFile], hours: list[TableFile], runs: pl.DataFrame, period: Period
) -> Iterator[pl.LazyFrame]:
    """Whole hours from the rollup; the period's edges, and commits that it has yet to count, from windows."""
    lanes = {file.lane for file in features}
    hours = [file for file in hours if file.lane in lanes]
    rolled_up = _scan(hours, HOURLY).filter(period.since <= _TS, period.until >= _TS + _HOUR)
    # The newest hour does not tell how far into it a run has got.
    newest = _TS.filter(_of(runs.filter(pl.col("end").is_null()))).max().fill_null(_TS.max())
    rows = rolled_up.select(sampled.HOUR_COLUMNS).collect().filter(newest > _TS)
    if rows.is_empty():
        yield from (sampled.from_features(windows, period) for windows, _ in _windows(features, {}))
        return
    first, last = rows.select(first=_TS.min(), last=_TS.max() + _HOUR).row(0)
    # Under MIG, windows have a reading of activity that the rollup lacks. Only totals need it.
    partial = pl.col("utilization_sampled_s").ne_missing(pl.col("sampled_s"))
    inexact = rows.filter(_of(runs.filter("crosses")), partial)
    of_inexact = _of(inexact) if inexact.height else pl.lit(False)
    yield sampled.from_hours(rows.lazy().filter(~of_inexact), period)
    not_in_rows = (first > _TS) | (last <= _TS) | of_inexact
    for windows, counted in _windows(features, {file.lane: file.number for file in hours}):
        yield sampled.from_features(windows.filter(not_in_rows) if counted else windows, period)


def _of(runs: pl.DataFrame) -> pl.Expr:
    return pl.col("run_id").is_in(runs["run_id"].unique().implode())


def _windows(files: list[TableFile], last_counted: dict[str, int]) -> Iterator[tuple[pl.LazyFrame, bool]]:
    """With whether the rollup has counted them. It may have stopped within a merged file."""
    paths = defaultdict(list)
    for file in files:
        number = last_counted.get(file.lane)
        if number and file.swap and file.number > number:
            count = sum(part.rows for part in parts_of(file.path) if part.commit <= number)
            if count:
                rows = scan_files([file.path], "features")
                yield from ((rows.head(count), True), (rows.slice(count), False))
                continue
        paths[file.number <= (number or 0)].append(file.path)
    for counted, own in paths.items():
        yield from ((windows, counted) for windows in scan_columns(own, "features", sampled.COLUMNS))


def _whole(files: list[TableFile]) -> list[TableFile]:
    kept = set(whole(file.path for file in files))
    return [file for file in files if file.path in kept]


def _scan(files: list[TableFile], table: str) -> pl.LazyFrame:
    return scan_files(whole(file.path for file in files), table)
