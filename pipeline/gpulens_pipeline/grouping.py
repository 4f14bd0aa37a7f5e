"""Samples by series and window, and a figure for each such group.

Windows hold few samples. Polars' cost for each group would be several times that of the arithmetic.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gpulens_core.ordering import series_order


class Groups:
    """Each method takes a column of the samples as they came, skips its nulls, and gives a value a group."""

    def __init__(self, samples: pl.DataFrame, series: Sequence[str]) -> None:
        order = series_order(samples, series, ("window", "ms"))
        self._places = order["place"].to_numpy().astype(np.intp)
        self._begins = order["begins"].to_numpy() | _differs(self._in_order(samples["window"]))
        self._starts = np.flatnonzero(self._begins)
        self._sizes = np.diff(self._starts, append=samples.height)

    def __len__(self) -> int:
        return len(self._starts)

    def mean(self, column: pl.Series) -> pl.Series:
        values, counts = self._in_order(column), self._sizes
        if column.has_nulls():
            known = ~np.isnan(values)
            values, counts = np.where(known, values, 0), self._count(known)
        with np.errstate(invalid="ignore"):
            return pl.Series(np.add.reduceat(values, self._starts) / counts, nan_to_null=True)

    def max(self, column: pl.Series) -> pl.Series:
        return pl.Series(np.fmax.reduceat(self._in_order(column), self._starts), nan_to_null=True)

    def min(self, column: pl.Series) -> pl.Series:
        return pl.Series(np.fmin.reduceat(self._in_order(column), self._starts), nan_to_null=True)

    def any(self, column: pl.Series) -> pl.Series:
        return pl.Series(np.logical_or.reduceat(self._in_order(column.fill_null(False)), self._starts))

    def count(self, column: pl.Series) -> pl.Series:
        return pl.Series(self._count(self._in_order(column.is_not_null())))

    def distinct(self, column: pl.Series) -> pl.Series:
        """Of a column that is in order within each group."""
        return pl.Series(self._count(self._begins | _differs(self._in_order(column))))

    def first(self, column: pl.Series) -> pl.Series:
        return self._known_at(column, self._starts, np.fmin)

    def last(self, column: pl.Series) -> pl.Series:
        return self._known_at(column, self._starts + self._sizes - 1, np.fmax)

    def rises(self, column: pl.Series) -> pl.Series:
        """How often True follows False."""
        known = self._in_order(column.is_not_null())
        # The group's number and the state in one: it goes up by exactly 1 at a rise.
        state = (4 * self._begins.cumsum() + self._in_order(column.fill_null(False)))[known]
        risen = state[1:][np.diff(state) == 1] // 4 - 1
        return pl.Series(np.bincount(risen, minlength=len(self)), dtype=pl.Float64)

    def _in_order(self, column: pl.Series) -> NDArray[np.generic]:
        return column.to_numpy().take(self._places)

    def _count(self, flags: NDArray[np.generic]) -> NDArray[np.int64]:
        return np.add.reduceat(flags, self._starts, dtype=np.int64)

    def _known_at(self, column: pl.Series, ends: NDArray[np.intp], nearest: np.ufunc) -> pl.Series:
        if not column.has_nulls():
            return column.gather(self._places[ends])
        known = self._in_order(column.is_not_null())
        found = nearest.reduceat(np.where(known, np.arange(len(known)), np.nan), self._starts)
        # Where none is known, any of the group's rows gives the null.
        return column.gather(self._places[np.where(np.isnan(found), ends, found).astype(np.intp)])


def _differs(values: NDArray[np.generic]) -> NDArray[np.bool_]:
    differs: NDArray[np.bool_] = values != np.roll(values, 1)
    return differs


# How, and of which column.
Figure = tuple[Callable[[Groups, pl.Series], pl.Series], str]
_NEVER_NULL = (Groups.any, Groups.count, Groups.distinct, Groups.rises)


def aggregate(samples: pl.DataFrame, series: Sequence[str], figures: Mapping[str, Figure]) -> pl.DataFrame:
    """A row for each series and window, in that order. Most sources leave most columns empty."""
    groups, columns = Groups(samples, series), samples.to_dict()
    figures = {key: (Groups.first, key) for key in (*series, "window")} | dict(figures)
    return pl.DataFrame(
        {
            name: columns[source].clear(len(groups))
            if columns[source].null_count() == samples.height and how not in _NEVER_NULL
            else how(groups, columns[source])
            for name, (how, source) in figures.items()
        }
    )
