"""Every file operation of the store. A change has reached the disk when its function returns."""

import fcntl
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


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


def stat(path: Path) -> os.stat_result:
    return path.stat()


def tail(path: Path, count: int) -> bytes | None:
    try:
        with path.open("rb", buffering=0) as file:
            file.seek(max(file.seek(0, os.SEEK_END) - count, 0))
            return file.read(count)
    except (FileNotFoundError, NotADirectoryError):
        return None


def opened(path: Path) -> BinaryIO:
    """For a file that may be too large to read whole."""
    return path.open("rb")


def free_bytes(folder: Path) -> int:
    return shutil.disk_usage(folder).free


def write(path: Path, data: bytes) -> None:
    with writing(path) as file:
        file.write(data)


@contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """Write a file that nobody else looks at yet."""
    _make_folder(path.parent)
    with path.open("wb") as file:
        yield file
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
        if exists(source):  # retention has just removed the folder, as it was empty
            _make_folder(target.parent)
            source.rename(target)
    sync(target.parent)


def link(source: Path, target: Path) -> None:
    """Give a file a second name, if that is absent. An object store would copy it."""
    _make_folder(target.parent)
    with suppress(FileExistsError):
        os.link(source, target)
    sync(target.parent)


def erase(paths: Iterable[Path]) -> None:
    """Remove files for good, where what follows depends on it."""
    folders = set()
    for path in paths:
        remove(path)
        folders.add(path.parent)
    for folder in folders:
        with suppress(FileNotFoundError):
            sync(folder)


def erase_folder(folder: Path) -> None:
    """Likewise. The first try bears with a process that does the same, and the second gives the reason."""
    remove_folder(folder)
    if exists(folder):
        shutil.rmtree(folder)
    sync(folder.parent)


def remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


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
