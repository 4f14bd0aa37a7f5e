"""Which files to merge. Those of one lane and day are, so that a name still tells a file's origin."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from gpulens_core.store import disk
from gpulens_core.store.frames import TINY_BYTES
from gpulens_core.store.names import TableFile
from gpulens_core.store.space import stored_s

SMALL_BYTES = 32 * 2**20
TARGET_BYTES = 128 * 2**20
_MOST_FILES = 3000  # a day of commits, and some seconds of work
_CROWD_FILES = 12  # of tiny ones: larger are a busy worker's, which has no CPU to spare


def by_day_and_lane(files: Iterable[TableFile]) -> dict[tuple[str, str], list[TableFile]]:
    groups = defaultdict(list)
    for file in files:
        groups[file.day, file.lane].append(file)
    return groups


def merges(
    files: Iterable[TableFile], today: str, ripe_s: float, *, early: bool
) -> Iterator[list[TableFile]]:
    """A lane's new files are merged if the oldest was stored before `ripe_s`, and again after their day.

    With `early`, a crowd of tiny ones does not wait, and what they became is later merged by the hour.
    """
    for (day, _), group in by_day_and_lane(files).items():
        new = [file for file in group if file.swap is None]
        choices = [group] if day < today else [*(_past_hours(group) if early else ()), new]
        for wanted in (each for each in choices if len(each) > 1):
            small = [(file, size) for file in wanted if (size := disk.stat(file.path).st_size) < SMALL_BYTES]
            waiting = [(file, size) for file, size in small if file.swap is None]
            if not waiting or stored_s(waiting[0][0]) <= ripe_s or (early and _is_crowd(waiting)):
                yield from (run for run in _runs(small) if len(run) > 1)


def _is_crowd(files: list[tuple[TableFile, int]]) -> bool:
    return len(files) >= _CROWD_FILES and sum(size for _, size in files) < len(files) * TINY_BYTES


def _past_hours(files: list[TableFile]) -> list[list[TableFile]]:
    """The merged files by the hour in which they were stored. The last may have more on their way."""
    hours = defaultdict(list)
    for file in files:
        if file.stored_s is not None:
            hours[file.stored_s // 3600].append(file)
    return [hours[hour] for hour in sorted(hours)[:-1]]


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
