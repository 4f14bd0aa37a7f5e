"""Runs that seldom change, in compressed pages, so that saving them costs only the pages that have."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import polars as pl

from gpulens_core.tables import conform
from gpulens_pipeline.ledger.runs import RUNS
from gpulens_pipeline.packed_rows import encode_rows

PAGE_RUNS = 2048
_SCHEMA = pl.Schema({"runs": pl.Binary})


class _Page(NamedTuple):
    packed: bytes
    keys: pl.Series  # hashes of the ids, which are never saved
    oldest_us: int

    @classmethod
    def of(cls, runs: pl.DataFrame, packed: bytes = b"") -> Self:
        return cls(packed or encode_rows(runs), runs["id"].hash(), runs.select(pl.min("heard_us")).item())

    def read(self) -> pl.DataFrame:
        return conform(pl.read_parquet(self.packed), RUNS)


class Shelf:
    def __init__(self, saved: pl.DataFrame | None = None) -> None:
        pages = () if saved is None else saved["runs"]
        self._pages = [_Page.of(pl.read_parquet(each, columns=["id", "heard_us"]), each) for each in pages]

    def __len__(self) -> int:
        return sum(len(page.keys) for page in self._pages)

    def put(self, runs: pl.DataFrame) -> None:
        if not runs.height:
            return
        if self._pages and len(self._pages[-1].keys) < PAGE_RUNS:
            runs = pl.concat([self._pages.pop().read(), runs])
        self._pages += map(_Page.of, runs.iter_slices(PAGE_RUNS))

    def take(self, ids: pl.Series) -> list[pl.DataFrame]:
        if not (self._pages and len(ids)):
            return []
        keys = pl.concat([page.keys for page in self._pages])
        ends = pl.Series([len(page.keys) for page in self._pages]).cum_sum()
        homes = ends.search_sorted(keys.is_in(ids.hash().implode()).arg_true(), side="right")
        return self._take(homes.unique(), pl.col("id").is_in(ids.implode()))

    def take_older(self, heard_us: float, slack_us: int = 0) -> list[pl.DataFrame]:
        """Runs may stay for `slack_us` longer, so that a page is not packed anew for each."""
        homes = [number for number, page in enumerate(self._pages) if page.oldest_us < heard_us - slack_us]
        return self._take(homes, pl.col("heard_us") < heard_us)

    def look_up(self, wanted: pl.Expr, *columns: pl.Expr) -> list[pl.DataFrame]:
        return [
            pl.scan_parquet(page.packed).filter(wanted).select(columns).collect(engine="in-memory")
            for page in self._pages
        ]

    def _take(self, homes: Iterable[int], wanted: pl.Expr) -> list[pl.DataFrame]:
        """What is left of those pages is put back, so that all pages but the last stay full."""
        opened = [self._pages.pop(number).read() for number in sorted(homes, reverse=True)]
        if not opened:
            return []
        runs = pl.concat(reversed(opened))
        self.put(runs.filter(~wanted))
        return [runs.filter(wanted)]

    def state(self) -> pl.DataFrame:
        return pl.DataFrame([[page.packed for page in self._pages]], _SCHEMA, orient="col")
