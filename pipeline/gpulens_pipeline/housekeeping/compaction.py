"""Which files to merge. Those of one lane and day are, so that a name still tells a file's origin."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from gpulens_core.store import disk
from gpulens_core.store.names import TableFile
from gpulens_core.store.space import stored_s

SMALL_BYTES = 32 * 2**20
TARGET_BYTES = 128 * 2**20
_MOST_FILES = 3000  # a day of commits, and some seconds of work


def by_day_and_lane(files: Iterable[TableFile]) -> dict[tuple[str, str], list[TableFile]]:
    groups = defaultdict(list)
    for file in files:
        groups[file.day, file.lane].append(file)
    return groups


def merges(files: Iterable[TableFile], today: str, ripe_s: float) -> Iterator[list[TableFile]]:
    """A lane's new files are merged if the oldest was stored before `ripe_s`, and again after their day.

    So a row is written three times in all, however many commits a day has.
    """
    for (day, _), group in by_day_and_lane(files).items():
        wanted = group if day < today else [file for file in group if file.swap is None]
        if len(wanted) < 2:
            continue
        small = [(file, size) for file in wanted if (size := disk.stat(file.path).st_size) < SMALL_BYTES]
        oldest_new = next((file for file, _ in small if file.swap is None), None)
        if oldest_new is None or stored_s(oldest_new) <= ripe_s:
            yield from (run for run in _runs(small) if len(run) > 1)


def _runs(files: list[tuple[TableFile, int]]) -> Iterator[list[TableFile]]:
    run: list[TableFile] = []
    total = 0
    for file, size in files:
        if total + size > TARGET_BYTES or len(run) == _MOST_FILES:
            yield run
            run, total = [], 0
        run.append(file)
        total += size
    yield run
