"""A model is a list of relations, each of which predicts one column from others. It knows nothing of GPUs."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

Floats = NDArray[np.float64]

# Within these bounds no arithmetic below can overflow or meet a singular matrix, whoever wrote the numbers.
LARGEST = 1e30
Number = Annotated[float, msgspec.Meta(ge=-LARGEST, le=LARGEST)]
Scale = Annotated[float, msgspec.Meta(ge=1 / LARGEST, le=LARGEST)]
Loading = Annotated[float, msgspec.Meta(ge=-1e3, le=1e3)]


class Relation(msgspec.Struct, frozen=True):
    """`column` is `level` plus the weighted inputs, each less its centre and in its unit, ± `spread`."""

    column: str
    level: Number
    spread: Scale
    inputs: list[str]
    centres: list[Number]
    units: list[Scale]
    weights: list[Number]
    # The inputs' covariance is this matrix times its transpose, plus the identity.
    loadings: list[list[Loading]]
    lenient: bool  # unfamiliar inputs widen the spread

    def __post_init__(self) -> None:
        arrays = (self.centres, self.units, self.weights, *self.loadings)
        if {len(self.loadings), *map(len, arrays)} != {len(self.inputs)}:
            raise ValueError("a relation's arrays differ in length")


class Scores(NamedTuple):
    """The matrices have a column per relation, which is NaN where its value is missing."""

    total: Floats  # the length of each row's departures
    departures: Floats  # from what was expected, in spreads
    expected: Floats


def score(relations: Sequence[Relation], rows: pl.DataFrame) -> Scores:
    """How far each row breaks the relations. Any column may be absent or hold nulls."""
    departures, expected = np.empty((2, rows.height, len(relations)))
    for index, relation in enumerate(relations):
        expected[:, index], spread = _expect(relation, matrix(rows, relation.inputs))
        departures[:, index] = (matrix(rows, [relation.column])[:, 0] - expected[:, index]) / spread
    return Scores(np.sqrt(np.nansum(departures**2, axis=1)), departures, expected)


def matrix(rows: pl.DataFrame, columns: Sequence[str]) -> Floats:
    """Those columns, with NaN for whatever is missing or absurdly large."""
    values = np.full((len(columns), rows.height), np.nan)
    for index, name in enumerate(columns):
        if name in rows and rows[name].dtype.is_numeric():
            values[index] = rows[name].cast(pl.Float64).to_numpy()
    values[np.abs(values) > LARGEST] = np.nan
    return values.T


def _expect(relation: Relation, inputs: Floats) -> tuple[Floats, Floats]:
    """The expected value and its spread. A missing input is inferred from the rest, and adds its doubt."""
    count = len(relation.inputs)
    expected, spread = np.full(len(inputs), relation.level), np.full(len(inputs), relation.spread)
    if not (count and len(inputs)):
        return expected, spread
    scaled = (inputs - relation.centres) / relation.units
    weights, loadings = np.array(relation.weights), np.array(relation.loadings)
    covariance = loadings @ loadings.T + np.eye(count)
    for present, rows in _by_presence(~np.isnan(scaled)):
        given, missing = scaled[np.ix_(rows, present)], ~present
        precision = np.linalg.inv(covariance[np.ix_(present, present)])
        inference = precision @ covariance[np.ix_(present, missing)]
        doubt = covariance[np.ix_(missing, missing)] - covariance[np.ix_(missing, present)] @ inference
        expected[rows] += given @ (weights[present] + inference @ weights[missing])
        variance = relation.spread**2 + weights[missing] @ doubt @ weights[missing]
        if relation.lenient:
            novelty = ((given @ precision) * given).sum(axis=1) / (present.sum() + 2)
            variance = variance * np.maximum(novelty, 1)
        spread[rows] = np.sqrt(variance)
    return expected, spread


def _by_presence(present: NDArray[np.bool_]) -> list[tuple[NDArray[np.bool_], NDArray[np.intp]]]:
    """Each set of columns that rows have, with those rows. A fleet has a handful."""
    if (present == present[0]).all():
        return [(present[0], np.arange(len(present)))]
    packed = np.ascontiguousarray(np.packbits(present, axis=1))
    _, first, pattern = np.unique(packed.view(f"V{packed.shape[1]}")[:, 0], True, True)
    return [(present[row], np.flatnonzero(pattern == index)) for index, row in enumerate(first)]
