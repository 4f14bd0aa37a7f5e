"""A store's folder: making it, opening it, and which files are committed. It needs no Polars."""

import errno
import hashlib
import math
import os
import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import NamedTuple, Self

import msgspec

from gpulens_core.errors import UserError
from gpulens_core.store import disk
from gpulens_core.store.lane import BOOKS, Commit, Lane, Staging, decode, stagings
from gpulens_core.store.names import TableFile, table_file
from gpulens_core.store.s3 import StoreAway, s3_root
from gpulens_core.store.swaps import Ledger
from gpulens_core.store.version import format_path, made_s, mark_as_store, read_format

IMPORT_PREFIX = "import-"
_MOVE_WAIT_S = 2.0
_PATIENT_RESTS = 5  # how long to bear with an object store
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://")


class NoStore(UserError):
    pass


class _Stream(msgspec.Struct):
    topic: str
    stream_id: str
    partitions: int


class Listing(NamedTuple):
    ledger: Ledger
    files: list[TableFile]
    unmoved: frozenset[str] = frozenset()  # in an object store, one that is in place may be staged too

    def is_settled(self, file: TableFile) -> bool:
        """Whether a swap may replace it: it is in place, and nobody can put it there again."""
        in_place = file.path.suffix == ".parquet" and file.name not in self.unmoved
        return in_place and all(swap.token != file.swap for swap in self.ledger.swaps)


@dataclass(frozen=True)
class Store:
    root: PurePath
    _next_check: list[float] = field(default_factory=lambda: [-math.inf], compare=False, repr=False)

    @classmethod
    def create(cls, location: str) -> Self:
        """Open the store, making it first if the folder is absent or empty."""
        root = _root(location)
        try:
            if not disk.exists(format_path(root)):
                _refuse_taken_folder(root)
                mark_as_store(root)
        except StoreAway as error:
            raise error.at(root) from None
        except OSError as error:
            raise UserError(
                f"Cannot make a store in {root}: {error.strerror}. "
                "Give --store a folder that you can write to, on a filesystem with hard links."
            ) from error
        return cls.open(location)

    @classmethod
    def open(cls, location: str) -> Self:
        root = _root(location)
        with _reading(root):
            found = read_format(root)
        if found is None:
            raise NoStore(
                f"There is no gpulens store in {root}. Name yours with --store, "
                "or make one with `gpulens up`, `gpulens pipeline` or `gpulens analyze --store`."
            )
        return cls(root)

    def files(self, table: str) -> list[PurePath]:
        """The table's committed files, by date: all of a commit's or none. It writes nothing.

        A file that is yet to be put in place is given where it waits, under another name. Housekeeping
        removes none of them within its grace period.
        """
        return [file.path for file in self.listing(table).files]

    def listing(self, table: str) -> Listing:
        with _reading(self.root):
            while True:
                ledger = Ledger.read(self.root, table)
                try:
                    committed, unmoved = self._committed(table)
                    files = self._swapped(committed, ledger)
                except UserError:
                    if ledger.is_current():
                        raise
                    continue
                # A swap that began meanwhile, with no grace period, may have hidden files from the listing.
                if ledger.is_current():
                    return Listing(ledger, files, unmoved)

    def _committed(self, table: str) -> tuple[dict[str, PurePath | None], frozenset[str]]:
        """By name, with where each waits if it is not in place; and those whose move is not over."""
        # A listing can see half of a commit that lands meanwhile, so the first only chooses
        # the commits, and the second finds their files.
        seen = [(staging.lane.name, staging.number) for staging, _ in self._unmoved()]
        seen += [(file.lane, file.number) for file in self._placed(table)]
        newest = dict(sorted(seen))
        waiting = self._waiting(table, newest)
        placed = [file.name for file in self._placed(table) if file.number <= newest.get(file.lane, 0)]
        return {**waiting, **dict.fromkeys(placed)}, frozenset(waiting)

    def _swapped(self, files: dict[str, PurePath | None], ledger: Ledger) -> list[TableFile]:
        for swap in ledger.swaps:
            if not swap.placed:
                plan = ledger.plan(swap)
                for name in plan.old:
                    files.pop(name, None)
                files.update((name, ledger.staged(swap, name)) for name in plan.new)
        named = (table_file(name, files[name] or self.root / name) for name in sorted(files))
        return list(filter(None, named))

    def _placed(self, table: str) -> Iterator[TableFile]:
        for name in disk.nested_names(self.root / table):
            # With the root for a path, as a Path for each file is slow.
            if file := table_file(f"{table}/{name}", self.root):
                yield file

    def _unmoved(self) -> Iterator[tuple[Staging, Commit]]:
        for staging in stagings(self.root):
            commit = staging.lane.read(staging.number)
            if commit and commit.token == staging.token:
                yield staging, commit

    def _waiting(self, table: str, newest: dict[str, int]) -> dict[str, PurePath]:
        """The staged files of those commits, by where they are going."""
        waiting = {}
        for staging, commit in self._unmoved():
            for index, target in enumerate(commit.files):
                wanted = target.startswith(f"{table}/") and commit.number <= newest.get(staging.lane.name, 0)
                if wanted and _stays_staged(staging, index):
                    waiting[target] = staging.path(index)
        return waiting

    def partition_lanes(self, topic: str, stream_id: str, partitions: int) -> list[Lane]:
        """A lane for each partition. The first call for a stream fixes their number."""
        name = f"{topic}-{_digest(stream_id, 12)}"
        path = self.root / BOOKS / "streams" / f"{name}.json"
        wanted = msgspec.json.encode(_Stream(topic, stream_id, partitions))
        fixed = decode(disk.read(path) or disk.create(path, wanted, path.parent), _Stream, path).partitions
        if partitions != fixed:
            raise UserError(
                f"The {topic} topic has {partitions} partitions, but had {fixed} when the store in "
                f"{self.root} first read it. Nodes have changed partition, away from their state. "
                "Use a new store, or delete the topic so that it is made anew."
            )
        return [Lane(self.root, f"{name}-{partition}") for partition in range(partitions)]

    def import_lane(self, name: str) -> Lane:
        return Lane(self.root, IMPORT_PREFIX + _digest(name, 32))

    @contextmanager
    def single_process(self) -> Iterator[None]:
        """For a pipeline with no broker, whose lanes no consumer group shares out."""
        with ExitStack() as held:
            try:
                held.enter_context(disk.sole_use(self.root / BOOKS / "local.lock"))
            except BlockingIOError:
                lapse = " If it was killed, wait half a minute." if disk.rest_s(self.root) else ""
                raise UserError(
                    f"Another `gpulens up` is writing to {self.root}. Stop it, or choose another --store."
                    + lapse
                ) from None
            except OSError as error:
                raise UserError(f"Cannot lock the store in {self.root}: {error.strerror}.") from error
            yield

    def check_present(self) -> None:
        """A writer that went on would fill a new folder with files that no reader accepts as a store."""
        if time.monotonic() < self._next_check[0]:
            return
        if not disk.exists(format_path(self.root)):
            raise UserError(
                f"The store in {self.root} was deleted, moved or unmounted while in use. "
                "Put it back, or start again to make a new one."
            )
        self._next_check[0] = time.monotonic() + _PATIENT_RESTS * disk.rest_s(self.root)

    def check_writable(self, *, allow_full: bool = False) -> None:
        """Try what a commit does."""
        probe = self.root / BOOKS / "staging" / f"{time.time_ns()}.tmp"
        try:
            disk.create(probe, b"", probe.parent)
            disk.remove(probe)
        except OSError as error:
            if not (allow_full and error.errno in (errno.ENOSPC, errno.EDQUOT)):
                raise UserError(f"Cannot write to the store in {self.root}: {error.strerror}.") from error


def store_identity(location: str) -> str:
    """Tells a store from an earlier one in the same folder."""
    root = _root(location)
    return f"{root} {made_s(root)}"


def _stays_staged(staging: Staging, index: int) -> bool:
    """A live writer is about to move the file, which would leave the reader a dead path: wait for it."""
    age_s = time.time() - (disk.modified_s(staging.lane.record_path(staging.number)) or 0)
    rest_s = disk.rest_s(staging.folder)
    deadline = time.monotonic() + _MOVE_WAIT_S + _PATIENT_RESTS * rest_s - abs(age_s)
    while disk.exists(staging.path(index)):
        if time.monotonic() > deadline:
            return True
        time.sleep(max(rest_s / 20, 0.005))
    return False


def _root(location: str) -> PurePath:
    if location.startswith("s3://"):
        return s3_root(location)
    if url := _URL.match(location):
        raise UserError(f"A store cannot be at a {url[0]} URL. Give a folder, or s3://BUCKET/PREFIX.")
    root = Path(os.path.expanduser(location)).absolute()  # noqa: PTH111 (Path's raises for "~nobody-here")
    try:
        str(root).encode()
    except UnicodeEncodeError:
        raise UserError(
            f"The path {root} is not UTF-8, which Parquet readers need. Choose another."
        ) from None
    return root


def _refuse_taken_folder(root: PurePath) -> None:
    # A fresh volume has lost+found. The last look allows for a worker that made the store meanwhile.
    others = [name for name in disk.names(root) if name not in (BOOKS, "lost+found") and name[0] != "."]
    if others and not disk.exists(format_path(root)):
        raise UserError(
            f"{root} is not a gpulens store, and holds other files, such as {min(others)}. "
            "Give --store a new or empty folder."
        )


def _digest(text: str, digits: int) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:digits]


@contextmanager
def _reading(root: PurePath) -> Iterator[None]:
    try:
        yield
    except StoreAway as error:
        raise error.at(root) from None
    except OSError as error:
        raise UserError(f"Cannot read the store in {root}: {error.strerror}.") from error
