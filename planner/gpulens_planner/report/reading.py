"""Feeds the report from a store. Only `jobs` and `findings` are held whole; the rest goes a day at a time."""

from datetime import UTC, datetime, timedelta
from pathlib import PurePath
from typing import NamedTuple

import polars as pl

from gpulens_core.hourly import HOURLY
from gpulens_core.store.damage import whole
from gpulens_core.store.layout import Store
from gpulens_core.store.read import day_of, files_between, read, reading, scan_files
from gpulens_planner.report import ledger, sampled, sources, stranded
from gpulens_planner.report.period import DAY, Period, whole_day
from gpulens_planner.report.totals import Accounts
from gpulens_planner.report.trend import grain_of


class Report(NamedTuple):
    period: Period  # as asked for, cut to where there is data
    accounts: Accounts
    fragmentation: pl.DataFrame


def read_report(
    store: Store,
    period: Period,
    jobs: pl.DataFrame,
    findings: pl.DataFrame | None = None,
    *,
    for_trend: bool = False,
) -> Report:
    """For those rows of `jobs`, and their clusters. The findings are read unless they are given."""
    runs = ledger.gpu_runs(jobs)
    findings = read(store, "findings") if findings is None else findings
    accounts = read_accounts(store, period, runs, findings, for_trend=for_trend)
    with reading(store):
        nodes = whole(files_between(store.files("nodes"), period.since - stranded.HOLDS_FOR, period.until))
        covered = _covered(period, runs, accounts.entries, nodes)
        return Report(covered, accounts, _fragmentation(nodes, runs, covered))


def read_accounts(
    store: Store, period: Period, runs: pl.DataFrame, findings: pl.DataFrame, *, for_trend: bool = False
) -> Accounts:
    """`runs` are those of `ledger.gpu_runs`."""
    wanted = ledger.to_sample(runs, period, for_trend=for_trend)
    grain = grain_of(runs, period) if for_trend else None
    with reading(store):
        hours, features = (sources.by_day(store.listing(table).files) for table in (HOURLY, "features"))
        stretches = sampled.stretches(sources.samples(features, hours, wanted, period), wanted, grain)
    kept_since = min((whole_day(day).since for day in (*features, *hours)), default=period.until)
    entries = ledger.ledger(runs, sampled.by_run(stretches), kept_since, period)
    lost = ledger.losses(runs, entries, findings, period)
    # Jobs that still wait have done so for as long as there is news of their cluster.
    news = pl.concat([runs.select("cluster", "stop"), entries.select("cluster", "stop")])
    return Accounts(ledger.balanced(entries, lost), lost, ledger.waits(runs, news, period), stretches)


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
    days = {day + later for day in filter(None, map(day_of, files)) for later in (timedelta(), DAY)}
    spans = (
        Period(max(since, period.since), min(until, period.until)) for since, until in map(whole_day, days)
    )
    states = [stranded.node_states(nodes(*span), span).collect() for span in spans if span.since < span.until]
    if not states:
        return stranded.FRAGMENTATION.to_frame()
    last = stranded.last_states(nodes(period.until, period.until), period).collect()
    return stranded.fragmentation(stranded.merged(pl.concat(states).lazy()).collect(), last, runs, period)
