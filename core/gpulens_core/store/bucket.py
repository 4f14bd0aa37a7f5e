"""The operations of disk.py on an object store, where a put is whole or absent and a folder is a prefix."""

import errno
import io
import math
import secrets
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, BinaryIO, TypeVar

from gpulens_core.errors import UserError
from gpulens_core.store.disk import Stat
from gpulens_core.store.s3 import S3Path, StoreAway
from gpulens_core.store.s3_client import client_of, requesting

T = TypeVar("T")

REST_S = 2.0
CLAIM_S = 30.0
_AT_ONCE = 16
_READ_AHEAD_BYTES = 4 * 2**20
_MOST_REMEMBERED = 2**17
_TAKEN = (409, 412)
_NOT_IMPLEMENTED = 501

# A table's files never change, so what a listing said of each spares a request for each.
_listed: dict[str, Stat] = {}
_tails: dict[tuple[str, Stat, int], bytes] = {}
_probed: set[int] = set()  # clients, which are never freed


def names(folder: S3Path) -> list[str]:
    with requesting(folder) as client:
        found = client.list_with_delimiter(folder.key)
    keys = [*found["common_prefixes"], *(each["path"] for each in found["objects"])]
    return [key.rpartition("/")[2] for key in keys if key != folder.key]


def subfolders(folder: S3Path) -> list[str]:
    """Some servers go on listing a prefix after its last object has gone."""
    return list({name.partition("/")[0] for name in _below(folder)})


def nested_names(folder: S3Path) -> list[str]:
    found = {name: each for name, each in _below(folder).items() if name.count("/") == 1}
    if len(_listed) > _MOST_REMEMBERED + len(found):
        _listed.clear()
        _tails.clear()
    _listed.update((f"{folder}/{name}", each) for name, each in found.items())
    return list(found)


def _below(folder: S3Path) -> dict[str, Stat]:
    with requesting(folder) as client:
        return {e["path"][len(folder.key) + 1 :]: _stat_of(e) for e in client.list(folder.key).collect()}


def _stat_of(meta: Any) -> Stat:
    return Stat(meta["size"], meta["last_modified"].timestamp())


def _head(path: S3Path) -> Stat | None:
    with _unless_absent(), requesting(path) as client:
        return _stat_of(client.head(path.key))
    return None


@contextmanager
def _unless_absent() -> Iterator[None]:
    try:
        yield
    except StoreAway as error:
        if error.status != 404:
            raise


def _missing(path: S3Path) -> FileNotFoundError:
    return FileNotFoundError(errno.ENOENT, "No such object", str(path))


def modified_s(path: S3Path) -> float | None:
    return found.st_mtime if (found := _head(path)) else None


def last_change_s(folder: S3Path) -> float | None:
    return max((each.st_mtime for each in _below(folder).values()), default=None)


def stat(path: S3Path) -> Stat:
    if found := _listed.get(str(path)) or _head(path):
        return found
    raise _missing(path)


def read(path: S3Path, span: tuple[int, int] | None = None) -> bytes | None:
    with _unless_absent(), requesting(path) as client:
        return bytes(client.get(path.key, options={"range": span} if span else {}).bytes())
    return None


def tail(path: S3Path, count: int) -> bytes | None:
    if not (found := _listed.get(str(path)) or _head(path)):
        return None
    size, key = found.st_size, (str(path), found, count)
    data = _tails.get(key) or (read(path, (max(size - count, 0), size)) if size else b"")
    if data and str(path) in _listed:
        _tails[key] = data
    return data


class _Ranges(io.RawIOBase):
    """An object as a file. Each read is a request."""

    def __init__(self, path: S3Path) -> None:
        self._path, self._size, self._position = path, stat(path).st_size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = (0, self._position, self._size)[whence] + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        end = min(self._position + len(buffer), self._size)
        if end <= self._position:
            return 0
        if (data := read(self._path, (self._position, end))) is None:
            raise _missing(self._path)
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


def opened(path: S3Path) -> BinaryIO:
    return io.BufferedReader(_Ranges(path), _READ_AHEAD_BYTES)


def free_bytes(folder: S3Path) -> float:
    return math.inf


def rest_s(root: S3Path) -> float:
    return REST_S


def for_each(first: S3Path, work: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        return list(pool.map(work, items))


def write(path: S3Path, data: bytes) -> None:
    with requesting(path) as client:
        client.put(path.key, data, use_multipart=False)  # a killed writer's parts would stay, unseen


@contextmanager
def writing(path: S3Path) -> Iterator[BinaryIO]:
    yield (file := io.BytesIO())
    write(path, file.getvalue())


def create(path: S3Path, data: bytes, scratch: S3Path) -> bytes:
    """A put may be refused because of its own first try, whose answer was lost."""
    _probe(scratch / f"{secrets.token_hex(8)}.tmp")
    if _put_if_absent(path, data):
        return data
    if (held := read(path)) is None:  # a put is under way, and may be this caller's: it has not lost yet
        raise StoreAway("status code: 409", path)
    return held


def _put_if_absent(path: S3Path, data: bytes) -> bool:
    try:
        with requesting(path) as client:
            client.put(path.key, data, mode="create")
    except StoreAway as error:
        if error.status in _TAKEN:
            return False
        raise
    return True


def _probe(path: S3Path) -> None:
    """Before a process's first conditional put. Everything rests on the server honouring those."""
    if (client := id(client_of(path))) in _probed:
        return
    write(path, b"first")
    try:
        is_honoured = not _put_if_absent(path, b"second")
    except StoreAway as error:
        if error.status != _NOT_IMPLEMENTED:
            raise
        is_honoured = False
    finally:
        with suppress(StoreAway):
            remove(path)
    if not is_honoured:
        raise UserError(
            f"The server of s3://{path.bucket} does not honour If-None-Match, so two workers could store "
            "the same rows. Upgrade it, or keep the store on a disk."
        )
    _probed.add(client)


def move(source: S3Path, target: S3Path) -> None:
    move_all(source, [(source, target)])


def move_all(folder: S3Path, moves: Sequence[tuple[S3Path, S3Path]]) -> None:
    """Until the end a file is in both places, and housekeeping leaves it alone."""
    for_each(folder, lambda pair: _copy(*pair), moves)
    erase(folder, [source for source, _ in moves])


def _copy(source: S3Path, target: S3Path) -> bool:
    """False if there is no source, for which servers have no one status."""
    try:
        with requesting(target) as client:
            client.copy(source.key, target.key)
    except StoreAway:
        if _head(source):
            raise
        return False
    return True


def link(source: S3Path, target: S3Path) -> None:
    if not _head(target) and not _copy(source, target):
        raise _missing(source)


def erase(root: S3Path, paths: Iterable[S3Path]) -> None:
    if keys := [path.key for path in paths]:
        with requesting(root) as client:
            client.delete(keys)


def erase_folder(folder: S3Path) -> None:
    erase(folder, [folder / name for name in _below(folder)])


def remove(path: S3Path) -> None:
    erase(path, [path])


def remove_folder(folder: S3Path) -> None:
    with suppress(StoreAway):
        erase_folder(folder)


def remove_if_empty(folder: S3Path) -> None:
    """A prefix goes with its last object."""


def sync(folder: S3Path) -> None:
    """A put is durable once it is answered."""


def lock(path: S3Path) -> Any:
    raise OSError(errno.ENOLCK, "An object store has no locks")


@contextmanager
def sole_use(path: S3Path) -> Iterator[None]:
    """Each comer leaves a claim and looks for others. One that is not renewed lapses."""
    mine, done = path / secrets.token_hex(8), threading.Event()
    claim = partial(write, mine, b"claimed")

    def renew() -> None:
        while not done.wait(CLAIM_S / 3):
            with suppress(StoreAway):
                claim()

    claim()
    renewing = threading.Thread(target=renew, name="claim", daemon=True)
    renewing.start()
    try:
        others = _below(path)
        now_s = others.pop(mine.name).st_mtime
        if any(now_s - other.st_mtime < CLAIM_S for other in others.values()):
            raise BlockingIOError
        erase(path, [path / name for name in others])
        yield
    finally:
        done.set()
        renewing.join()
        with suppress(StoreAway):
            remove(mine)
