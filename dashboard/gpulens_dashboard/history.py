"""What the store holds of one node or job over time."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

import polars as pl

from gpulens_core.freshness import LATELY
from gpulens_core.hourly import HOURLY
from gpulens_core.store.layout import Store
from gpulens_core.store.read import reading, scan_files
from gpulens_core.store.space import stored_s
from gpulens_dashboard.drawing import Span
from gpulens_dashboard.panels import Panel, columns_of
from gpulens_dashboard.peers import GPU
from gpulens_dashboard.queries import stored_for
from gpulens_dashboard.ranks import MEASURES
from gpulens_planner.report.period import HOUR_S

# 115,000 windows of 10 s, to be read within a second. For 128 GPUs that just covers the lag of `gpu_hourly`.
MOST_GPU_TIME = timedelta(hours=320)
MOST_EVENTS = 500
GPUS_IN_A_NODE = 8  # only to reckon how much there is to read


def between(store: Store, table: str, since: datetime, until: datetime) -> pl.LazyFrame:
    files = [file.path for file in stored_for(store, table, since, until)]
    return scan_files(files, table).filter(pl.col("ts").is_between(since, until))


def on_time(store: Store, since: datetime, until: datetime) -> pl.LazyFrame:
    """The `features` of that time, but for some that came late. It spares opening every later commit."""
    last_s = (until + LATELY).timestamp()
    files = stored_for(store, "features", since, until)
    return scan_files([file.path for file in files if file.swap or stored_s(file) <= last_s], "features")


def most_in_detail(gpus: int, longest: timedelta = timedelta(days=1)) -> timedelta:
    return min(longest, MOST_GPU_TIME / max(gpus, 1))


class History(NamedTuple):
    """`rows` of `features` cover `part`, the end of `span`. If that is not all, `hours` cover the whole."""

    span: Span
    part: Span
    most_in_detail: timedelta
    panels: Sequence[Panel]
    rows: pl.DataFrame
    hours: pl.DataFrame


def history_of(store: Store, wanted: pl.Expr, gpus: int, span: Span, panels: Sequence[Panel]) -> History:
    """`gpus` is about how many are wanted, and decides how much time can be read in full."""
    since, until = span
    longest = most_in_detail(gpus)
    part = (max(since, until - longest), until)
    with reading(store):
        rows = _measured(between(store, "features", *part).filter(wanted), columns_of(panels))
        if part == span:
            return History(span, part, longest, panels, rows, rows.clear())
        hours = between(store, HOURLY, since.replace(minute=0, second=0, microsecond=0), until)
        return History(span, part, longest, panels, rows, _measured(hours.filter(wanted), {"sampled_s"}))


def hours_end(past: History) -> datetime:
    """How far its `hours` reach. The last is mostly only begun."""
    last = past.hours.filter(pl.col("ts") == pl.max("ts"))
    if last.height == past.hours.height:  # the only one, whose samples may lie anywhere in it
        return past.span[1]
    sampled_s = last.select(pl.sum("sampled_s").over(GPU).max()).item()
    hour: datetime = last["ts"][0]
    return min(max(hour, past.span[0]) + timedelta(seconds=sampled_s or HOUR_S), hour + timedelta(hours=1))


def _measured(rows: pl.LazyFrame, columns: set[str]) -> pl.DataFrame:
    """With every measure of the ranks, if only as nulls."""
    known, names = rows.collect_schema(), columns | MEASURES.keys()
    labels = ("ts", "cluster", *GPU, "gpu_model", "simulated")
    # Polars pays for each step once a file, so columns are joined first; one by one, to need less memory.
    found = rows.select(*labels, *(name for name in names if name in known)).collect()
    values = (found[name] if name in known else pl.repeat(None, found.height, eager=True) for name in names)
    narrow = {name: value.rechunk().cast(pl.Float32) for name, value in zip(names, values, strict=True)}
    return found.select(labels).rechunk().with_columns(**narrow)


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
