"""From features to the record of a fleet's models. It does no I/O and reads no clock."""

import numpy as np
import polars as pl

from gpulens_core.settings.anomaly import Anomaly
from gpulens_core.tables import SCHEMAS, conform
from gpulens_pipeline.batch import GPU_KEY
from gpulens_pipeline.learning.fitting import fit
from gpulens_pipeline.learning.model import score
from gpulens_pipeline.learning.questions import GROUP, NEEDED, QUESTIONS, floors_of, prepare
from gpulens_pipeline.learning.record import MOST_MODELS, Model, encode_record

_FLAGGED = ("throttled_thermal_pct", "throttled_power_brake_pct", "throttled_hw_slowdown_pct")
COLUMNS = ("ts", "gpu", "gpu_uuid", "pci_bus_id", *NEEDED, *_FLAGGED)


def learn(features: pl.DataFrame, settings: Anomaly) -> bytes | None:
    """The record of models for these rows of `features`, or None if no model of GPU has enough history.

    Rows may come in any order, lack columns and hold faults. Publish the record to the samples topic, give it
    to `NodeStage.consume` as a record's value, or to `Diagnosis` with the time from which it applies.
    """
    return learn_from(lessons_of(features), settings)


def lessons_of(features: pl.DataFrame) -> pl.DataFrame:
    """The rows to learn from. Take a sample after this step, which compares neighbouring rows."""
    windows = conform(
        features, pl.Schema({name: SCHEMAS["features"][name] for name in COLUMNS})
    ).with_columns(gpu_key=GPU_KEY.fill_null(""), window=pl.col("ts").dt.epoch("ms"))
    unflagged = windows.select(pl.sum_horizontal(_FLAGGED) == 0).to_series()
    rows, _ = prepare(windows, pl.DataFrame())
    return rows.filter(unflagged.gather(rows["row"])).drop_nulls(GROUP)


def learn_from(lessons: pl.DataFrame, settings: Anomaly) -> bytes | None:
    history_s = pl.col("sampled_s").sum()
    groups = (
        lessons.group_by(GROUP)
        .agg(history_s)
        .filter(pl.col("sampled_s") >= settings.least_history_s)
        .sort("sampled_s", *GROUP, descending=True)
        .head(MOST_MODELS)
    )
    fitted = (_model(lessons, *group) for group in groups.select(GROUP).iter_rows())
    models = [model for model in fitted if model]
    return encode_record(models) if models else None


def _model(lessons: pl.DataFrame, gpu_model: str, simulated: bool, working: bool) -> Model | None:
    alike = lessons.filter(gpu_model=gpu_model, simulated=simulated)
    rows = alike.filter(working=working)
    relations = fit(rows, QUESTIONS, floors_of(alike))
    if not relations:
        return None
    median, quartile = np.quantile(score(relations, rows).total ** 2, [0.5, 0.75]).tolist()
    return Model(gpu_model, simulated, working, relations, median, quartile)
