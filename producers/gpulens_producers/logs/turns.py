"""Logs with no index or no timestamps: which GPU a row is, and which of its samples."""

from collections.abc import Iterable, Iterator
from typing import cast

import polars as pl

from gpulens_producers.logs.labels import GPU_KEY
from gpulens_producers.logs.notes import Notes

MAX_TAKING_TURNS = 16
_ROWS_TO_JUDGE = 5000
# These change slowly on one GPU and differ between GPUs; utilization and power do neither.
_STEADY = ("gpu_model", "temperature_c", "memory_used_bytes", "memory_free_bytes", "memory_total_bytes")


class SampleCounter:
    """Counts each GPU's samples across pieces and files."""

    def __init__(self) -> None:
        schema = {"node": pl.String(), "gpu": pl.Int32(), "gpu_uuid": pl.String(), "before": pl.Int64()}
        self._counts = pl.DataFrame(schema=schema)

    def count(self, rows: pl.DataFrame) -> pl.Series:
        """For each row, how many samples of its GPU came before it."""
        counted = (
            rows.select(GPU_KEY)
            .join(self._counts, on=GPU_KEY, how="left", nulls_equal=True, maintain_order="left")
            .with_columns(pl.col("before").fill_null(0) + pl.int_range(pl.len()).over(GPU_KEY))
        )
        totals = pl.concat([self._counts, counted.with_columns(pl.col("before") + 1)])
        self._counts = totals.group_by(GPU_KEY).max()
        return counted["before"]


def with_indices(pieces: Iterable[pl.DataFrame], notes: Notes, gpus: int | None) -> Iterator[pl.DataFrame]:
    """Give an index to the rows of a log that does not say which GPU each is."""
    addresses: dict[str, int] = {}
    held: pl.DataFrame | None = None
    gap_us = None
    for rows in pieces:
        if rows["gpu"].count() or rows["gpu_uuid"].count():
            if rows["gpu"].n_unique() == rows.height > MAX_TAKING_TURNS:  # as from pandas' reset_index
                notes.notice("No GPU index comes twice. If that column counts rows, give --rename index=")
            yield rows
        elif rows["pci_bus_id"].count():
            for address in rows["pci_bus_id"].drop_nulls().unique().sort():
                addresses.setdefault(address, len(addresses))
            yield rows.with_columns(
                gpu=pl.col("pci_bus_id").replace_strict(addresses, default=None).cast(pl.Int32)
            )
        else:
            if gpus is None:
                gpus = _guess_gpus(rows.head(_ROWS_TO_JUDGE), notes)
            if gpus == 1 or "ts" not in rows:
                yield rows.with_columns(gpu=(pl.col("ordinal") % gpus).cast(pl.Int32))
                continue
            gap_us = gap_us or _gap_between_rounds(rows.head(_ROWS_TO_JUDGE))
            rows = rows if held is None else pl.concat([held, rows], how="diagonal")
            rows = _numbered_in_rounds(rows, gpus, gap_us)
            # The last round may go on in the next piece.
            held = rows.filter(pl.col("ordinal") >= (pl.col("ordinal") - pl.col("gpu")).last())
            yield rows.head(rows.height - held.height)
    if held is not None:
        yield held


def _guess_gpus(rows: pl.DataFrame, notes: Notes) -> int:
    rows = rows.filter(pl.col("node") == pl.col("node").first())
    count = _rows_per_round(rows) if "ts" in rows else 1
    if count == 1 or _ticks_are_coarse(rows["ts"]):
        count = _period_of_values(rows)
    if count > 1:
        notes.notice(f"It has no index column, and {count} GPUs seem to take turns; --gpus changes that.")
    return count


def _steps_us(times: pl.Series) -> pl.Series:
    return times.dt.epoch("us").diff().abs()


def _gap_between_rounds(rows: pl.DataFrame) -> float:
    """nvidia-smi reads its GPUs within milliseconds of each other, and then sleeps."""
    sleep_us = _steps_us(rows["ts"]).quantile(1 - 0.5 / MAX_TAKING_TURNS, "higher")
    return cast(float, sleep_us or 0) / 3


def _round(gap_us: float) -> pl.Expr:
    return (pl.col("ts").dt.epoch("us").diff().abs().fill_null(0) > gap_us).cum_sum()


def _rows_per_round(rows: pl.DataFrame) -> int:
    gap_us = _gap_between_rounds(rows)
    sizes = rows.group_by(_round(gap_us), maintain_order=True).len()["len"]
    if sizes.len() > 2:
        sizes = sizes.head(-1)  # the log may stop within a round
    usual = cast(int, sizes.mode().max())
    is_regular = (sizes == usual).sum() >= 0.8 * sizes.len() and usual <= MAX_TAKING_TURNS
    if not is_regular or usual == 1:
        return 1
    # A few slow steps among even ones are pauses of one GPU's logger, and no rounds.
    steps = _steps_us(rows["ts"])
    within = cast(float, steps.filter(steps <= gap_us).median() or 0)
    return usual if within < 0.5e6 else 1


def _ticks_are_coarse(times: pl.Series) -> bool:
    """Whether rows may share a timestamp only because it stops at the second or the minute."""
    steps = _steps_us(times)
    step = steps.filter(steps > 0).min()
    return step in (10**6, 60 * 10**6) and bool((times.dt.epoch("us") % step == 0).all())


def _period_of_values(rows: pl.DataFrame) -> int:
    """N, if each row is far more like the Nth before it than like the one before it."""

    def distance(name: str, lag: int) -> pl.Expr:
        column = pl.col(name)
        if name == "gpu_model":
            return (column != column.shift(lag)).mean()
        return ((column - column.shift(lag)).abs() / column.abs().mean()).mean()

    steady = [name for name in _STEADY if name in rows and rows[name].count()]
    lags = range(1, min(MAX_TAKING_TURNS, rows.height // 4) + 1)
    if not steady or not lags:
        return 1
    totals = (pl.sum_horizontal(distance(name, lag).fill_nan(0) for name in steady) for lag in lags)
    distances = rows.select(total.alias(str(lag)) for lag, total in zip(lags, totals, strict=True)).row(0)
    # Of a period and its multiples, the shortest is wanted.
    limit = min(distances[0] / 4, 2 * min(distances) + 1e-9)
    return next((lag for lag in lags if distances[lag - 1] < limit), 1)


def _numbered_in_rounds(rows: pl.DataFrame, gpus: int, gap_us: float) -> pl.DataFrame:
    """A row's place in its round is its index. A malformed line keeps its place, even a round's first."""
    ordinal, this_round = pl.col("ordinal"), pl.col("round")
    after_previous = pl.col("previous").first().over(this_round) + 1
    if_full = ordinal.last().over(this_round) - gpus + 1
    start = pl.min_horizontal(ordinal.first().over(this_round), pl.max_horizontal(if_full, after_previous))
    first_start = pl.when(this_round == 0).then(ordinal.first() - pl.col("gpu").first()).fill_null(start)
    rows = rows.with_columns(round=_round(gap_us), previous=ordinal.shift(fill_value=-1))
    return rows.with_columns(gpu=((ordinal - first_start) % gpus).cast(pl.Int32)).drop("round", "previous")
