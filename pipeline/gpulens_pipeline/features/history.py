"""Features that depend on a GPU's past, with one row of state per GPU.

Each is a recurrence: a running total, a peak, a fading sum or the latest value. A GPU's saved row goes in
front of its new windows, and the recurrence runs on from it. So one pass serves a window of many GPUs or a
month of one, and where batches are cut makes no difference. Nothing is grouped: the scans run down whole
columns, and start again wherever their scope does.
"""

from collections.abc import Callable

import polars as pl

from gpulens_pipeline.batch import NODE, changes

KEY = [*NODE, "gpu_key"]
MEMORY_MS = 86_400_000  # after a day's gap a GPU starts afresh, so older state can go

_FOREVER_MS = 10**10
_PEAK_SPAN = 2**32

Scan = Callable[[str], pl.Expr]


class History:
    """Windows in order per GPU, to which columns are added."""

    def __init__(self, windows: pl.DataFrame, saved: pl.DataFrame) -> None:
        rows = [saved.with_columns(_saved=True)] if saved.height else []
        self._carried: list[str] = []
        frame = pl.concat([*rows, windows.with_columns(_saved=False)], how="diagonal_relaxed")
        self._columns = frame.sort(*KEY, "window").to_dict()
        self.add(_first=changes(KEY) | (pl.col("window").diff() > MEMORY_MS))
        self.scope("gpu", pl.lit(False))

    def add(self, **columns: pl.Expr) -> None:
        """Add columns that need only their own row and what `before` gives."""
        # Each query costs in proportion to the width of its frame, and there are hundreds of both.
        needed = {"_saved", *(name for column in columns.values() for name in column.meta.root_names())}
        narrow = pl.DataFrame({name: self._columns[name] for name in needed}).with_columns(**columns)
        self._columns.update({name: narrow[name] for name in columns})

    def has(self, *names: str) -> bool:
        """Whether any of the columns has a value. Work on a source that no node has can be skipped."""
        return any(name in self._columns and self._columns[name].count() for name in names)

    def add_unknown(self, *names: str) -> None:
        self.add(**dict.fromkeys(names, pl.lit(None, pl.Float64)))

    def carry(self, **scans: Scan) -> None:
        """Add columns whose last value is saved."""
        self._carried += scans
        for name in scans.keys() - self._columns.keys():
            self._columns[name] = pl.Series(name).clear(len(self._columns["_saved"]))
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

    def rows(self) -> pl.DataFrame:
        working = (column for name, column in self._columns.items() if not name.startswith("_"))
        return pl.DataFrame(list(working)).filter(~self._columns["_saved"])

    def state(self) -> pl.DataFrame:
        carried = pl.DataFrame([self._columns[name] for name in (*KEY, "window", *self._carried)])
        return carried.filter(self._columns["_first"].shift(-1, fill_value=True))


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
