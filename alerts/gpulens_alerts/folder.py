"""Alerting's own folder in the store. Each file in it is made whole, once, and never changed."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import PurePath
from typing import TypeVar

import msgspec

from gpulens_core.errors import UserError
from gpulens_core.store import disk
from gpulens_core.store.lane import BOOKS
from gpulens_core.store.layout import Store

FORMAT_VERSION = 1
_SCRATCH_S = 3600
_NAME = re.compile(r"([0-9]{12}(-[0-9a-f]{8})?|[0-9a-f]{8})\.json")  # a number, a time or an id

T = TypeVar("T")


class _Format(msgspec.Struct):
    format: int


class Damaged(UserError):
    pass


@dataclass(frozen=True)
class Folder:
    """A file is named by its shelf, such as "silences", and its stem."""

    store: Store

    @property
    def root(self) -> PurePath:
        return self.store.root / BOOKS / "alerts"

    def check_format(self) -> None:
        found = self.read("", "format", _Format)
        if found and found.format > FORMAT_VERSION:
            raise UserError(
                f"The {self.root.name} in {self.store.root} have format {found.format}, "
                f"and this release reads up to {FORMAT_VERSION}. Upgrade gpulens."
            )

    def prepare(self) -> None:
        """Call it before the first write."""
        self.check_format()
        self.create("", "format", _Format(FORMAT_VERSION))

    def stems(self, shelf: str) -> list[str]:
        """Files that a backup tool or an editor left are passed over."""
        return sorted(match[1] for name in disk.names(self.root / shelf) if (match := _NAME.fullmatch(name)))

    def read(self, shelf: str, stem: str, kind: type[T]) -> T | None:
        path = self._path(shelf, stem)
        data = disk.read(path)
        try:
            return None if data is None else msgspec.json.decode(data, type=kind)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise self.damaged(f"{path} is damaged.") from error

    def damaged(self, what: str) -> Damaged:
        return Damaged(f"{what} Restore {self.root} from a backup, or move it away to start alerting afresh.")

    def create(self, shelf: str, stem: str, value: object) -> bool:
        """False if another file has taken the name."""
        self.store.check_present()
        data = msgspec.json.encode(value)
        return disk.create(self._path(shelf, stem), data, self.root / "scratch") == data

    def remove(self, shelf: str, stem: str) -> None:
        disk.remove(self._path(shelf, stem))

    def sweep(self, now: float) -> None:
        """Remove what killed writers left."""
        for path in (self.root / "scratch" / name for name in disk.names(self.root / "scratch")):
            if now - (disk.modified_s(path) or now) > _SCRATCH_S:
                disk.remove(path)

    @contextmanager
    def using(self) -> Iterator[None]:
        try:
            self.check_format()
            yield
        except OSError as error:
            raise UserError(f"Cannot use the {self.root.name} in {self.root}: {error.strerror}.") from error

    def _path(self, shelf: str, stem: str) -> PurePath:
        return self.root / shelf / f"{stem}.json"
