"""Every file operation of the store. A change has reached the disk when its function returns.

Given an S3Path, each calls the function of its name in bucket.py instead.
"""

import fcntl
import os
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import wraps
from importlib import import_module
from pathlib import Path, PurePath
from typing import Any, BinaryIO, Concatenate, NamedTuple, ParamSpec, TypeVar

from gpulens_core.store.s3 import S3Path

P = ParamSpec("P")
T = TypeVar("T")


class Stat(NamedTuple):
    st_size: int
    st_mtime: float


def _or_in_bucket(on_disk: Callable[Concatenate[Path, P], T]) -> Callable[Concatenate[PurePath, P], T]:
    @wraps(on_disk)
    def operation(path: Any, /, *rest: P.args, **options: P.kwargs) -> T:
        chosen = on_disk
        if isinstance(path, S3Path):  # imported only now, as the agent has no obstore
            chosen = getattr(import_module("gpulens_core.store.bucket"), on_disk.__name__)
        return chosen(path, *rest, **options)

    return operation


@_or_in_bucket
def names(folder: Path) -> list[str]:
    """What a folder holds; nothing if there is no such folder."""
    try:
        return os.listdir(folder)  # noqa: PTH208 (a Path for each of a table's files is ten times slower)
    except (FileNotFoundError, NotADirectoryError):
        return []


@_or_in_bucket
def subfolders(folder: Path) -> list[str]:
    """Likewise, for a folder that has few files below it."""
    return names(folder)


@_or_in_bucket
def nested_names(folder: Path) -> list[str]:
    """Each as SUBFOLDER/NAME. Only for files that never change."""
    return [f"{inner}/{name}" for inner in names(folder) for name in names(folder / inner)]


def exists(path: PurePath) -> bool:
    return modified_s(path) is not None


@_or_in_bucket
def modified_s(path: Path) -> float | None:
    try:
        return path.stat().st_mtime
    except (FileNotFoundError, NotADirectoryError):
        return None


@_or_in_bucket
def last_change_s(folder: Path) -> float | None:
    """When a file was last added to it."""
    return modified_s(folder)


@_or_in_bucket
def read(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None


@_or_in_bucket
def stat(path: Path) -> Stat:
    found = path.stat()
    return Stat(found.st_size, found.st_mtime)


@_or_in_bucket
def tail(path: Path, count: int) -> bytes | None:
    try:
        with path.open("rb", buffering=0) as file:
            file.seek(max(file.seek(0, os.SEEK_END) - count, 0))
            return file.read(count)
    except (FileNotFoundError, NotADirectoryError):
        return None


@_or_in_bucket
def opened(path: Path) -> BinaryIO:
    """For a file that may be too large to read whole."""
    return path.open("rb")


@_or_in_bucket
def free_bytes(folder: Path) -> float:
    """Infinite in an object store."""
    return shutil.disk_usage(folder).free


@_or_in_bucket
def rest_s(root: Path) -> float:
    """The least time between two looks for a change, where each costs money."""
    return 0


@_or_in_bucket
def for_each(near: Path, work: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """The results in order. Where `near` is remote, several are worked on at once."""
    return list(map(work, items))


@_or_in_bucket
def write(path: Path, data: bytes) -> None:
    with writing(path) as file:
        file.write(data)


@_or_in_bucket
@contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """Write a file that nobody else looks at yet."""
    _make_folder(path.parent)
    with path.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())
    sync(path.parent)


@_or_in_bucket
def create(path: Path, data: bytes, scratch: PurePath) -> bytes:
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


@_or_in_bucket
def move(source: Path, target: PurePath) -> None:
    """Rename a file, unless another process has done so already."""
    _make_folder(Path(target.parent))
    try:
        source.rename(target)
    except FileNotFoundError:
        if exists(source):  # retention has just removed the folder, as it was empty
            _make_folder(Path(target.parent))
            source.rename(target)
    sync(target.parent)


@_or_in_bucket
def move_all(folder: Path, moves: Sequence[tuple[PurePath, PurePath]]) -> None:
    """Each source is in that folder."""
    for source, target in moves:
        move(source, target)


@_or_in_bucket
def link(source: Path, target: PurePath) -> None:
    """Give a file a second name, if that is absent."""
    _make_folder(Path(target.parent))
    with suppress(FileExistsError):
        os.link(source, target)
    sync(target.parent)


@_or_in_bucket
def erase(root: Path, paths: Iterable[PurePath]) -> None:
    """Remove files for good, where what follows depends on it."""
    folders = set()
    for path in paths:
        remove(path)
        folders.add(path.parent)
    for folder in folders:
        with suppress(FileNotFoundError):
            sync(folder)


@_or_in_bucket
def erase_folder(folder: Path) -> None:
    """Likewise. The first try bears with a process that does the same, and the second gives the reason."""
    remove_folder(folder)
    if exists(folder):
        shutil.rmtree(folder)
    sync(folder.parent)


@_or_in_bucket
def remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


@_or_in_bucket
def remove(path: Path) -> None:
    """Removals only tidy up, so they need not outlast a power cut."""
    path.unlink(missing_ok=True)


@_or_in_bucket
def remove_folder(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)


@_or_in_bucket
@contextmanager
def lock(path: Path) -> Iterator[None]:
    """Raises BlockingIOError if it is held. The kernel frees it when its holder dies."""
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield


@_or_in_bucket
def sole_use(path: Path) -> AbstractContextManager[None]:
    """Likewise, but it also works in an object store, where a dead holder's claim takes a while to lapse."""
    return lock(path)


@_or_in_bucket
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
