"""Distributions kept as a few quantiles, and samples of them that leave little to luck."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gpulens_planner.workload.measures import Floats

_MOST_PIECES = 100
_FEWEST_IN_A_PIECE = 4
_LEAST_SPREAD = 0.3  # either side of the mean, for values that are too few to hide among each other
_CLOSE_ENOUGH = 0.005


@dataclass(frozen=True)
class Curve:
    """A quantile function in pieces, each bent so that it has the mean of the values that it stands for."""

    shares: Floats  # at the pieces' ends, from 0 to 1
    knots: Floats
    means: Floats

    @classmethod
    def fit(cls, values: Floats) -> Self:
        values = np.sort(values) if len(values) else np.zeros(1)
        if len(values) < _FEWEST_IN_A_PIECE:
            ends = np.array([values[0] * (1 - _LEAST_SPREAD), values[-1] * (1 + _LEAST_SPREAD)])
            return cls(np.array([0.0, 1.0]), ends, values.mean(keepdims=True))
        pieces = min(_MOST_PIECES, len(values) // _FEWEST_IN_A_PIECE)
        cuts = np.linspace(0, len(values), pieces + 1).round().astype(int)
        knots = (values[np.maximum(cuts - 1, 0)] + values[np.minimum(cuts, len(values) - 1)]) / 2
        return cls(cuts / len(values), knots, np.add.reduceat(values, cuts[:-1]) / np.diff(cuts))

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        """In rising order, one from each of `count` equally likely ranges."""
        shares = (np.arange(count) + rng.random(count)) / max(count, 1)
        piece = np.searchsorted(self.shares, shares, side="right").clip(1, len(self.means)) - 1
        along = (shares - self.shares[piece]) / np.diff(self.shares)[piece]
        low, high, mean = self.knots[piece], self.knots[piece + 1], self.means[piece]
        bend = (high - mean).clip(1e-9) / (mean - low).clip(1e-9)
        drawn: Floats = low + (high - low) * along**bend
        return drawn


def with_total(values: Floats, weights: Floats, total: float) -> Floats:
    """Scaled so that their weighted sum is `total`.

    A sample's sum strays by its few heaviest, so only those that make up half of it are changed.
    """
    parts = values * weights
    if not (now := parts.sum()) or abs(total / now - 1) < _CLOSE_ENOUGH:
        return values
    order = np.argsort(-parts, kind="stable")
    enough = min(now, max(now / 2, 4 * abs(total - now)))
    heaviest = order[: np.searchsorted(np.cumsum(parts[order]), enough * (1 - 1e-9)) + 1]
    scaled = values.copy()
    scaled[heaviest] *= 1 + (total - now) / parts[heaviest].sum()
    return scaled


def apportion(weights: Floats, count: int, rng: np.random.Generator) -> list[int]:
    """Whole numbers that add up to `count`, each within one of its share."""
    ends = np.floor(np.cumsum(weights) / weights.sum() * count + rng.random()).clip(0, count)
    return np.diff(ends, prepend=0).astype(int).tolist()  # type: ignore[no-any-return]
