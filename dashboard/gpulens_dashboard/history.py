"""What the store holds of one node or job over time."""

from collections.abc import Sequence
from datetime import datetime, timedelta

import polars as pl

from gpulens_core.hourly import HOURLY
from gpulens_core.store.layout import Store
from gpulens_core.store.read import files_between, reading, scan_files
from gpulens_core.tables import SCHEMAS
from gpulens_dashboard.panels import Panel, columns_of
from gpulens_dashboard.peers import GPU
from gpulens_dashboard.ranks import MEASURES
from gpulens_dashboard.series import Span

MOST_GPU_TIME = timedelta(hours=1536)  # 550,000 windows of 10 s, which a page reads within a second or so
MOST_EVENTS = 500


def between(store: Store, table: str, since: datetime, until: datetime) -> pl.LazyFrame:
    files = files_between(store.files(table), since, until)
    return scan_files(files, table).filter(pl.col("ts").is_between(since, until))


def most_in_detail(gpus: int, longest: timedelta = timedelta(days=1)) -> timedelta:
    return min(longest, MOST_GPU_TIME / max(gpus, 1))


def measured(store: Store, table: str, wanted: pl.Expr, span: Span, panels: Sequence[Panel]) -> pl.DataFrame:
    """Rows of `features` or `gpu_hourly`, with all that the panels and the ranks need, if only as nulls."""
    columns = columns_of(panels) | MEASURES.keys()
    values = (pl.col(name) if name in SCHEMAS[table] else pl.lit(None).alias(name) for name in columns)
    since = span[0].replace(minute=0, second=0, microsecond=0) if table == HOURLY else span[0]
    with reading(store):
        rows = between(store, table, since, span[1]).filter(wanted)
        return rows.select("ts", "cluster", *GPU, *(value.cast(pl.Float32) for value in values)).collect()


def events_of(store: Store, wanted: pl.Expr, span: Span) -> pl.DataFrame:
    """The newest first, and at most MOST_EVENTS."""
    with reading(store):
        rows = between(store, "events", *span).filter(wanted)
        return rows.sort("ts", descending=True).head(MOST_EVENTS).collect()


def happenings(findings: pl.DataFrame, events: pl.DataFrame, span: Span) -> pl.DataFrame:
    """Bars for those within the span: name, ts, end, tone (a severity, or "event") and words."""
    bars = [
        findings.select(
            name="kind", ts="start", end=pl.col("end").fill_null(span[1]), tone="severity", words="summary"
        ).reverse(),  # the worst is drawn last, on top
        events.select(name="kind", ts="ts", end="ts", tone=pl.lit("event"), words=event_words()),
    ]
    return pl.concat(bars).filter(pl.col("ts") <= span[1], pl.col("end") >= span[0])


def event_words() -> pl.Expr:
    parts = (pl.format("GPU {}", "gpu"), pl.format("code {}", "code"), "detail")
    return pl.concat_str(parts, separator=", ", ignore_nulls=True)
