"""Which files a period's measurements are read from: `gpu_hourly` where it is as good, else `features`."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import date, timedelta

import polars as pl

from gpulens_core.hourly import HOURLY
from gpulens_core.store.damage import whole
from gpulens_core.store.footers import rows_up_to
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
            yield sampled.from_hours(_scan(hours[day], HOURLY), runs, period)
        else:
            own_hours = _whole(hours.get(day, []))
            yield from _spliced(features[day], own_hours, runs, period, is_last=day >= newest_rolled_up)


def _spliced(
    features: list[TableFile], hours: list[TableFile], runs: pl.DataFrame, period: Period, *, is_last: bool
) -> Iterator[pl.LazyFrame]:
    """Whole hours from the rollup; the period's edges, and commits that it has yet to count, from windows."""
    lanes = {file.lane for file in features}
    hours = [file for file in hours if file.lane in lanes]
    last_counted = {file.lane: file.number for file in hours}
    rolled_up = _scan(hours, HOURLY).select(sampled.HOUR_COLUMNS)
    touched = rolled_up.filter(period.since - _HOUR < _TS, period.until > _TS).collect()
    rows = touched.filter(period.since <= _TS, period.until >= _TS + _HOUR)
    if is_last and all(file.number <= last_counted.get(file.lane, 0) for file in features):
        # An hour does not tell how far into it a run has got, and there is no later window that does.
        rows = rows.filter(
            _TS.filter(_of(runs.filter(pl.col("end").is_null()))).max().fill_null(_TS.max()) > _TS
        )
    if rows.is_empty():
        yield from (sampled.from_features(windows, period) for windows, _ in _windows(features, {}))
        return
    first, last = rows.select(first=_TS.min(), last=_TS.max() + _HOUR).row(0)
    # Under MIG, windows have a reading of activity that the rollup lacks. Only totals need it.
    partial = pl.col("utilization_sampled_s").ne_missing(pl.col("sampled_s"))
    inexact = rows.filter(_of(runs.filter("crosses")), partial)
    of_inexact = _of(inexact) if inexact.height else pl.lit(False)
    yield sampled.from_hours(rows.lazy().filter(~of_inexact), runs, period)
    not_in_rows = (first > _TS) | (last <= _TS) | of_inexact
    if touched.filter(not_in_rows).is_empty():
        features = [file for file in features if file.number > last_counted.get(file.lane, 0)]
    for windows, counted in _windows(features, last_counted):
        yield sampled.from_features(windows.filter(not_in_rows) if counted else windows, period)


def _of(runs: pl.DataFrame) -> pl.Expr:
    return pl.col("run_id").is_in(runs["run_id"].unique().implode())


def _windows(files: list[TableFile], last_counted: dict[str, int]) -> Iterator[tuple[pl.LazyFrame, bool]]:
    """With whether the rollup has counted them. It may have stopped within a merged file."""
    paths = defaultdict(list)
    for file in _whole(files):
        number = last_counted.get(file.lane, 0)
        if file.swap and 0 < number < file.number and (count := rows_up_to(file.path, number)):
            rows = scan_files([file.path], "features")
            yield from ((rows.head(count), True), (rows.slice(count), False))
        else:
            paths[file.number <= number].append(file.path)
    for counted, own in paths.items():
        yield from ((windows, counted) for windows in scan_columns(own, "features", sampled.COLUMNS))


def _whole(files: list[TableFile]) -> list[TableFile]:
    kept = set(whole(file.path for file in files))
    return [file for file in files if file.path in kept]


def _scan(files: list[TableFile], table: str) -> pl.LazyFrame:
    return scan_files(whole(file.path for file in files), table)
