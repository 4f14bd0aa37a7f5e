"""What the name of a table's file says.

A commit's file is LANE-NUMBER-PART.parquet. One that housekeeping made from a lane's files is
LANE-NUMBER-STORED_TOKEN_PART.parquet: their last commit, when the newest was stored, and its swap's token.
"""

import re
from pathlib import PurePath
from typing import NamedTuple

_NAME = re.compile(r"[\w-]+/([^/]+)/([\w-]+)-(\d{12})-(?:(\d+)_([0-9a-f]+)_)?\d+\.parquet")


class TableFile(NamedTuple):
    name: str  # within the store, where a glob finds it or will
    path: PurePath  # where to read it now
    day: str  # its folder, such as "date=2026-03-01"
    lane: str
    number: int
    stored_s: int | None  # None for a commit's own file, whose time of change tells
    swap: str | None


def table_file(name: str, path: PurePath) -> TableFile | None:
    """None for a name that gpulens does not give."""
    if match := _NAME.fullmatch(name):
        day, lane, number, stored_s, swap = match.groups()
        return TableFile(name, path, day, lane, int(number), int(stored_s) if stored_s else None, swap)
    return None


def origin(path: PurePath) -> tuple[str, int]:
    """The lane and the last commit of a file that `Store.files` gave."""
    if path.stem.isdecimal():  # its writer died before moving it
        lane, number, _ = path.parent.name.split(".")
    else:
        lane, number, _ = path.stem.rsplit("-", 2)
    return lane, int(number)


def is_merged(path: PurePath) -> bool:
    return "_" in path.stem.rpartition("-")[2]
