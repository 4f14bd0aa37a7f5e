"""Which part of a store is replayed."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import polars as pl

from gpulens_pipeline.replay.pairing import Finding

# Beyond any time that a store holds, and far enough from the calendar's ends to add to.
EARLIEST, LATEST = datetime(1900, 1, 1, tzinfo=UTC), datetime(9000, 1, 1, tzinfo=UTC)
# A finding that begins in the period may take until after it to open.
_RUN_OUT = timedelta(hours=1)


@dataclass(frozen=True)
class Period:
    since: datetime = EARLIEST
    until: datetime = LATEST
    warm_up: timedelta = timedelta(days=1)
    cluster: str | None = None

    @property
    def read_span(self) -> tuple[datetime, datetime]:
        since, until = (min(max(moment, EARLIEST), LATEST) for moment in (self.since, self.until))
        return since - min(self.warm_up, since - EARLIEST), until + _RUN_OUT

    @property
    def in_cluster(self) -> pl.Expr:
        return pl.lit(True) if self.cluster is None else pl.col("cluster") == self.cluster

    @property
    def rows_read(self) -> pl.Expr:
        since, until = self.read_span
        return self.in_cluster & (pl.col("ts") <= until) & (pl.col("is_event") | (pl.col("ts") >= since))

    def holds(self, finding: Finding) -> bool:
        return bool(finding["start"] <= self.until and (finding["end"] or LATEST) >= self.since)
