"""What a table's file says of itself, without its rows being read."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from itertools import accumulate
from pathlib import PurePath
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from gpulens_core.store import disk
from gpulens_core.store.frames import footer_keys
from gpulens_core.store.names import origin

# Under this key a merged file lists its stretches of rows, each with the commit that it came from.
COMMITS_KEY = b"gpulens.commits"
_COUNTS = msgspec.json.Decoder(list[tuple[int, int]])


class Damaged(OSError):
    def __init__(self, path: PurePath) -> None:
        super().__init__(f"{path} is not whole Parquet")
        self.path = path


class Extent(NamedTuple):
    first: datetime
    last: datetime
    rows: int


class Part(NamedTuple):
    """The rows of a file that came from one commit."""

    commit: int
    offset: int
    rows: int


@contextmanager
def parquet(file: PurePath) -> Iterator[Any]:
    """Raises Damaged for a fault in the file's bytes, and OSError for one in getting at them."""
    with disk.opened(file) as source:
        try:
            yield pq.ParquetFile(source, page_checksum_verification=True, pre_buffer=False)
        except (pa.ArrowException, OSError, ValueError, msgspec.DecodeError) as error:
            if isinstance(error, MemoryError) or getattr(error, "errno", None):
                raise
            raise Damaged(file) from error


def extent_of(file: PurePath) -> Extent:
    groups = row_groups_of(file)
    return Extent(min(g.first for g in groups), max(g.last for g in groups), sum(g.rows for g in groups))


def row_groups_of(file: PurePath) -> list[Extent]:
    with parquet(file) as opened:
        footer = opened.metadata
        column = footer.schema.names.index("ts")
        groups = map(footer.row_group, range(footer.num_row_groups))
        times = [(group.column(column).statistics, group.num_rows) for group in groups]
        return [Extent(each.min, each.max, rows) for each, rows in times]


def parts_of(file: PurePath) -> list[Part]:
    with parquet(file) as opened:
        return parts_in(opened.metadata, file)


def rows_up_to(merged: PurePath, commit: int) -> int:
    """How many of its rows came with that commit or before."""
    listed = footer_keys(merged).get(COMMITS_KEY.decode(), "[]")
    return sum(rows for number, rows in _COUNTS.decode(listed) if number <= commit)


def parts_in(footer: Any, file: PurePath) -> list[Part]:
    if (listed := (footer.metadata or {}).get(COMMITS_KEY)) is None:
        return [Part(origin(file)[1], 0, footer.num_rows)]
    counts = _COUNTS.decode(listed)
    ends = accumulate(rows for _, rows in counts)
    parts = [Part(commit, end - rows, rows) for (commit, rows), end in zip(counts, ends, strict=True)]
    if sum(part.rows for part in parts) != footer.num_rows:
        raise ValueError("its commits' rows do not add up")
    return parts
