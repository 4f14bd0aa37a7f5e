"""Features that depend on a GPU's past, with one row of state per GPU.

Each is a recurrence: a running total, a peak, a fading sum or the latest value. A GPU's saved row goes in
front of its new windows, and the recurrence runs on from it. So one pass serves a window of many GPUs or a
month of one, and where batches are cut makes no difference. Nothing is grouped: the scans run down whole
columns, and start again wherever their scope does.
"""

from collections.abc import Callable, Hashable, Iterable
from functools import lru_cache

import polars as pl

from gpulens_pipeline.batch import NODE, changes
from gpulens_pipeline.features.stages import Stages

KEY = [*NODE, "gpu_key"]
MEMORY_MS = 86_400_000  # after a day's gap a GPU starts afresh, so older state can go

_FOREVER_MS = 10**10
_PEAK_SPAN = 2**32

Scan = Callable[[str], pl.Expr]


def unfold(
    describe: Callable[..., None], windows: pl.DataFrame, saved: pl.DataFrame, *arguments: Hashable
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The windows with the columns that `describe(history, *arguments)` adds, and the state to save."""
    present = frozenset([*(column.name for column in windows if column.count()), *saved.columns])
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
        self._carried += scans
        self.add(**{name: scan(name) for name, scan in scans.items()})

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
        parts = [saved.with_columns(_saved=True)] if saved.height else []
        frame = pl.concat([*parts, windows.with_columns(_saved=False)], how="diagonal_relaxed")
        unsaved = {name: pl.Series(name).clear(frame.height) for name in self._carried}
        order = frame.select(pl.arg_sort_by(*KEY, "window")).to_series()
        columns = self._stages.run(unsaved | _rows_at(frame, order).to_dict())
        added = (column for name, column in columns.items() if not name.startswith("_"))
        carried = (columns[name] for name in (*KEY, "window", *self._carried))
        last = columns["_first"].shift(-1, fill_value=True)
        return _rows_at(added, (~columns["_saved"]).arg_true()), _rows_at(carried, last.arg_true())


def _rows_at(columns: Iterable[pl.Series], places: pl.Series) -> pl.DataFrame:
    """Most sources leave most columns empty, and those need no copying."""
    columns = list(columns)
    filled = pl.DataFrame([column for column in columns if column.count()])[places].to_dict()
    empty = {column.dtype: column for column in columns if column.name not in filled}
    empty = {dtype: column.clear(len(places)) for dtype, column in empty.items()}
    return pl.DataFrame(
        [filled[each.name] if each.name in filled else empty[each.dtype].alias(each.name) for each in columns]
    )


def _resume(name: str, value: pl.Expr) -> pl.Expr:
    return pl.when("_saved").then(pl.col(name)).otherwise(value)


def before(name: str, scope: str = "gpu") -> pl.Expr:
    """A carried column's value in the previous window."""
    return pl.when(~pl.col(f"_start_{scope}")).then(pl.col(name).shift())


def keep(value: pl.Expr) -> Scan:
    """The value itself, so that the next window can look back at it."""
    return lambda name: _resume(name, value)


def latest(value: pl.Expr, scope: str = "gpu") -> Scan:
    """The last value that was not null."""

    def scan(name: str) -> pl.Expr:
        values, stretch = _resume(name, value), pl.col(f"_stretch_{scope}")
        return pl.when(pl.when(values.is_not_null()).then(stretch).forward_fill() == stretch).then(
            values.forward_fill()
        )

    return scan


def total(value: pl.Expr, scope: str = "gpu") -> Scan:
    """A running sum, in thousandths, because whole numbers add up alike in any order."""

    def scan(name: str) -> pl.Expr:
        values = (_resume(name, value).fill_null(0) * 1000).round().cast(pl.Int64)
        sums = values.cum_sum()
        return (sums - pl.when(f"_start_{scope}").then(sums - values).forward_fill()) / 1000

    return scan


def peak(value: pl.Expr, scope: str = "gpu", step: float = 0.125) -> Scan:
    """The highest value so far, to the nearest `step`. Values lie between 0 and 2**32 steps."""

    def scan(name: str) -> pl.Expr:
        floor = pl.col(f"_stretch_{scope}") * _PEAK_SPAN
        steps = (_resume(name, value) / step).round().cast(pl.Int64).fill_null(-1)
        highest = (floor + steps).cum_max() - floor
        return pl.when(highest >= 0).then(highest * step)

    return scan


def faded(value: pl.Expr, half_life_s: int, scope: str = "gpu") -> Scan:
    """A running sum in which each value counts half as much after every `half_life_s`."""
    return lambda name: (
        _resume(name, value)
        .cast(pl.Float64)
        .fill_null(0)
        .ewm_sum_by(f"_time_{scope}", half_life=f"{half_life_s * 1000}i")
    )


def faded_mean(
    history: History, name: str, value: pl.Expr, weight: pl.Expr, half_life_s: int, scope: str = "gpu"
) -> None:
    """Add the fading mean of `value`, and `{name}_weight`. The mean stands still while nothing has weight."""
    weight = pl.when(value.is_not_null()).then(weight)
    history.carry(
        **{
            f"{name}_sum": faded(value * weight, half_life_s, scope),
            f"{name}_weight": faded(weight, half_life_s, scope),
        }
    )
    mean = pl.when(weight > 0).then(pl.col(f"{name}_sum") / pl.col(f"{name}_weight"))
    history.carry(**{name: latest(mean, scope)})
