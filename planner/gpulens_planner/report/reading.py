"""Feeds the report from a store. Only `jobs` and `findings` are held whole; the rest goes a day at a time."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta
from pathlib import PurePath
from typing import NamedTuple

import polars as pl

from gpulens_core.hourly import HOURLY
from gpulens_core.store.damage import whole
from gpulens_core.store.layout import Store
from gpulens_core.store.read import day_of, files_between, read, reading, scan_files
from gpulens_planner.report import ledger, sampled, stranded
from gpulens_planner.report.period import Period
from gpulens_planner.report.totals import Accounts

_DAY = timedelta(days=1)


class Report(NamedTuple):
    period: Period  # as asked for, cut to where there is data
    accounts: Accounts
    fragmentation: pl.DataFrame


def read_report(store: Store, period: Period, jobs: pl.DataFrame) -> Report:
    """For those rows of `jobs`, and their clusters."""
    runs, findings = ledger.gpu_runs(jobs), read(store, "findings")
    with reading(store):
        features, hours = _by_day(store.files("features")), _by_day(store.files(HOURLY))
        crossing = ledger.crossing(runs, period)
        measured = sampled.add_up(_samples(features, hours, crossing, period), crossing)
        kept_since = min((_whole(day).since for day in (*features, *hours) if day), default=period.until)
        entries = ledger.ledger(runs, measured, kept_since, period)
        nodes = whole(files_between(store.files("nodes"), period.since - stranded.HOLDS_FOR, period.until))
        covered = _covered(period, runs, entries, nodes)
        fragmentation = _fragmentation(nodes, runs, covered)
    lost = ledger.losses(runs, entries, findings, period)
    # Jobs that still wait have done so for as long as there is news of their cluster.
    news = pl.concat([runs.select("cluster", "stop"), entries.select("cluster", "stop")])
    return Report(
        covered,
        Accounts(ledger.balanced(entries, lost), lost, ledger.waits(runs, news, period)),
        fragmentation,
    )


def _by_day(files: list[PurePath]) -> dict[date | None, list[PurePath]]:
    days = defaultdict(list)
    for file in files:
        days[day_of(file)].append(file)
    return dict(days)


def _whole(day: date) -> Period:
    midnight = datetime.combine(day, time(), UTC)
    return Period(midnight, midnight + _DAY)


def _samples(
    features: dict[date | None, list[PurePath]],
    hours: dict[date | None, list[PurePath]],
    runs: pl.DataFrame,
    period: Period,
) -> Iterator[pl.LazyFrame]:
    """Each day from one table: the hourly one where it is as good, or all that is left."""
    newest_rolled_up = max(filter(None, hours), default=date.min)
    for day in sorted(filter(None, {*features, *hours})):
        since, until = _whole(day)
        alive = (pl.col("start") < until) & (pl.col("end") > since).fill_null(True)
        if since >= period.until or until <= period.since or runs.filter(alive).is_empty():
            continue
        settled = day + _DAY < newest_rolled_up and period.since <= since and until <= period.until
        if day in hours and (settled or day not in features):
            yield sampled.from_hours(scan_files(whole(hours[day]), HOURLY), period)
        else:
            yield sampled.from_features(scan_files(whole(features[day]), "features"), period)
    yield sampled.from_features(scan_files(whole(features.get(None, [])), "features"), period)


def _covered(period: Period, runs: pl.DataFrame, entries: pl.DataFrame, nodes: list[PurePath]) -> Period:
    surveys = scan_files(nodes, "nodes").select("ts", "cluster").filter(_of_clusters(runs))
    span = surveys.select(first=pl.col("ts").min(), last=pl.col("ts").max()).collect(engine="streaming")
    times = (
        pl.concat([runs["submitted"], runs["start"], runs["stop"], entries["stop"], *span])
        .drop_nulls()
        .sort()
    )
    if times.is_empty():
        return period
    # The period leaves out its end, and the last survey must be within it.
    until = min(period.until, times[-1] + timedelta(microseconds=1))
    since = max(period.since, times[0])
    return Period(since.astimezone(UTC), until.astimezone(UTC)) if since < until else period


def _of_clusters(runs: pl.DataFrame) -> pl.Expr:
    return pl.col("cluster").is_in(runs["cluster"].unique().implode())


def _fragmentation(files: list[PurePath], runs: pl.DataFrame, period: Period) -> pl.DataFrame:
    def nodes(since: datetime, until: datetime) -> pl.LazyFrame:
        since -= stranded.HOLDS_FOR
        rows = scan_files(files_between(files, since, until), "nodes")
        return rows.filter(Period(since, until).holds(pl.col("ts")), _of_clusters(runs))

    # A row late in a day holds into the next, which may have none of its own.
    days = {day + later for day in filter(None, _by_day(files)) for later in (timedelta(), _DAY)}
    spans = (Period(max(since, period.since), min(until, period.until)) for since, until in map(_whole, days))
    states = [stranded.node_states(nodes(*span), span).collect() for span in spans if span.since < span.until]
    if not states:
        return stranded.FRAGMENTATION.to_frame()
    last = stranded.last_states(nodes(period.until, period.until), period).collect()
    return stranded.fragmentation(stranded.merged(pl.concat(states).lazy()).collect(), last, runs, period)
