"""A span of time, and how much of another falls within it."""

from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple

import polars as pl

HOUR_S = 3600
DAY = timedelta(days=1)


class Period(NamedTuple):
    since: datetime
    until: datetime  # not included

    def seconds_of(self, start: pl.Expr, end: pl.Expr) -> pl.Expr:
        return seconds_between(start.clip(lower_bound=self.since), end.clip(upper_bound=self.until))

    def holds(self, moment: pl.Expr) -> pl.Expr:
        return moment.is_between(self.since, self.until, closed="left")


ALWAYS = Period(datetime(1970, 1, 1, tzinfo=UTC), datetime(2200, 1, 1, tzinfo=UTC))


def whole_day(day: date) -> Period:
    midnight = datetime.combine(day, time(), UTC)
    return Period(midnight, midnight + DAY)


def seconds_between(start: pl.Expr, end: pl.Expr) -> pl.Expr:
    return ((end - start).dt.total_microseconds() / 1e6).clip(lower_bound=0)


def after(start: pl.Expr, seconds: pl.Expr) -> pl.Expr:
    """A damaged figure must not overflow the clock."""
    return start + pl.duration(microseconds=(seconds.fill_nan(None).clip(0, 1e10) * 1e6).cast(pl.Int64))
