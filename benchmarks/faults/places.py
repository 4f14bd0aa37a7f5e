"""Where the store lies, and how that place can fail."""

import os
import random
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import duckdb


class Folder:
    """A place that does not fail."""

    fault: str | None = None  # the name of its failure
    complaint = "Cannot use the store"  # what a worker says on meeting that
    stops_a_start = False  # whether a worker that starts during it exits

    def __init__(self, folder: Path) -> None:
        self.store = str(folder / "store")
        self.spools = folder / "spools"
        self.environment: dict[str, str] = {}

    def has_files_to_merge(self) -> bool:
        """More fresh files than there are partitions. A merged file's name has an underscore."""
        names = (name for _, _, names in os.walk(f"{self.store}/gpu_samples") for name in names)
        return sum("_" not in name for name in names) > 3

    @contextmanager
    def failing(self, chance: random.Random) -> Iterator[None]:
        yield

    @contextmanager
    def globbed(self) -> Iterator[tuple[duckdb.DuckDBPyConnection, str]]:
        """A connection, and the folder under which it can glob the tables."""
        with duckdb.connect(config={"threads": 1}) as connection:
            yield connection, self.store


class SmallDisk(Folder):
    """A file system of its own, for the store and the spools."""

    fault = "full disk"
    complaint = "No space left on device"

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self._filler = folder / "filler"

    @contextmanager
    def failing(self, chance: random.Random) -> Iterator[None]:
        """A little room is left, so that the disk fills in the middle of a commit."""
        with self._filler.open("wb") as filler:
            while not filler.seek(0, os.SEEK_END):
                space = os.statvfs(self._filler)
                with suppress(OSError):  # a worker has just taken some
                    size = space.f_bavail * space.f_frsize - chance.randrange(200_000)
                    os.posix_fallocate(filler.fileno(), 0, max(size, 1))
        try:
            yield
        finally:
            self._filler.unlink()


@contextmanager
def small_disk(folder: Path) -> Iterator[SmallDisk | None]:
    """None without the right to mount."""
    folder.mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=512m", "tmpfs", folder], capture_output=True
    ).returncode:
        yield None
        return
    try:
        yield SmallDisk(folder)
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)
