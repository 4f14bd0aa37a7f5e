"""The one step that live data, logs and the simulator all go through. It does no I/O and reads no clock."""

from dataclasses import dataclass, field

import polars as pl

from gpulens_core.metrics import METRICS
from gpulens_core.settings import Settings
from gpulens_core.tables import SCHEMAS, conform
from gpulens_detectors import all_rules, anomaly
from gpulens_pipeline import episodes, event_time
from gpulens_pipeline.batch import GPU_KEY, NODE, Batch, Mark, check_ranges, empty_columns
from gpulens_pipeline.features import compute_features
from gpulens_pipeline.forgetting import remembered
from gpulens_pipeline.learning.watch import Watch, quieted
from gpulens_pipeline.pulses import pulses_of
from gpulens_pipeline.stage import Frames
from gpulens_pipeline.verdicts import Verdict, is_news, verdicts_of
from gpulens_pipeline.windows import join_layers

_NOTHING = pl.DataFrame()


@dataclass
class Output:
    tables: Frames = field(default_factory=dict)
    verdicts: list[Verdict] = field(default_factory=list)
    pulses: pl.DataFrame = field(default_factory=pl.DataFrame)
    urgent: bool = False


class Engine:
    def __init__(self, settings: Settings, state: Frames | None = None) -> None:
        self._settings = settings
        rules = {rule.name: rule for rule in all_rules(settings.detectors)}
        self._anomaly = rules.pop(anomaly.NAME)
        self._rules = [rule for rule in rules.values() if rule.source != "gangs"]
        self._state = dict(state or {})
        self._watch = Watch(self._anomaly, self._rules, settings.detectors.anomaly, self._state)

    def state(self) -> Frames:
        return {name: frame for name, frame in (self._state | self._watch.state()).items() if frame.height}

    def step(self, batch: Batch) -> Output:
        timing, output = self._settings.pipeline, Output()
        saved_clocks = self._state.get("clocks", event_time.CLOCKS_SCHEMA.to_frame())
        arrivals = event_time.advance(saved_clocks, batch.clock, timing)
        clocks = event_time.latest_clocks(arrivals)

        placed = {
            table: event_time.place(check_ranges(rows, table) if table in METRICS else rows, arrivals, timing)
            for table, rows in batch.tables.items()
            if rows.height
        }
        output.tables = {table: conform(rows, SCHEMAS[table]) for table, rows in placed.items()}

        features = self._features(self._closed_windows(placed, clocks), clocks)
        if features.height:
            output.tables["features"] = conform(features, SCHEMAS["features"])
            output.pulses = pulses_of(features, self._rules)

        sources = {"features": features, "events": _as_symptom_source(placed.get("events", _NOTHING))}
        for rule in (*self._rules, self._anomaly):
            name = f"episodes.{rule.name}"
            saved = self._state.get(name, _NOTHING)
            if rule is self._anomaly:
                found = self._watch.advance(features, batch.models, arrivals, saved)
            else:
                found = episodes.advance(rule, sources, saved, clocks)
            self._state[name] = episodes.still_open(found)
            output.verdicts += map(quieted, verdicts_of(rule, found))
            output.urgent |= is_news(found)

        known = clocks.filter(pl.col("mark").ne_missing(Mark.FORGET))
        self._state["clocks"] = known.select(event_time.CLOCKS_SCHEMA.names())
        return output

    def _closed_windows(self, placed: Frames, clocks: pl.DataFrame) -> pl.DataFrame:
        closed = {table: self._take_closed(table, placed.get(table), clocks) for table in METRICS}
        return (
            join_layers(closed) if closed["gpu_samples"].height or closed["host_samples"].height else _NOTHING
        )

    def _take_closed(self, table: str, placed: pl.DataFrame | None, clocks: pl.DataFrame) -> pl.DataFrame:
        """The samples of windows that have now closed. The others wait in the state."""
        name = f"open.{table}"
        rows = self._state.get(name, _NOTHING)
        if placed is not None:
            rows = pl.concat([rows, placed.filter(~pl.col("late"))], how="diagonal_relaxed")
        if not rows.height:
            return _NOTHING
        rows = rows.drop({"ts", "late", "watermark", *empty_columns(rows)}, strict=False)  # to save memory
        closing = event_time.closing_time(pl.col("window"), self._settings.pipeline)
        times = event_time.with_watermark(rows.select(*NODE, "window"), clocks)
        closed = times.select(closing <= pl.col("watermark")).to_series()
        self._state[name] = rows.filter(~closed)
        return rows.filter(closed)

    def _features(self, windows: pl.DataFrame, clocks: pl.DataFrame) -> pl.DataFrame:
        features, history = _NOTHING, self._state.get("history", _NOTHING)
        if windows.height:
            features, history = compute_features(windows, history, self._settings)
            timing = self._settings.pipeline
            features = features.with_columns(
                known=event_time.closing_time(pl.col("window"), timing),
                order=pl.lit(0, pl.Int64),
                start_us=pl.col("first_ms") * 1000,
                until_us=pl.col("last_ms") * 1000,
            )
        self._state["history"] = remembered(history, clocks)
        return features


def _as_symptom_source(events: pl.DataFrame) -> pl.DataFrame:
    """Events with the columns that episodes need of windows. They wait for no window."""
    if not events.height:
        return events
    return conform(events, pl.Schema({**SCHEMAS["events"], "watermark": pl.Int64()})).with_columns(
        gpu_key=GPU_KEY,
        known="watermark",
        order=pl.int_range(pl.len()) + 1,  # after the windows that closed at the same moment
        start_us=pl.col("ts").dt.epoch("us"),
        until_us=pl.col("ts").dt.epoch("us"),
        sampled_s=pl.lit(1.0),
    )
