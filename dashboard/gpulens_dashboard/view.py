"""What a page is given: the store, what the address asks of it, and who is looking."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, tzinfo
from functools import cached_property, partial
from typing import Any, TypeVar
from urllib.parse import urlencode

import polars as pl

from gpulens_core import times
from gpulens_core.errors import UserError
from gpulens_core.findings import clock, zoned_clock
from gpulens_core.freshness import Freshness, freshness
from gpulens_core.settings import Settings
from gpulens_core.store.layout import Listing, Store
from gpulens_core.store.read import reading, scan
from gpulens_dashboard import queries
from gpulens_dashboard.access import Viewer
from gpulens_dashboard.drawing import Span
from gpulens_dashboard.filters import Filters
from gpulens_dashboard.reads import Reads

T = TypeVar("T")

YEARS = (1970, 2200)
_TICK_S = 10  # a live period moves in steps, so that readers share what is cached
_WIDER = ("6h", "24h", "7d")


@dataclass(frozen=True)
class _ListedOnce(Store):
    """So that all parts of a page see the same commits, and none pays for finding them again."""

    _listings: Reads = field(default_factory=Reads, compare=False, repr=False)

    def listing(self, table: str) -> Listing:
        return self._listings.once(table, partial(super().listing, table))


@dataclass(frozen=True)
class View:
    """It reads nothing until asked, so a page that needs no store works without one."""

    settings: Settings
    filters: Filters = field(default_factory=Filters)
    viewer: Viewer = field(default=Viewer("anonymous", may_write=False))
    now: datetime = field(default_factory=lambda: datetime.now(UTC))
    usual_period: str = "1h"
    _reads: Reads = field(default_factory=Reads, compare=False, repr=False)

    def once(self, read: Callable[..., T], *arguments: Any) -> T:
        """`read(view, *arguments)`, which `ahead` may have begun. The arguments must be hashable."""
        return self._reads.once((read, arguments), lambda: read(self, *arguments))

    @property
    def store(self) -> Store:
        return self.once(_store)

    @property
    def fresh(self) -> Freshness:
        return self.once(_fresh)

    @property
    def findings(self) -> pl.DataFrame:
        """All of them, worst first, whatever the filters."""
        return self.once(_findings)

    @cached_property
    def zone(self) -> tzinfo:
        return times.zone("tz", self.filters.tz) if self.filters.tz else UTC

    @cached_property
    def newest(self) -> datetime | None:
        """The last moment that the store knows anything of. It may hold only a kernel log, or only jobs."""
        if self.fresh.newest:
            return self.fresh.newest
        with reading(self.store):
            # An imported job that was still running is known up to the moment of its listing.
            listed = pl.col("start") + pl.duration(seconds=pl.col("run_s").cast(pl.Int64))
            jobs = scan(self.store, "jobs").with_columns(end=pl.coalesce("end", listed))
            dated = [rows.select("start", "end") for rows in (self.findings.lazy(), jobs)]
            last: datetime | None = (
                pl.concat(dated).select(pl.max_horizontal("start", "end").max()).collect().item()
            )
        return last

    @cached_property
    def present(self) -> datetime:
        """What ages count back from: now, or the end of the data in a store that has gone quiet."""
        moment = self.newest if self.newest and self.fresh.stale else self.now
        return datetime.fromtimestamp((moment.timestamp() // _TICK_S + 1) * _TICK_S, UTC)

    @cached_property
    def since(self) -> str:
        """As the address has it. By default, old data is shown back to its last week's first finding."""
        if self.filters.since or self.filters.until or not self.fresh.stale:
            return self.filters.since or self.usual_period
        ages = [self.present - start for start in self.findings["start"]]
        reach = max((age for age in ages if age <= _length(_WIDER[-1])), default=timedelta(0))
        return next(period for period in (self.usual_period, *_WIDER) if _length(period) >= reach)

    @cached_property
    def span(self) -> Span:
        """The chosen period, in UTC."""
        until = times.moment("until", self.filters.until or "0s", self.present)
        since = times.moment("since", self.since, until)
        if not all(YEARS[0] <= moment.year < YEARS[1] for moment in (since, until)):
            raise UserError("The period must lie between {} and {}.".format(*YEARS))
        if since >= until:
            raise UserError(f"The period starts at {self.clock(since)}, which is not before its end.")
        return since, until

    @property
    def is_past(self) -> bool:
        """Whether the store knows of a time after the period."""
        return bool(self.filters.until and self.newest and self.span[1] <= self.newest)

    def open_at_end(self) -> pl.Expr:
        """For findings: in a past period, as things stood at its end."""
        return (pl.col("end") >= self.span[1]).fill_null(True)

    def in_period(self) -> pl.Expr:
        """For rows with a `ts`."""
        return pl.col("ts").is_between(*self.span, closed="left")

    def overlaps_period(self) -> pl.Expr:
        """For findings and jobs. One that has not ended lasts for ever."""
        since, until = self.span
        return (pl.col("start") < until) & (pl.col("end") >= since).fill_null(True)

    def chosen_findings(self) -> pl.DataFrame:
        """Those that pass every filter, worst first."""
        wanted = self.filters
        return self.findings.filter(
            self.overlaps_period(),
            wanted.in_cluster(),
            wanted.of_user(),
            wanted.of_kind(),
            wanted.as_severe(),
        )

    def clock(self, moment: datetime) -> str:
        return zoned_clock(moment, self.zone)

    def minute(self, moment: datetime, beside: datetime) -> str:
        """With its date only if that is not the other's."""
        return clock(moment, self.zone)[:-3].removeprefix(clock(beside, self.zone)[:11])

    def link(self, page: str | None = None, **parameters: str | datetime | None) -> str:
        """An address that keeps the filters, but for those given here. It is relative, for any base path."""
        query = {"page": page} | self.filters.query() | parameters
        spelled = {
            name: spell(value) if isinstance(value, datetime) else value for name, value in query.items()
        }
        return "?" + urlencode({name: value for name, value in spelled.items() if value}, True, safe=":/")

    def finding_link(self, finding_id: str) -> str:
        return self.link(finding=finding_id)

    def runbook_link(self, kind: str) -> str:
        return self.link(runbook=kind)

    def node_link(self, cluster: str, node: str, **parameters: str | datetime | None) -> str:
        return self.link("node", node=node, node_cluster=cluster, **parameters)

    def job_link(self, cluster: str, run_id: str) -> str:
        return self.link("job", job=f"{cluster}/{run_id}")


def _store(view: View) -> Store:
    return _ListedOnce.open(view.settings.store)


def _fresh(view: View) -> Freshness:
    return freshness(view.store, view.now)


def _findings(view: View) -> pl.DataFrame:
    return queries.ranked_findings(view.store)


def spell(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"


def _length(period: str) -> timedelta:
    return times.length("since", period)
