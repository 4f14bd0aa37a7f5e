"""The engine's part of the learned detector: models in, the anomaly rule's episodes out."""

from collections.abc import Sequence

import msgspec
import polars as pl

from gpulens_core.settings.anomaly import Anomaly
from gpulens_core.wire import Learned
from gpulens_detectors.anomaly import OVER_BUDGET
from gpulens_detectors.rule import Rule
from gpulens_pipeline import episodes, event_time
from gpulens_pipeline.batch import NODE
from gpulens_pipeline.forgetting import remembered
from gpulens_pipeline.learning.budget import Budget
from gpulens_pipeline.learning.questions import prepare
from gpulens_pipeline.learning.record import models_of
from gpulens_pipeline.learning.scoring import departures
from gpulens_pipeline.stage import Frames
from gpulens_pipeline.verdicts import Verdict

_NOTHING = pl.DataFrame()
_FROM_THE_START = -1


class _Saved(msgspec.Struct):
    record: Learned | None = None
    budget: Budget = msgspec.field(default_factory=Budget)


class Watch:
    def __init__(self, rule: Rule, others: Sequence[Rule], settings: Anomaly, state: Frames) -> None:
        self._rule, self._settings = rule, settings
        # A misplacement lasts as long as its job, and explains nothing that the model judges.
        self._symptoms = [
            other.when
            for other in others
            if other.source == "features" and other.role != "aside" and other.kind != "misplacement"
        ]
        saved = state.get("learned")
        self._saved = _Saved() if saved is None else msgspec.json.decode(saved.item(), type=_Saved)
        self._history = state.get("learned.history", _NOTHING)

    def state(self) -> Frames:
        if self._saved.record is None:
            return {}
        saved = pl.DataFrame({"json": [msgspec.json.encode(self._saved)]})
        return {"learned": saved, "learned.history": self._history}

    def advance(
        self,
        features: pl.DataFrame,
        records: Sequence[tuple[int, Learned]],
        arrivals: pl.DataFrame,
        saved: pl.DataFrame,
    ) -> pl.DataFrame:
        """As `episodes.advance`. Each record applies to the windows that close from its `seq` on."""
        current = self._saved.record
        in_force = [*([(_FROM_THE_START, current)] if current else []), *records]
        if not in_force:
            return _NOTHING
        self._saved.record = in_force[-1][1]
        clocks = event_time.latest_clocks(arrivals)
        windows = _NOTHING
        if features.height and self._settings.enabled:
            windows = features.with_columns(_closing_seq(features, "known", arrivals))
            windows = windows.filter(pl.col("closed_seq") >= in_force[0][0])
        sources = {"features": self._unexplained(windows, in_force) if windows.height else _NOTHING}
        self._history = remembered(self._history, clocks)
        found = episodes.advance(self._rule, sources, saved, clocks)
        return self._within_budget(found, windows, arrivals, in_force[-1][1]) if windows.height else found

    def _unexplained(self, windows: pl.DataFrame, in_force: Sequence[tuple[int, Learned]]) -> pl.DataFrame:
        prepared, self._history = prepare(windows, self._history)
        prepared = prepared.with_columns(windows["closed_seq"].gather(prepared["row"]))
        ends = [*(seq for seq, _ in in_force[1:]), 2**62]
        found = [
            rows
            for (start, record), end in zip(in_force, ends, strict=True)
            for rows in departures(
                prepared.filter(pl.col("closed_seq").is_between(start, end, closed="left")),
                models_of(record),
                self._settings.budget_per_1000_gpu_days,
            )
        ]
        if not found:
            return _NOTHING
        odd = pl.concat(found)
        explained = windows.select(pl.any_horizontal(self._symptoms).fill_null(False)).to_series()
        return windows[odd["row"]].with_columns(odd.drop("row")).filter(~explained.gather(odd["row"]))

    def _within_budget(
        self, found: pl.DataFrame, windows: pl.DataFrame, arrivals: pl.DataFrame, record: Learned
    ) -> pl.DataFrame:
        watched = (
            windows.group_by("closed_seq")
            .agg(watched_s=pl.col("sampled_s").filter(pl.col("gpu_model").is_not_null()).round().sum())
            .sort("closed_seq")
            .with_columns(pl.col("watched_s").cast(pl.Int64).cum_sum())
        )
        opened = pl.DataFrame(schema={"closed_seq": pl.Int64})
        if found.height:
            is_new = (pl.col("level") > 0) & (pl.col("level_before").fill_null(0) == 0)
            opened = found.with_row_index("row").filter(is_new)
            opened = opened.with_columns(_closing_seq(opened, "opened_at", arrivals))
            opened = opened.sort("closed_seq", "opened_at", "subject")
        shared = self._saved.budget.spend(opened, watched, self._settings, record.partitions)
        if not shared:
            return found
        return found.with_columns(
            found["shared"].clone().scatter(opened["row"], pl.Series(shared, dtype=pl.String))
        )


def quieted(verdict: Verdict) -> Verdict:
    """What is over budget stays on record, as one finding that notifies no one."""
    if verdict.shared != OVER_BUDGET:
        return verdict
    return msgspec.structs.replace(
        verdict,
        level=1,
        together_s=None,
        headline="Unexplained behaviour, over the budget of findings",
        evidence=verdict.evidence | {"over_budget": True},
    )


def _closing_seq(rows: pl.DataFrame, closing_time: str, arrivals: pl.DataFrame) -> pl.Series:
    """The arrival that took each row's node to that time."""
    passes = arrivals.drop_nulls("seq").unique([*NODE, "watermark"], keep="first").sort("watermark")
    return (
        rows.select(*NODE, watermark=closing_time)
        .with_row_index()
        .sort("watermark")
        .join_asof(passes, on="watermark", by=NODE, strategy="forward", check_sortedness=False)
        .sort("index")["seq"]
        .alias("closed_seq")
    )
