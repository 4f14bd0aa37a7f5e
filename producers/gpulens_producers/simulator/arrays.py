"""The shapes that the model computes in.

A tick is the time that one step of the model covers. An array has a value per GPU or node, or a row of
those for each sample of the tick.
"""

import math
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]
Mask = NDArray[np.bool_]
Index = NDArray[np.intp]
Columns = dict[str, Floats | Mask | float]  # by metric name; NaN is unknown
_Scalar = TypeVar("_Scalar", bound=np.generic)


class Groups:
    """Runs of adjacent GPUs, such as nodes or jobs."""

    def __init__(self, sizes: list[int]) -> None:
        self.sizes = np.array(sizes)
        self.first: Index = np.cumsum(self.sizes) - self.sizes
        self.of_gpu: Index = np.repeat(np.arange(len(sizes)), sizes)

    def __len__(self) -> int:
        return len(self.sizes)

    def gpus(self, group: int) -> range:
        return range(self.first[group], self.first[group] + self.sizes[group])

    def sum(self, values: Floats) -> Floats:
        return np.add.reduceat(values, self.first, axis=-1)

    def max(self, values: Floats) -> Floats:
        return np.maximum.reduceat(values, self.first, axis=-1)

    def spread(self, values: NDArray[_Scalar]) -> NDArray[_Scalar]:
        """Give each GPU its group's value."""
        return values.take(self.of_gpu, axis=-1)


class Drift:
    """Standard normal noise that wanders: it forgets its past in about `memory_s`."""

    def __init__(self, rng: np.random.Generator, count: int, memory_s: float, tick_s: float) -> None:
        self._rng = rng
        self._kept = math.exp(-tick_s / memory_s)
        self._values = rng.standard_normal(count)

    def step(self) -> Floats:
        fresh = self._rng.standard_normal(len(self._values))
        self._values = self._kept * self._values + math.sqrt(1 - self._kept**2) * fresh
        return self._values
