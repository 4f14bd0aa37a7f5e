"""Fit relations without labels, to rows that may hold faults."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from gpulens_pipeline.learning.model import Floats, Relation, matrix

FEWEST_ROWS = 50
MOST_ROWS = 20_000

_ROUNDS = 4
_OUTLYING_SPREADS = 3
# What a fifth of the rows do is normal. 80% of a normal distribution lies within 1.2816 of its mean.
_NORMAL_SHARE, _NORMAL_SHARE_SPREADS = 0.8, 1.2816
# The more inputs, the more of their relations are chance, so the less each is trusted.
_SHRINKAGE_PER_INPUT = 0.01
_FLOOR_OF_RANGE = 0.02


class Question(NamedTuple):
    """A relation to learn."""

    column: str
    inputs: Sequence[str] = ()
    lenient: bool = False  # the inputs describe the workload, whose novelty is no fault


def fit(rows: pl.DataFrame, questions: Iterable[Question], floors: Mapping[str, float]) -> list[Relation]:
    """A relation for each question that has enough rows. The same rows give the same relations.

    A column's floor is the least spread that it is taken to have, however constant it has been.
    """
    if rows.height > MOST_ROWS:
        rows = rows.sample(MOST_ROWS, seed=0)
    relations = (_fit_one(rows, question, floors) for question in questions)
    return [relation for relation in relations if relation]


def fit_blind(rows: pl.DataFrame) -> list[Relation]:
    """For metrics of unknown meaning: each from all the others, with a floor from its range."""
    ranges = np.nan_to_num(matrix(rows.select(pl.all().max() - pl.all().min()), rows.columns)[0])
    usual = np.median(ranges[ranges > 0]) if ranges.any() else 1.0
    floors = dict(zip(rows.columns, _FLOOR_OF_RANGE * np.where(ranges > 0, ranges, usual), strict=True))
    questions = (Question(name, [other for other in rows.columns if other != name]) for name in rows.columns)
    return fit(rows, questions, floors)


def _fit_one(rows: pl.DataFrame, question: Question, floors: Mapping[str, float]) -> Relation | None:
    """Ridge regression, again and again without the rows that the last round could not explain."""
    names, inputs, target = _complete_rows(rows, question)
    if len(target) < FEWEST_ROWS:
        return None
    input_floors = np.array([floors[name] for name in names])
    kept = np.ones(len(target), dtype=bool)
    for _ in range(_ROUNDS):
        usual = inputs[kept]
        centres = usual.mean(axis=0)
        units = np.sqrt(input_floors**2 + _SHRINKAGE_PER_INPUT * len(names) * usual.var(axis=0))
        scaled = (usual - centres) / units
        level, weights = _regress(scaled, target[kept])
        errors = np.abs(target - level - (inputs - centres) @ (weights / units))
        spread = np.hypot(np.quantile(errors, _NORMAL_SHARE) / _NORMAL_SHARE_SPREADS, floors[question.column])
        before, kept = kept, errors <= _OUTLYING_SPREADS * spread
        if (before == kept).all():
            break
    variances, axes = np.linalg.eigh(scaled.T @ scaled / len(scaled))
    return Relation(
        column=question.column,
        level=level,
        spread=float(spread),
        inputs=names,
        centres=centres.tolist(),
        units=units.tolist(),
        weights=weights.tolist(),
        loadings=(axes * np.sqrt(variances.clip(0))).tolist(),
        lenient=question.lenient,
    )


def _regress(inputs: Floats, target: Floats) -> tuple[float, Floats]:
    """The penalty has the effect of a noise of one unit on each input."""
    from sklearn.linear_model import Ridge  # a second and 80 MiB, which scoring does without

    if not inputs.size:
        return float(np.median(target)), np.empty(0)
    ridge = Ridge(alpha=len(target)).fit(inputs, target)
    return float(ridge.intercept_), ridge.coef_


def _complete_rows(rows: pl.DataFrame, question: Question) -> tuple[list[str], Floats, Floats]:
    """Inputs and target with no holes. The sparsest inputs are given up until half of the rows are whole."""
    inputs, target = matrix(rows, question.inputs), matrix(rows, [question.column])[:, 0]
    inputs, target = inputs[~np.isnan(target)], target[~np.isnan(target)]
    holes = np.isnan(inputs)
    used = np.ones(len(question.inputs), dtype=bool)
    for sparsest in np.argsort(-holes.sum(axis=0), kind="stable"):
        if 2 * holes[:, used].any(axis=1).sum() <= len(target):
            break
        used[sparsest] = False
    whole = ~holes[:, used].any(axis=1)
    names = [name for name, is_used in zip(question.inputs, used, strict=True) if is_used]
    return names, inputs[np.ix_(whole, used)], target[whole]
