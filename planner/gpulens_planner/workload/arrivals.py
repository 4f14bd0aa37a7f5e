"""When bursts of jobs begin: by the hour, the weekday, and how busy the day is."""

from bisect import bisect_left
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from gpulens_planner.workload.curves import Curve, with_total
from gpulens_planner.workload.days import Days
from gpulens_planner.workload.dealing import ByHour
from gpulens_planner.workload.measures import DAY_S, HOUR_S, Floats, hourly_counts

_QUIETEST = 0.01  # of the mean rate, so that the busy clock never quite stops
_ROUND = 1000


@dataclass(frozen=True)
class Rhythm:
    """Pauses are measured on a busy clock too, which runs fast when many jobs come and slowly at night."""

    week: Floats  # the rate in each of its 168 hours, against the mean
    burst_days: Days
    work_days: Days
    pauses_s: Curve  # from the end of one burst to the start of the next
    busy_pauses: Curve

    @classmethod
    def fit(cls, clock_s: Floats, opens: NDArray[np.bool], work: Floats) -> Self:
        """From each job's time, whether it opens a burst, and its size times its run time."""
        hour, counts = hourly_counts(clock_s)
        by_hour, by_weekday = _rates(hour % 24, counts, 24), _rates(hour // 24 % 7, counts, 7)
        week = np.outer(by_weekday, by_hour).ravel().clip(_QUIETEST)
        usual, day = np.bincount(hour // 24, week[hour % 168]), (clock_s // DAY_S).astype(int)
        burst_days, work_days = (
            (np.bincount(day, each) / usual.clip(_QUIETEST) * usual.sum() / (each.sum() or 1)).clip(_QUIETEST)
            for each in (opens, work)
        )
        before_s, after_s = clock_s[:-1][opens[1:]], clock_s[1:][opens[1:]]
        busy = _busy_clock(week, burst_days)
        return cls(
            week=week,
            burst_days=Days.fit(burst_days[day.min() :]),
            work_days=Days.fit(work_days[day.min() :]),
            pauses_s=Curve.fit((after_s - before_s).clip(0)),
            busy_pauses=Curve.fit((_read(busy, after_s) - _read(busy, before_s)).clip(0)),
        )

    def starts_s(
        self,
        sizes: Floats,
        lasts_s: Floats,
        holes: int,
        between_s: tuple[float, float],
        rng: np.random.Generator,
    ) -> Floats:
        """For bursts of so many jobs that last so long, one after another, with `holes` turns left empty.

        The pauses are drawn first, so their distribution is right. The busy clock only chooses their order.
        """
        count, (first_s, last_s) = len(lasts_s) + holes - 1, between_s
        free_s = max(last_s - first_s - lasts_s.sum(), 0)
        pauses_s = rng.permutation(with_total(self.pauses_s.draw(count, rng), np.ones(count), free_s))
        # In rounds, or all those that no wish comes near would be left for the end.
        rounds, on_offer = iter(np.array_split(pauses_s, count // _ROUND + 1)), list[float]()
        busy = _busy_clock(self.week, self.burst_days.draw(int(last_s // DAY_S) + 1, rng))
        hours_s = np.arange(len(busy), dtype=float) * HOUR_S
        busy_end, paused_share = _read(busy, np.array(last_s)), free_s / max(last_s - first_s, 1)
        # Each pause takes its share of what is left of the busy clock, so that both run out together.
        wishes = rng.permutation(self.busy_pauses.draw(count, rng)) + 1e-9
        shares = (wishes / np.cumsum(wishes[::-1])[::-1] * paused_share).tolist()
        dealer, starts_s, now_s = ByHour(sizes, self.week), np.zeros(len(lasts_s)), first_s
        # Never the last turn, nor the first if another will do, so that the workload has its full length.
        empty = set((count - 1 - rng.permutation(max(count - 1, holes))[:holes]).tolist())
        for turn, share in enumerate(shares):
            if turn not in empty:
                starts_s[burst := dealer.deal(now_s)] = now_s
                now_s += lasts_s[burst]
            busy_now = np.interp(now_s, hours_s, busy)
            wish_s = np.interp(busy_now + share * (busy_end - busy_now), busy, hours_s)
            on_offer = on_offer or sorted(next(rounds).tolist())
            now_s += _take_nearest(on_offer, float(wish_s - now_s))
        starts_s[dealer.deal(now_s)] = now_s
        return starts_s

    def work_due(self, times_s: Floats, rng: np.random.Generator) -> Floats:
        """The share of all work that has come by each of these times."""
        busy = _busy_clock(self.week, self.work_days.draw(int(times_s.max() // DAY_S) + 1, rng))
        due = _read(busy, times_s)
        shares: Floats = (due - due.min()) / (np.ptp(due) or 1)
        return shares


def _rates(groups: NDArray[np.int64], counts: NDArray[np.int64], size: int) -> Floats:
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
