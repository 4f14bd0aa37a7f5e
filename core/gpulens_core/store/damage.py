"""Telling a damaged Parquet file from a whole one, at the cost of reading its last bytes."""

import logging
from collections.abc import Iterable
from functools import cache
from pathlib import PurePath

from gpulens_core.store import disk
from gpulens_core.text import printable

log = logging.getLogger(__name__)


def is_whole(path: PurePath) -> bool:
    """False for a file that is missing, emptied, cut short or overwritten. Damage within it does not show."""
    return disk.tail(path, 4) == b"PAR1"


def whole(files: Iterable[PurePath]) -> list[PurePath]:
    """Without the damaged ones, which are named in the log. A missing one stays, to fail its reader."""
    paths, kept = list(files), []
    for path, looks_whole in zip(
        paths, disk.for_each(paths[0], is_whole, paths) if paths else [], strict=True
    ):
        if looks_whole or not disk.exists(path):
            kept.append(path)
        else:
            report_damaged(path)
    return kept


@cache
def report_damaged(path: PurePath) -> None:
    """Once in a process."""
    log.warning(
        printable(f"{path} is damaged, and its rows are left out. Restore it from a backup, or delete it.")
    )
