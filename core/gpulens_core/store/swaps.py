"""Replacing a table's files under its readers. Compaction, the rollup and retention all do it this way.

Each table has a lane of its own, whose last record lists the swaps that are under way:

1. The new files are written to a folder outside the table, with a plan that names them and the old ones.
2. The lane's next record is created, if absent. gpulens's readers now take the new files, where they are.
3. After a grace period the old files are removed, and only then are the new ones linked into the table.
4. After another, the folder is removed, and only then can the new files be old ones in a later swap.

So a path that a reader was given lasts for the grace period. And anyone may repeat a step, however late:
no name is used twice, and there is nothing left to link by the time that a link could do harm.
"""

import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import PurePath
from typing import Self

import msgspec

from gpulens_core.store import disk
from gpulens_core.store.damage import is_whole
from gpulens_core.store.lane import BOOKS, Draft, Lane, StorePath, Swap, decode
from gpulens_core.store.names import TableFile
from gpulens_core.store.version import raise_format

_FAR_AHEAD_US = 86_400 * 10**6  # more than the workers' clocks differ by


class Plan(msgspec.Struct, frozen=True):
    old: tuple[StorePath, ...]
    new: tuple[StorePath, ...]


@dataclass(frozen=True)
class Ledger:
    """A table's swaps, as of one record. A change from a stale one raises CommitLost."""

    lane: Lane
    table: str
    number: int
    swaps: tuple[Swap, ...]

    @classmethod
    def read(cls, root: PurePath, table: str) -> Self:
        lane = Lane(root, f"swaps-{table}")
        last = lane.last()
        return cls(lane, table, last.number if last else 0, last.swaps if last else ())

    def is_current(self) -> bool:
        return not self.lane.has(self.number + 1)

    def folder(self, swap: Swap) -> PurePath:
        return self._folders / f"{swap.number}.{swap.token}"

    def staged(self, swap: Swap, name: str) -> PurePath:
        """Under its date, as in the table, but with a name that no `*.parquet` matches."""
        return (self.folder(swap) / name.partition("/")[2]).with_suffix(".staged")

    def plan(self, swap: Swap) -> Plan:
        path = self.folder(swap) / "plan.json"
        return decode(disk.read(path) or b"", Plan, path)

    def advance(self, now_s: float, grace_s: float) -> None:
        """Take the next step of each swap whose grace period is over."""
        now_us, remaining = int(now_s * 1e6), []
        for swap in self.swaps:
            if grace_s and swap.since_us - now_us > _FAR_AHEAD_US:  # by a clock that has been put right
                remaining.append(msgspec.structs.replace(swap, since_us=now_us))
            elif grace_s and now_us - swap.since_us < grace_s * 1e6:
                remaining.append(swap)
            elif swap.placed:
                disk.erase_folder(self.folder(swap))
            elif self._place(swap):
                remaining.append(msgspec.structs.replace(swap, since_us=now_us, placed=True))
        if tuple(remaining) != self.swaps:
            self.record(remaining, now_us)

    def record(self, swaps: Iterable[Swap], now_us: int) -> None:
        Draft(self.lane, self.number + 1).commit(now_us, swaps=tuple(swaps))

    def clear_leftovers(self) -> None:
        """A folder whose number is taken, and which the record does not list, will never be listed."""
        wanted = {self.folder(swap).name for swap in self.swaps}
        for name in disk.subfolders(self._folders):
            number = name.partition(".")[0]
            if name not in wanted and number.isdecimal() and int(number) <= self.number:
                disk.remove_folder(self._folders / name)

    def _place(self, swap: Swap) -> bool:
        """False if the swap is called off, because a new file has come to harm and the old ones can stay."""
        root, plan = self.lane.root, self.plan(swap)
        old = [root / name for name in plan.old]
        if not all(is_whole(self.staged(swap, name)) for name in plan.new) and all(map(disk.exists, old)):
            return False
        # Whoever made the record may have died before syncing it.
        disk.sync(self.lane.record_path(self.number).parent)
        disk.erase(root, old)
        for name in plan.new:
            disk.link(self.staged(swap, name), root / name)
        for folder in {path.parent for path in old}:
            disk.remove_if_empty(folder)
        return True

    @property
    def _folders(self) -> PurePath:
        return self.lane.root / BOOKS / "swaps" / self.table


class Proposal:
    """One try for a table's next swap. The old files must come from a listing under that same ledger."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._swap = Swap(ledger.number + 1, secrets.token_hex(8), since_us=0)
        self._old: list[str] = []
        self._new: list[str] = []
        self._names_given = 0

    def new_name(self, last: TableFile, stored_s: float) -> tuple[str, PurePath]:
        """For a file of the day, lane and commit of `last`. The path is where to write it."""
        self._names_given += 1
        part = f"{max(int(stored_s), 0)}_{self._swap.token}_{self._names_given}"
        name = f"{self._ledger.table}/{last.day}/{last.lane}-{last.number:012}-{part}.parquet"
        return name, self._ledger.staged(self._swap, name)

    def replace(self, old: Iterable[TableFile], *new: str) -> None:
        self._old += [file.name for file in old]
        self._new += new

    def commit(self, now_s: float) -> None:
        """After an OSError the record may exist, so never `discard`: `clear_leftovers` will know."""
        if not (self._old or self._new):
            return self.discard()
        ledger, now_us = self._ledger, int(now_s * 1e6)
        plan = Plan(tuple(self._old), tuple(self._new))
        raise_format(ledger.lane.root)
        disk.write(ledger.folder(self._swap) / "plan.json", msgspec.json.encode(plan))
        return ledger.record([*ledger.swaps, msgspec.structs.replace(self._swap, since_us=now_us)], now_us)

    def discard(self) -> None:
        disk.remove_folder(self._ledger.folder(self._swap))
