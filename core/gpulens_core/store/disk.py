"""Every file operation of the store. A change has reached the disk when its function returns."""

import fcntl
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def names(folder: Path) -> list[str]:
    """What a folder holds; nothing if there is no such folder."""
    try:
        return os.listdir(folder)  # noqa: PTH208 (a Path for each of a table's files is ten times slower)
    except (FileNotFoundError, NotADirectoryError):
        return []


def exists(path: Path) -> bool:
    return modified_s(path) is not None


def modified_s(path: Path) -> float | None:
    try:
        return path.stat().st_mtime
    except (FileNotFoundError, NotADirectoryError):
        return None


def read(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None


def write(path: Path, data: bytes) -> None:
    """Write a file that nobody else looks at yet."""
    _make_folder(path.parent)
    with path.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    sync(path.parent)


def create(path: Path, data: bytes, scratch: Path) -> bytes:
    """Make the file, whole, only if it is absent, and return what it then holds.

    The caller compares contents because NFS can report that a link which it made already exists.
    """
    temporary = scratch / f"{secrets.token_hex(8)}.tmp"
    try:
        write(temporary, data)
        _make_folder(path.parent)
        with suppress(FileExistsError):
            os.link(temporary, path)
    finally:
        remove(temporary)
    sync(path.parent)
    return path.read_bytes()


def move(source: Path, target: Path) -> None:
    """Rename a file, unless another process has done so already."""
    _make_folder(target.parent)
    try:
        source.rename(target)
    except FileNotFoundError:
        if exists(source):
            raise
    sync(target.parent)


def remove(path: Path) -> None:
    """Removals only tidy up, so they need not outlast a power cut."""
    path.unlink(missing_ok=True)


def remove_folder(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def lock(path: Path) -> Iterator[None]:
    """Raises BlockingIOError if it is held. The kernel frees it when its holder dies."""
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield


def sync(folder: Path) -> None:
    """Make a folder's entries outlast a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        sync(folder.parent)
