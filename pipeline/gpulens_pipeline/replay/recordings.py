"""A store's samples and events, set apart as they were first diagnosed."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import PurePath
from typing import NamedTuple

from gpulens_core.metrics import METRICS
from gpulens_core.store.damage import whole
from gpulens_core.store.footers import extent_of, parts_of, row_groups_of
from gpulens_core.store.lane import Lane
from gpulens_core.store.layout import IMPORT_PREFIX, Store
from gpulens_core.store.names import is_merged, origin
from gpulens_core.store.read import files_between

_TABLES = (*METRICS, "events")
_FILES_AT_A_TIME = 200


class Piece(NamedTuple):
    """One commit's file, or one row group of a merged file."""

    lane: str
    commit: int  # the last
    table: str
    path: PurePath
    offset: int
    commits: tuple[tuple[int, int], ...]  # each with its number of rows
    first: datetime
    last: datetime
    rows: int


@dataclass(frozen=True)
class Recording:
    """One import, or all partitions of one stream. Two may hold the same node at the same time."""

    imported: bool
    pieces: list[Piece]  # by lane and commit

    @property
    def rows(self) -> int:
        return sum(piece.rows for piece in self.pieces)


def recordings(store: Store, since: datetime, until: datetime) -> list[Recording]:
    """Those with rows in that time, in the order in which they were last written to.

    Each has all its earlier events too: they are few, and a hardware fault may be open since long ago.
    """
    groups = defaultdict(list)
    for table in _TABLES:
        first = datetime.min.replace(tzinfo=since.tzinfo) if table == "events" else since
        paths = whole(files_between(store.files(table), first, until))
        for piece in (piece for path in paths for piece in _pieces(table, path)):
            if piece.last >= first and piece.first <= until:
                is_import = piece.lane.startswith(IMPORT_PREFIX)
                groups[piece.lane if is_import else piece.lane.rpartition("-")[0]].append(piece)
    found = [
        Recording(name.startswith(IMPORT_PREFIX), sorted(pieces))
        for name, pieces in groups.items()
        if any(piece.last >= since for piece in pieces)
    ]
    return sorted(found, key=lambda recording: _written_us(store, recording.pieces[-1]))


def in_handfuls(pieces: Sequence[Piece]) -> Iterator[tuple[str, list[Piece]]]:
    """Files of one table, and no more of them than are cheap to have open."""
    for table in _TABLES:
        files = [piece for piece in pieces if piece.table == table]
        for start in range(0, len(files), _FILES_AT_A_TIME):
            yield table, files[start : start + _FILES_AT_A_TIME]


def _pieces(table: str, path: PurePath) -> Iterator[Piece]:
    """From its name and its footer alone."""
    lane, number = origin(path)
    if not is_merged(path):
        extent = extent_of(path)
        yield Piece(lane, number, table, path, 0, ((number, extent.rows),), *extent)
        return
    parts, end = parts_of(path), 0
    for group in row_groups_of(path):
        start, end = end, end + group.rows
        overlaps = (
            (part.commit, min(part.offset + part.rows, end) - max(part.offset, start)) for part in parts
        )
        commits = tuple((commit, rows) for commit, rows in overlaps if rows > 0)
        yield Piece(lane, max(commits)[0], table, path, start, commits, *group)


def _written_us(store: Store, piece: Piece) -> int:
    commit = Lane(store.root, piece.lane).read(piece.commit)
    return commit.time_us if commit else int(piece.last.timestamp() * 1e6)  # its record is pruned
