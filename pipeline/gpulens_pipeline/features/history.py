"""Features that depend on a GPU's past, with one row of state per GPU.

Each is a recurrence: a running total, a peak, a fading sum or the latest value. A GPU's saved row goes in
front of its new windows, and the recurrence runs on from it. So one pass serves a window of many GPUs or a
month of one, and where batches are cut makes no difference. Nothing is grouped: the scans run down whole
columns, and start again wherever their scope does.
"""

from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import NamedTuple

import polars as pl

from gpulens_pipeline.batch import NODE, changes, empty_columns, rows_at
from gpulens_pipeline.features.stages import Stages

KEY = [*NODE, "gpu_key"]
MEMORY_MS = 86_400_000  # after a day's gap a GPU starts afresh, so older state can go

_FOREVER_MS = 10**10
_PEAK_SPAN = 2**32


class Scan(NamedTuple):
    value: pl.Expr
    run: Callable[[pl.Expr], pl.Expr]  # down the values, each GPU's saved result first
    reads_twice: bool = False


def unfold(
    describe: Callable[..., None], windows: pl.DataFrame, saved: pl.DataFrame, *arguments: Hashable
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The windows with the columns that `describe(history, *arguments)` adds, and the state to save."""
    present = frozenset(windows.columns).difference(empty_columns(windows)).union(saved.columns)
    return _described(describe, present, *arguments).run(windows, saved)


@lru_cache(maxsize=64)  # building the expressions takes longer than running them on a partition's step
def _described(describe: Callable[..., None], present: frozenset[str], *arguments: Hashable) -> "History":
    history = History(present)
    describe(history, *arguments)
    return history


class History:
    """The columns to add to windows that are in order per GPU."""

    def __init__(self, present: frozenset[str]) -> None:
        self._present = present
        self._carried: list[str] = []
        self._stages = Stages()
        self.add(_first=changes(KEY) | (pl.col("window").diff() > MEMORY_MS))
        self.scope("gpu", pl.lit(False))

    def add(self, **columns: pl.Expr) -> None:
        """Add columns that need only their own row and what `before` gives."""
        self._stages.add(columns)

    def has(self, *names: str) -> bool:
        """Whether any is measured or carried. Work on a source that no node has can be skipped."""
        return not self._present.isdisjoint(names)

    def add_unknown(self, *names: str) -> None:
        self.add(**dict.fromkeys(names, pl.lit(None, pl.Float64)))

    def carry(self, **scans: Scan) -> None:
        """Add columns whose last value is saved."""
        assert not any(self._stages.reads(name) for name in scans), "read before it is carried"
        self._carried += scans
        values = {name: pl.when("_saved").then(name).otherwise(scan.value) for name, scan in scans.items()}
        # Polars would work an expression out again at each use.
        twice = [name for name, scan in scans.items() if scan.reads_twice]
        self.add(**{f"_into_{name}": values[name] for name in twice})
        values |= {name: pl.col(f"_into_{name}") for name in twice}
        self.add(**{name: scan.run(values[name]) for name, scan in scans.items()})

    def scope(self, name: str, restart: pl.Expr, longest_step_s: pl.Expr | int = MEMORY_MS // 1000) -> None:
        """Name the stretches between the rows where `restart` holds.

        A short `longest_step_s` makes sums fade more slowly where samples are far apart.
        """
        self.add(**{f"_start_{name}": pl.col("_first") | restart.fill_null(False)})
        start = pl.col(f"_start_{name}")
        step = (
            pl.when(start).then(_FOREVER_MS).otherwise(pl.col("window").diff().clip(0, longest_step_s * 1000))
        )
        self.add(**{f"_stretch_{name}": start.cast(pl.Int64).cum_sum(), f"_time_{name}": step.cum_sum()})

    def run(self, windows: pl.DataFrame, saved: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        saved, resting = _concerned(saved, windows)
        frame = _interleaved(saved, windows, self._carried)
        unknown, present = pl.Series().clear(frame.height), set(frame.columns)
        frame = frame.hstack([unknown.alias(name) for name in self._carried if name not in present])
        frame = self._stages.run(frame)
        shown = [name for name in frame.columns if not name.startswith("_")]
        last = frame["_first"].shift(-1, fill_value=True)
        state = frame[[*KEY, "window", *self._carried]].filter(last)
        if resting.height:
            state = pl.concat([state, resting], how="diagonal_relaxed").select(state.columns)
        return frame[shown].filter(~frame["_saved"]), state


def _interleaved(saved: pl.DataFrame, windows: pl.DataFrame, carried: list[str]) -> pl.DataFrame:
    """Each GPU's saved row, then its windows. There a carried column is junk until its scan fills it."""
    only_saved = sorted(set(carried).intersection(saved.columns).difference(windows.columns))
    parts = [saved.drop(only_saved).with_columns(_saved=True)] if saved.height else []
    frame = pl.concat([*parts, windows.with_columns(_saved=False)], how="diagonal_relaxed")
    places = frame.select(pl.arg_sort_by(*KEY, "window")).to_series()
    frame = rows_at(frame, places)
    if not (saved.height and only_saved):
        return frame
    # Nulls there would make the copy several times slower.
    return frame.hstack(rows_at(saved[only_saved], places.clip(upper_bound=saved.height - 1)))


def _concerned(saved: pl.DataFrame, windows: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The saved rows that the windows follow on from, and the others. Nodes close theirs at odd times."""
    if not saved.height:
        return saved, saved
    key = pl.struct(KEY).hash()  # a false match only costs a little work
    concerned = saved.select(key).to_series().is_in(windows.select(key).to_series().implode())
    if concerned.mean() > 0.9:  # type: ignore[operator]
        return saved, saved.clear()
    return saved.filter(concerned), saved.filter(~concerned)


def before(name: str, scope: str = "gpu") -> pl.Expr:
    """A carried column's value in the previous window."""
    return pl.when(~pl.col(f"_start_{scope}")).then(pl.col(name).shift())


def keep(value: pl.Expr) -> Scan:
    """The value itself, so that the next window can look back at it."""
    return Scan(value, lambda values: values)


def latest(value: pl.Expr, scope: str = "gpu") -> Scan:
    """The last value that was not null."""

    def run(values: pl.Expr) -> pl.Expr:
        stretch = pl.col(f"_stretch_{scope}")
        return pl.when(pl.when(values.is_not_null()).then(stretch).forward_fill() == stretch).then(
            values.forward_fill()
        )

    return Scan(value, run, reads_twice=True)


def total(value: pl.Expr, scope: str = "gpu") -> Scan:
    """A running sum, in thousandths, because whole numbers add up alike in any order."""

    def run(values: pl.Expr) -> pl.Expr:
        sums = (values.fill_null(0) * 1000).round().cast(pl.Int64).cum_sum()
        return (sums - pl.when(f"_start_{scope}").then(sums.shift(fill_value=0)).forward_fill()) / 1000

    return Scan(value, run, reads_twice=True)


def peak(value: pl.Expr, scope: str = "gpu", step: float = 0.125) -> Scan:
    """The highest value so far, to the nearest `step`. Values lie between 0 and 2**32 steps."""

    def run(values: pl.Expr) -> pl.Expr:
        floor = pl.col(f"_stretch_{scope}") * _PEAK_SPAN
        highest = (floor + (values / step).round().cast(pl.Int64).fill_null(-1)).cum_max() - floor
        return pl.when(highest >= 0).then(highest * step)

    return Scan(value, run, reads_twice=True)


def faded(value: pl.Expr, half_life_s: int, scope: str = "gpu") -> Scan:
    """A running sum in which each value counts half as much after every `half_life_s`."""
    clock, half_life = f"_time_{scope}", f"{half_life_s * 1000}i"
    return Scan(
        value, lambda values: values.cast(pl.Float64).fill_null(0).ewm_sum_by(clock, half_life=half_life)
    )


def faded_mean(
    history: History, name: str, value: pl.Expr, weight: pl.Expr, half_life_s: int, scope: str = "gpu"
) -> None:
    """Add the fading mean of `value`, and `{name}_weight`. The mean stands still while nothing has weight."""
    if not value.meta.is_column():
        history.add(**{f"_value_{name}": value})
        value = pl.col(f"_value_{name}")
    history.add(**{f"_weight_{name}": pl.when(value.is_not_null()).then(weight)})
    weight = pl.col(f"_weight_{name}")
    history.carry(
        **{
            f"{name}_sum": faded(value * weight, half_life_s, scope),
            f"{name}_weight": faded(weight, half_life_s, scope),
        }
    )
    mean = pl.when(weight > 0).then(pl.col(f"{name}_sum") / pl.col(f"{name}_weight"))
    history.carry(**{name: latest(mean, scope)})
