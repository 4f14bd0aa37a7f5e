"""The commit protocol: stage the files, create the lane's next record if it is absent, move the files.

Creating the record is the commit. Whoever finds a staging folder can tell its fate from the record of
its number: the files belong in place if the record bears its token, and are rubbish if it bears another.
"""

import re
import secrets
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePath
from typing import Annotated, TypeVar

import msgspec

from gpulens_core.errors import UserError
from gpulens_core.store import disk

BOOKS = "_gpulens"  # Hive and Spark pass over a name that starts with an underscore
_RECORDS_PER_FOLDER = 10_000
_STAGING_NAME = re.compile(r"([\w-]+)\.(\d+)\.(\w+)")

T = TypeVar("T")
StorePath = Annotated[str, msgspec.Meta(pattern=r"^[\w=-]+(/[\w=-]+)+\.\w+$")]


class CommitLost(Exception):
    """Nothing was committed: another writer took the number, or the staged files are gone."""


class Snapshot(msgspec.Struct, frozen=True):
    """Which commit saved the state that a new owner starts from."""

    number: int
    offset: int
    version: int


class Swap(msgspec.Struct, frozen=True):
    """A replacement of files that is under way: see swaps.py."""

    number: int
    token: str
    since_us: int  # when it took its latest step
    placed: bool = False


class Commit(msgspec.Struct, frozen=True, omit_defaults=True):
    """A commit record. Fields are only ever added, and a reader skips those that it does not know."""

    number: int
    token: str  # tells apart the writers that tried for this number
    time_us: int
    files: tuple[StorePath, ...] = ()
    offset: int = 0  # the first record of the partition that is not in the store yet
    newest_us: int = 0  # the latest arrival among the records read
    snapshot: Snapshot | None = None
    unreplayed: tuple[int, ...] = ()  # commits whose windows the state may close a second time
    abandons: bool = False  # it only takes the number from a writer that seems dead
    swaps: tuple[Swap, ...] = ()


def decode(data: bytes, kind: type[T], path: PurePath) -> T:
    try:
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise UserError(f"{path} is damaged. Restore it from a backup.") from error


@dataclass(frozen=True)
class Lane:
    """One sequence of commits, numbered from 1 without holes: a partition's, an import's or a table's.

    A mark stands for each folder of pruned records, so their numbers stay taken.
    """

    root: PurePath
    name: str

    @property
    def folder(self) -> PurePath:
        return self.root / BOOKS / "lanes" / self.name

    def record_path(self, number: int) -> PurePath:
        return self.folder / "commits" / f"{number // _RECORDS_PER_FOLDER:08}" / f"{number:012}.json"

    def read(self, number: int) -> Commit | None:
        """The mark is looked for last: a writer that slept through a pruning can make a false record."""
        path = self.record_path(number)
        data = disk.read(path)
        return None if data is None or self.is_pruned(number) else decode(data, Commit, path)

    def has(self, number: int) -> bool:
        return disk.exists(self.record_path(number)) or self.is_pruned(number)

    def is_pruned(self, number: int) -> bool:
        return disk.exists(self._mark(number))

    def last_pruned(self, first: int) -> int:
        """The end of the run of pruned numbers that starts at `first`; with none, the number before."""
        while self.is_pruned(first):
            first += _RECORDS_PER_FOLDER - first % _RECORDS_PER_FOLDER
        return first - 1

    def prunable(self) -> list[int]:
        """The first number in each folder that has a whole folder of records after it."""
        names = disk.names(self.folder / "commits")
        firsts = sorted(int(name) * _RECORDS_PER_FOLDER for name in names if name.isdecimal())
        return [first for first in firsts if self.has(first + 2 * _RECORDS_PER_FOLDER)]

    def prune(self, number: int) -> None:
        """Remove the folder of records with that number in it, which `prunable` gave."""
        self.settle()  # while the records still tell what is to be moved
        disk.create(self._mark(number), b"", self.root / BOOKS / "staging")
        disk.remove_folder(self.record_path(number).parent)

    def _mark(self, number: int) -> PurePath:
        return self.record_path(number).parent.with_suffix(".pruned")

    def last(self) -> Commit | None:
        """Found by doubling and halving: some forty looks among a million records."""
        present, absent = 0, 1
        while self.has(absent):
            present, absent = absent, absent * 2
        while absent - present > 1:
            middle = (present + absent) // 2
            present, absent = (middle, absent) if self.has(middle) else (present, middle)
        last = self.read(present) if present else None
        if last is None and self.is_pruned(present):
            if not self.has(present + 1):
                raise UserError(
                    f"The latest records in {self.folder} are missing. Restore them from a backup."
                )
            return self.last()  # this process slept meanwhile
        return last

    def settle(self) -> None:
        """Finish the moves of this lane's commits, and remove what its losers staged."""
        for staging in stagings(self.root):
            if staging.lane == self:
                staging.settle()


@dataclass(frozen=True)
class Staging:
    """The folder in which one writer gathers the files for one commit."""

    lane: Lane
    number: int
    token: str

    @property
    def folder(self) -> PurePath:
        return self.lane.root / BOOKS / "staging" / f"{self.lane.name}.{self.number}.{self.token}"

    def path(self, index: int) -> PurePath:
        """Where the record's file of this index waits, under a name that no `*.parquet` matches."""
        return self.folder / f"{index}.staged"

    def settle(self) -> None:
        """Safe for anyone at any time. While the number is free its writer may be at work: leave it."""
        commit = self.lane.read(self.number)
        if commit is None and not self.lane.is_pruned(self.number):
            return
        if commit and commit.token == self.token:
            # Its writer may have died before syncing the record, which no moved file may outlast.
            disk.sync(self.lane.record_path(self.number).parent)
            moves = [(self.path(index), self.lane.root / name) for index, name in enumerate(commit.files)]
            disk.move_all(self.folder, moves)
        disk.remove_folder(self.folder)


def all_lanes(root: PurePath) -> list[Lane]:
    return [Lane(root, name) for name in sorted(disk.names(root / BOOKS / "lanes"))]


def stagings(root: PurePath) -> Iterator[Staging]:
    for name in sorted(disk.subfolders(root / BOOKS / "staging")):
        if match := _STAGING_NAME.fullmatch(name):
            yield Staging(Lane(root, match[1]), int(match[2]), match[3])


class Draft:
    """One try for a lane's next number."""

    def __init__(self, lane: Lane, number: int) -> None:
        self.staging = Staging(lane, number, secrets.token_hex(8))
        self._targets: list[str] = []

    def add(self, target: PurePath, data: bytes) -> None:
        """Stage a file that the commit will put at `target`."""
        try:
            disk.write(self.staging.path(len(self._targets)), data)
        except FileNotFoundError as error:
            raise CommitLost from error
        self._targets.append("/".join(target.parts[len(self.staging.lane.root.parts) :]))

    def add_table_file(self, table: str, date: str, data: bytes) -> None:
        lane, number = self.staging.lane, self.staging.number
        name = f"{lane.name}-{number:012}-{len(self._targets)}.parquet"
        self.add(lane.root / table / f"date={date}" / name, data)

    def commit(
        self,
        time_us: int,
        offset: int = 0,
        snapshot: Snapshot | None = None,
        *,
        newest_us: int = 0,
        unreplayed: tuple[int, ...] = (),
        abandons: bool = False,
        swaps: tuple[Swap, ...] = (),
    ) -> Commit:
        """After an OSError the record may exist: call this again, and never `discard`."""
        staging, lane = self.staging, self.staging.lane
        files = tuple(self._targets)
        commit = Commit(
            staging.number,
            staging.token,
            time_us,
            files,
            offset,
            newest_us,
            snapshot,
            unreplayed,
            abandons,
            swaps,
        )
        if not files or {staging.path(n).name for n in range(len(files))} <= {*disk.names(staging.folder)}:
            with suppress(FileNotFoundError):  # the winner has just removed the staging folder
                disk.create(lane.record_path(commit.number), msgspec.json.encode(commit), staging.folder)
        if lane.read(commit.number) != commit:
            self.discard()
            raise CommitLost
        lane.settle()
        return commit

    def discard(self) -> None:
        disk.remove_folder(self.staging.folder)
