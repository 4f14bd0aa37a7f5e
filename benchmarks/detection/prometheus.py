"""Evaluates rules as Prometheus does, over a stream of samples and in bounded memory.

It errs in the rules' favour: late samples count as on time, and a missed scrape resets no hold.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping

import polars as pl

from gpulens_core.tables import LABELS, TIME, conform
from gpulens_pipeline.batch import GPU_KEY

from .rules import Rule
from .signals import COUNTERS, LONGEST_RANGE_S, SIGNALS

LOOKBACK_S = 300  # how long a series keeps its last value
_LAG_S = 420  # evaluation trails the newest sample, to see what is late and how each gap ends
_CHUNK_ROWS = 1_000_000
_LABELS = ("node", "gpu_uuid", "run_id")
_IDENTITY = {"ts": TIME, "gpu": pl.Int32} | dict.fromkeys(("pci_bus_id", *_LABELS), pl.String)
_DERIVED = {"series", "t", "job", "down"}
_SPANS = pl.Schema({"series": pl.UInt64, "start": pl.Int64, "end": pl.Int64})
_SERIES = pl.Schema({"series": pl.UInt64} | dict.fromkeys(_LABELS, pl.String))


class Prometheus:
    """Scrapes and evaluates every `period_s`, from samples that come every `interval_s`."""

    def __init__(self, rules: Iterable[Rule], period_s: int, interval_s: int) -> None:
        self._period_s, self._interval_s = period_s, interval_s
        # A hold costs nothing more: all that is kept is the spans in which each comparison was true.
        self._shortest_s: dict[tuple[str, float], float] = defaultdict(lambda: math.inf)
        for rule in rules:
            key = (rule.signal, rule.threshold)
            self._shortest_s[key] = min(self._shortest_s[key], rule.hold_s)
        self._signals: dict[str, dict[str, pl.Expr]] = defaultdict(dict)
        for name, _ in self._shortest_s:
            self._signals[SIGNALS[name].source][name] = SIGNALS[name].value
        self._spans = {key: _SPANS.to_frame() for key in self._shortest_s}
        self._series = _SERIES.to_frame()
        self._rows: dict[str, list[pl.DataFrame]] = defaultdict(list)
        self._new_rows = self._began_s = self._done_s = self._newest_s = 0

    def feed(self, tables: Mapping[str, pl.DataFrame]) -> None:
        """Take the next samples and events. A table may lack any column but `ts` and `node`."""
        for table, rows in tables.items():
            if table in LABELS and rows.height:
                self._keep(table, rows)
                if table in ("gpu_samples", "host_samples"):
                    self._began_s = self._began_s or rows["ts"].dt.epoch("s").sort()[0]
                    self._keep("up", rows.select("node", pl.col("ts").dt.round("1s")).unique())
        if self._new_rows >= _CHUNK_ROWS and self._newest_s - self._done_s > 4 * _LAG_S:
            self._evaluate(self._newest_s - _LAG_S)

    def finish(self) -> None:
        self._evaluate(self._newest_s + 1)

    def alerts(self, rule: Rule) -> pl.DataFrame:
        """When each alert fired and resolved, with its labels. One false evaluation resets a hold."""
        hold_s = math.ceil(rule.hold_s / self._period_s) * self._period_s
        spans = self._spans[rule.signal, rule.threshold].filter(pl.col("start") + hold_s < pl.col("end"))
        return spans.join(self._series, on="series").select(
            *_LABELS, fired=pl.col("start") + hold_s, resolved=pl.col("end") + rule.keep_firing_s
        )

    def _keep(self, source: str, rows: pl.DataFrame) -> None:
        """Hold only what rules read, with `t`: the evaluation that first sees the row."""
        if not self._signals[source]:
            return
        read = {name for value in self._signals[source].values() for name in value.meta.root_names()}
        values = {name: pl.String if name == "kind" else pl.Float32 for name in sorted(read - _DERIVED)}
        rows = conform(rows, pl.Schema(_IDENTITY | values)).with_columns(gpu_uuid=GPU_KEY)
        # A job's name is a label, so a new job starts new series.
        rows = rows.with_columns(series=pl.struct(_LABELS).hash())
        labels = rows.filter(pl.col("series").is_first_distinct()).select(_SERIES.names())
        self._series = pl.concat([self._series, labels]).unique("series")
        # To the nearest, or a clock that is a little behind would put a sample a whole interval early.
        sampled_s = pl.col("ts").dt.round(f"{self._interval_s}s").dt.epoch("s")
        rows = rows.select(
            "series",
            "ts",
            *values,
            t=-(-sampled_s // self._period_s) * self._period_s,
            job=pl.when(pl.col("run_id").is_not_null()).then(pl.col("run_id").hash()),
        )
        self._rows[source].append(rows)
        self._new_rows += rows.height
        self._newest_s = max(self._newest_s, rows.select(pl.max("t")).item())

    def _evaluate(self, until_s: int) -> None:
        for source, parts in self._rows.items():
            rows = pl.concat(parts)
            self._rows[source] = [rows.filter(pl.col("t") >= until_s - LONGEST_RANGE_S)]
            if source == "events":
                self._take_events(source, rows, until_s)
            else:
                self._take_samples(source, self._up(rows) if source == "up" else self._scraped(rows), until_s)
        self._done_s, self._new_rows = until_s, 0

    def _up(self, heard: pl.DataFrame) -> pl.DataFrame:
        """A row for each node and scrape, in order, and whether the node gave nothing."""
        nodes = self._series.filter(pl.col("gpu_uuid").is_null(), pl.col("run_id").is_null()).select("series")
        times = heard.select(t=pl.int_range(pl.min("t"), pl.max("t") + 1, self._period_s))
        answers = heard.select("series", "t", down=0).unique()
        rows = nodes.join(times, how="cross").join(answers, on=["series", "t"], how="left")
        return rows.fill_null(1).sort("series", "t")

    def _take_events(self, source: str, events: pl.DataFrame, until_s: int) -> None:
        """One from before the first scrape shows only if its gauge is still set."""
        new = events.filter(pl.col("t").is_between(self._done_s, until_s, closed="left"))
        for key, spans in self._spans.items():
            if (signal := SIGNALS[key[0]]).source == source:
                found = new.filter(signal.value).select(
                    "series",
                    start=pl.col("t").clip(self._began_s),
                    end=pl.col("t") + int(signal.lasts_s),
                )
                self._spans[key] = pl.concat([spans, found])

    def _take_samples(self, source: str, samples: pl.DataFrame, until_s: int) -> None:
        following = pl.when(pl.col("series") == pl.col("series").shift(-1)).then(pl.col("t").shift(-1))
        end = (
            pl.when(following - pl.col("t") <= LOOKBACK_S)
            .then(following)
            .otherwise(pl.col("t") + self._period_s)
        )
        rows = samples.select("series", start="t", end=end, **self._signals[source]).fill_nan(None)
        rows = rows.filter(pl.col("start").is_between(self._done_s, until_s, closed="left"))
        for (name, threshold), spans in self._spans.items():
            if name in self._signals[source]:
                bad = pl.col(name) < threshold if SIGNALS[name].below else pl.col(name) > threshold
                new = _joined(rows.select(*_SPANS, name).filter(bad))
                spans = _joined(pl.concat([spans, new]).sort("series", "start"))
                long_enough = pl.col("end") - pl.col("start") > self._shortest_s[name, threshold]
                self._spans[name, threshold] = spans.filter(long_enough | (pl.col("end") >= until_s))

    def _scraped(self, samples: pl.DataFrame) -> pl.DataFrame:
        """A row for each series and scrape, in order."""
        rows = samples.sort("series", "ts")
        is_last = pl.any_horizontal(pl.col(key).ne_missing(pl.col(key).shift(-1)) for key in ("series", "t"))
        counters = COUNTERS.intersection(rows.columns) if self._period_s > self._interval_s else ()
        return rows.with_columns(pl.col(name).mean().over("series", "t") for name in counters).filter(is_last)


def _joined(spans: pl.DataFrame) -> pl.DataFrame:
    """Sorted spans, with those that touch made one."""
    begins = pl.col("series").ne_missing(pl.col("series").shift()) | pl.col("start").ne_missing(
        pl.col("end").shift()
    )
    return spans.select(
        pl.col("series", "start").filter(begins), pl.col("end").filter(begins.shift(-1, fill_value=True))
    )
