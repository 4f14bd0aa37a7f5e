"""Which burst comes when. Left to chance, a few large ones would hide the daily cycle and swamp a week."""

import math
from bisect import bisect_left, insort
from collections.abc import Iterable
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from gpulens_planner.workload.measures import HOUR_S, Floats

_HANDS = 20  # the choice is among the next twentieth of a deck


class Deck:
    """Bursts in a random order, each with its weight."""

    def __init__(self, weights: Floats, bursts: Iterable[int]) -> None:
        self._rest = zip(weights.tolist(), bursts, strict=True)
        self._hand = sorted(islice(self._rest, len(weights) // _HANDS))

    def deal(self, due: float) -> tuple[float, int]:
        """The heaviest that leaves no more over than is now due, or else the lightest."""
        if drawn := next(self._rest, None):
            insort(self._hand, drawn)
        return self._hand.pop(max(bisect_left(self._hand, (2 * due, 0)) - 1, 0))


class ByHour:
    """Deals large bursts to the hours of the day that lack jobs."""

    def __init__(self, sizes: Floats, week: Floats) -> None:
        self._deck = Deck(sizes, range(len(sizes)))
        self._shares = (week.reshape(7, 24).sum(axis=0) / week.sum()).tolist()
        self._dealt = [0.0] * 24
        self._ahead = float(sizes.sum()) / _HANDS

    def deal(self, now_s: float) -> int:
        hour, soon = int(now_s // HOUR_S % 24), sum(self._dealt) + self._ahead
        due = [share * soon - dealt for share, dealt in zip(self._shares, self._dealt, strict=True)]
        # One that is too large for any hour must not be left for the end.
        size, burst = self._deck.deal(math.inf if due[hour] == max(due) else due[hour])
        self._dealt[hour] += size
        return burst


def by_work(
    sizes: NDArray[np.int64], work: Floats, due: Floats, rng: np.random.Generator
) -> NDArray[np.int64]:
    """For each burst, another of as many jobs whose place it takes, so that work comes as it is `due`.

    `due` is the share of all work that is to have come by each burst's time. Real users hold back when
    the queue is long, so their work is steadier than their jobs in a random order would be.
    """
    shuffled = rng.permutation(len(sizes))
    alike = {size: shuffled[sizes[shuffled] == size] for size in np.unique(sizes).tolist()}
    decks = {size: Deck(work[bursts], bursts.tolist()) for size, bursts in alike.items()}
    places, due, done = np.zeros(len(sizes), dtype=np.int64), due * work.sum(), 0.0
    for place in np.argsort(due, kind="stable").tolist():
        weight, burst = decks[sizes[place]].deal(due[place] - done)
        places[burst], done = place, done + weight
    return places
