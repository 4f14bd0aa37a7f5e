"""Putting rows in order by series and time, without comparing the series' names row by row."""

from collections.abc import Sequence
from functools import reduce

import polars as pl


def series_order(rows: pl.DataFrame, series: Sequence[str], times: Sequence[str]) -> pl.DataFrame:
    """The `place` of each row of a stable sort by `series` and `times`, and whether it `begins` a series."""
    members = rows[list(series)].with_row_index("place").group_by(series).agg("place").sort(series)
    order = members.select("place", number=pl.int_range(pl.len())).explode("place")
    order = order.with_columns(
        rows[list(times)][order["place"]], begins=pl.col("number").diff().ne_missing(0)
    )
    # Nearly always each series came in its order of time, and there is nothing left to sort.
    if order.select((_goes_back(times) & ~pl.col("begins")).any()).item():
        order = order.with_columns(pl.col("place").sort_by("number", *times, maintain_order=True))
    return order[["place", "begins"]]


def _goes_back(times: Sequence[str]) -> pl.Expr:
    def by(later: pl.Expr, name: str) -> pl.Expr:
        now, before = pl.col(name), pl.col(name).shift()
        return (now < before) | ((now == before) & later)

    return reduce(by, reversed(times), pl.lit(False)).fill_null(True)
