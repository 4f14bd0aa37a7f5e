"""Busy and quiet days and weeks, as factors about 1."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gpulens_planner.workload.curves import Curve
from gpulens_planner.workload.measures import Floats, correlation, ranks


@dataclass(frozen=True)
class Swings:
    factors: Curve
    persistence: float  # how far one takes after the last

    @classmethod
    def fit(cls, factors: Floats) -> Self:
        alike = correlation(ranks(factors[:-1]), ranks(factors[1:])) or 0
        return cls(Curve.fit(factors), min(max(alike, 0), 0.99))

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        mood = rng.normal(size=count)
        for at in range(1, count):
            mood[at] = self.persistence * mood[at - 1] + np.sqrt(1 - self.persistence**2) * mood[at]
        return self.factors.draw(count, rng)[mood.argsort().argsort()]


@dataclass(frozen=True)
class Days:
    """Weeks are kept apart, since a heavy day is often made up for by the next."""

    weeks: Swings
    within_a_week: Swings

    @classmethod
    def fit(cls, factors: Floats) -> Self:
        weekly = _weekly(factors)
        return cls(Swings.fit(weekly[: max(len(factors) - 6, 1) : 7]), Swings.fit(factors / weekly))

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        days = self.within_a_week.draw(count, rng)
        return days / _weekly(days) * self.weeks.draw(count // 7 + 1, rng).repeat(7)[:count]


def _weekly(factors: Floats) -> Floats:
    """For each day, the mean of its week."""
    week = np.arange(len(factors)) // 7
    return (np.bincount(week, factors) / np.bincount(week))[week]
