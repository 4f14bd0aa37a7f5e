"""Pick out the windows that depart from the model in force when they closed."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from gpulens_detectors.anomaly import JUDGED
from gpulens_pipeline.learning.model import matrix, score
from gpulens_pipeline.learning.questions import GROUP
from gpulens_pipeline.learning.record import Model

_MOST = 1e15  # evidence is sent as 64-bit integers, whatever a model says


def departures(prepared: pl.DataFrame, models: Sequence[Model], budget: float) -> list[pl.DataFrame]:
    """The `row` of each window over its model's threshold, with the columns that the anomaly rule reads."""
    by_group = {(model.gpu_model, model.simulated, model.working): model for model in models}
    groups = prepared.partition_by(GROUP, as_dict=True)
    found = (_over(groups[key], model, budget) for key, model in by_group.items() if key in groups)
    return [rows for rows in found if rows.height]


def _over(rows: pl.DataFrame, model: Model, budget: float) -> pl.DataFrame:
    relations = [relation for relation in model.relations if relation.column in JUDGED]
    scores, threshold = score(relations, rows), model.threshold(budget)
    over = scores.total > threshold
    if not over.any():
        return pl.DataFrame()
    rows, names = rows.filter(over), [relation.column for relation in relations]
    sizes = np.nan_to_num(np.abs(scores.departures[over]))
    stood_out = sizes >= np.minimum(sizes.max(axis=1, keepdims=True), threshold)
    seen, expected = (
        np.where(stood_out, each.clip(-_MOST, _MOST), np.nan)
        for each in (matrix(rows, names), scores.expected[over])
    )
    place, nothing = {name: index for index, name in enumerate(names)}, np.full(rows.height, np.nan)
    figures = {
        f"{prefix}_{name}": values[:, place[name]] if name in place else nothing
        for prefix, values in (("seen", seen), ("expected", expected))
        for name in JUDGED
    }
    return pl.DataFrame(figures, nan_to_null=True).with_columns(
        row=rows["row"],
        anomaly_score=scores.total[over].clip(max=_MOST),
        anomaly_threshold=min(threshold, _MOST / 2),
        oddest=pl.Series(names).gather(sizes.argmax(axis=1)),
    )
