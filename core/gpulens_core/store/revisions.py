"""The latest revisions of `findings` or `jobs`, at a cost that goes by ids and not by revisions.

Frames are joined with `pl.union`: `pl.concat` would wait for an object store's files one after another.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from pathlib import PurePath

import polars as pl

from gpulens_core.store import disk
from gpulens_core.store.frames import every_row, footer_keys, sizes_of
from gpulens_core.store.names import is_merged
from gpulens_core.tables import SCHEMAS

# A merged file begins with the rows that its others supersede. This key of its footer counts them.
SUPERSEDED_KEY = "gpulens.superseded"
REVISION = pl.col("revision").fill_null(0)
_READ_WHOLE_BYTES = 2**20
_PARTS_AT_ONCE = 16  # each may hold a row group in memory


def newest_revisions(rows: pl.LazyFrame) -> pl.LazyFrame:
    return rows.sort("revision").unique("id", keep="last", maintain_order=True)


def scan_latest(files: Sequence[PurePath], table: str) -> pl.LazyFrame:
    return newest_revisions(pl.union(_contenders(files, table)))


def latest(files: Sequence[PurePath], table: str, *wanted: pl.Expr) -> pl.DataFrame:
    """The latest revisions that pass that filter, which must judge each row alone.

    They are found first, by few columns, and only the files that hold them are read whole.
    """
    parts = [part.with_row_index() for part in _parts(files, table)]
    rows = pl.union(part.with_columns(part=place) for place, part in enumerate(parts))
    passing = rows.filter(True, *wanted).select("id", REVISION, "part", "index")
    found = passing.group_by("id").agg(pl.all().max_by("revision")).collect(engine="streaming")
    if wanted and found.height:
        found = _not_superseded(found, rows)
    found = found.group_by("part").agg("index")
    chosen = (_rows_at(parts, some) for some in found.iter_slices(_PARTS_AT_ONCE))
    return pl.concat([SCHEMAS[table].to_frame(), *chosen]).sort("revision", "id")


def _not_superseded(found: pl.DataFrame, rows: pl.LazyFrame) -> pl.DataFrame:
    """The bound changes nothing, but lets Polars pass over the row groups of earlier days."""
    later = pl.col("revision") > found["revision"].min()
    rivals = rows.filter(later, pl.col("id").is_in(found["id"].implode())).select("id", newest="revision")
    newest = rivals.group_by("id").max().collect(engine="streaming")
    return found.join(newest, "id", "left").filter(~(pl.col("newest") > pl.col("revision")).fill_null(False))


def _rows_at(parts: list[pl.LazyFrame], found: pl.DataFrame) -> pl.DataFrame:
    places: list[tuple[int, list[int]]] = found.rows()
    rows = (parts[place].filter(pl.col("index").is_in(indexes)) for place, indexes in places)
    return pl.union(rows).drop("index").collect(engine="streaming")


def _parts(files: Sequence[PurePath], table: str) -> list[pl.LazyFrame]:
    """The smallest files are read whole now, which costs less than opening them twice."""
    sizes = sizes_of(files)
    by_size = sorted(files, key=sizes.__getitem__)
    count = sum(total <= _READ_WHOLE_BYTES for total in accumulate(map(sizes.__getitem__, by_size)))
    smallest = pl.union(_contenders(by_size[:count], table)).collect().rechunk()
    return [smallest.lazy(), *_contenders(by_size[count:], table)]


def _contenders(files: Sequence[PurePath], table: str) -> list[pl.LazyFrame]:
    """The rows of the files, but for those that a merged one knows to be superseded."""
    counts = dict(zip(files, disk.for_each(files[0], _superseded, files) if files else [], strict=True))
    unmarked = every_row([file for file in files if not counts[file]], table)
    return [unmarked, *(every_row([file], table).slice(count) for file, count in counts.items() if count)]


@lru_cache(maxsize=10_000)  # a file never changes
def _superseded(file: PurePath) -> int:
    return int(footer_keys(file).get(SUPERSEDED_KEY, 0)) if is_merged(file) else 0
