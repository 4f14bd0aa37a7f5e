"""When bursts of jobs begin: by the hour, the weekday, and how busy the day is."""

import itertools
import math
from bisect import bisect_left, insort
from dataclasses import dataclass
from typing import Self

import numpy as np

from gpulens_planner.workload.curves import Curve, with_total
from gpulens_planner.workload.measures import DAY_S, HOUR_S, Floats, correlation, hourly_counts, ranks

_QUIETEST = 0.01  # of the mean rate, so that the busy clock never quite stops
_HANDS = 20  # a dealer chooses among the next twentieth of the bursts


@dataclass(frozen=True)
class Rhythm:
    """Pauses are measured on a busy clock too, which runs fast when many jobs come and slowly at night."""

    week: Floats  # the rate in each of its 168 hours, against the mean
    days: Curve  # a day's rate, against the usual for its weekday
    persistence: float  # the correlation of that from one day to the next
    pauses_s: Curve  # from the end of one burst to the start of the next
    busy_pauses: Curve

    @classmethod
    def fit(cls, clock_s: Floats, starts_s: Floats, ends_s: Floats) -> Self:
        """From the times of all jobs, and of each burst's first and last."""
        hour, counts = hourly_counts(clock_s)
        by_hour, by_weekday = _rates(hour % 24, counts, 24), _rates(hour // 24 % 7, counts, 7)
        week = np.outer(by_weekday, by_hour).ravel().clip(_QUIETEST)
        usual = np.bincount(hour // 24, week[hour % 168])
        bursts = np.bincount((starts_s // DAY_S).astype(int), minlength=len(usual))
        days = (bursts / usual.clip(_QUIETEST) * usual.sum() / bursts.sum()).clip(_QUIETEST)
        busy = _busy_clock(week, days)
        busy_at_starts, busy_at_ends = (_read(busy, times_s) for times_s in (starts_s[1:], ends_s[:-1]))
        days = days[hour[0] // 24 :]
        return cls(
            week=week,
            days=Curve.fit(days),
            persistence=max(correlation(ranks(days[:-1]), ranks(days[1:])) or 0, 0),
            pauses_s=Curve.fit((starts_s[1:] - ends_s[:-1]).clip(0)),
            busy_pauses=Curve.fit((busy_at_starts - busy_at_ends).clip(0)),
        )

    def starts_s(
        self, sizes: Floats, lasts_s: Floats, first_s: float, last_s: float, rng: np.random.Generator
    ) -> Floats:
        """For bursts of so many jobs that last so long, one after another between those times.

        The pauses are drawn first, so their distribution is right. The busy clock only chooses their order.
        """
        count = len(lasts_s) - 1
        free_s = max(last_s - first_s - lasts_s.sum(), 0)
        pauses_s = sorted(with_total(self.pauses_s.draw(count, rng), np.ones(count), free_s).tolist())
        busy = _busy_clock(self.week, self._draw_days(int(last_s // DAY_S) + 1, rng))
        hours_s = np.arange(len(busy), dtype=float) * HOUR_S
        busy_end, paused_share = _read(busy, np.array(last_s)), free_s / max(last_s - first_s, 1)
        # Each pause takes its share of what is left of the busy clock, so that both run out together.
        wishes = rng.permutation(self.busy_pauses.draw(count, rng)) + 1e-9
        shares = (wishes / np.cumsum(wishes[::-1])[::-1] * paused_share).tolist()
        dealer, starts_s, now_s = _Dealer(sizes, self.week), np.zeros(len(lasts_s)), first_s
        for share in shares:
            starts_s[burst := dealer.deal(now_s)] = now_s
            now_s += lasts_s[burst]
            busy_now = np.interp(now_s, hours_s, busy)
            wish_s = np.interp(busy_now + share * (busy_end - busy_now), busy, hours_s)
            now_s += _take_nearest(pauses_s, float(wish_s - now_s))
        starts_s[dealer.deal(now_s)] = now_s
        return starts_s

    def _draw_days(self, count: int, rng: np.random.Generator) -> Floats:
        mood, steps = rng.normal(size=count), np.sqrt(1 - min(self.persistence, 0.99) ** 2)
        for day in range(1, count):
            mood[day] = self.persistence * mood[day - 1] + steps * mood[day]
        return self.days.draw(count, rng)[mood.argsort().argsort()]


class _Dealer:
    """Deals large bursts to the hours that lack jobs. Left to chance, a few would hide the daily cycle."""

    def __init__(self, sizes: Floats, week: Floats) -> None:
        self._deck = zip(sizes.tolist(), itertools.count())
        self._hand = sorted(itertools.islice(self._deck, len(sizes) // _HANDS))
        self._shares = (week.reshape(7, 24).sum(axis=0) / week.sum()).tolist()
        self._dealt = [0.0] * 24
        self._total = float(sizes.sum())

    def deal(self, now_s: float) -> int:
        if (drawn := next(self._deck, None)) is not None:
            insort(self._hand, drawn)
        hour = int(now_s // HOUR_S % 24)
        soon = sum(self._dealt) + self._total / _HANDS
        due = [share * soon - dealt for share, dealt in zip(self._shares, self._dealt, strict=True)]
        # One that is too large for any hour must not be left for the end.
        most = math.inf if due[hour] == max(due) else 2 * due[hour]
        size, burst = self._hand.pop(max(bisect_left(self._hand, (most, 0)) - 1, 0))
        self._dealt[hour] += size
        return burst


def _rates(groups: np.ndarray, counts: np.ndarray, size: int) -> Floats:
    """Each group's mean count against the whole's; 1 for a group that the trace does not cover."""
    times = np.bincount(groups, minlength=size)
    return np.where(times, np.bincount(groups, counts, size) / times.clip(1) / counts.mean(), 1)


def _busy_clock(week: Floats, days: Floats) -> Floats:
    """What it reads at the start of each hour."""
    return np.cumsum([0, *(np.resize(week, 24 * len(days)) * days.repeat(24))])


def _read(busy: Floats, times_s: Floats) -> Floats:
    return np.asarray(np.interp(times_s / HOUR_S, np.arange(len(busy)), busy))


def _take_nearest(rising: list[float], wanted: float) -> float:
    at = bisect_left(rising, wanted)
    if at == len(rising) or (at and wanted - rising[at - 1] < rising[at] - wanted):
        at -= 1
    return rising.pop(at)
