"""Messages on disk, a file each. The format's version is in the folder's name."""

import fcntl
import re
import zlib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gpulens_core.errors import UserError
from gpulens_producers.agent.state import write_whole
from gpulens_producers.collectors.system import entries

_FOLDER = "spool-v1"
_NAME = re.compile(r"(\d{16})-(\d{16})-(\d+)\.msg")
_CHECKSUM_BYTES = 4
_BLOCK_BYTES = 4096


class Label(NamedTuple):
    """A message's file name, which tells what its loss would cost without the file being read."""

    position: int  # rises across runs, so the oldest comes first whatever the clock did
    run: int  # the position of its run's first message
    samples: int


def footprint(message_bytes: int) -> int:
    """The disk that a message takes."""
    return -(-(message_bytes + _CHECKSUM_BYTES) // _BLOCK_BYTES) * _BLOCK_BYTES


def waiting_files(state_folder: Path) -> int:
    return sum(bool(_NAME.fullmatch(name)) for name in entries(str(state_folder / _FOLDER)))


class Spool:
    """Holds its folder against other agents until `close`, or until the process dies. Raises OSError."""

    def __init__(self, state_folder: Path) -> None:
        state_folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder = state_folder / _FOLDER
        self.folder.mkdir(mode=0o700, exist_ok=True)
        self._lock = (self.folder / "lock").open("wb")
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._lock.close()
            raise UserError(
                f"Another agent is using the spool in {state_folder}. "
                "Stop it, or give this one its own --node or agent.spool_dir."
            ) from None

    def recover(self) -> list[tuple[Label, int]]:
        """What earlier runs left, oldest first, with the size of each message."""
        found = []
        for path in self.folder.iterdir():
            if name := _NAME.fullmatch(path.name):
                found.append((Label(*map(int, name.groups())), path.stat().st_size - _CHECKSUM_BYTES))
            elif path.suffix == ".tmp":
                path.unlink()
        return sorted(found)

    def write(self, label: Label, message: bytes) -> None:
        write_whole(self._path(label), _checksum(message) + message)

    def read(self, label: Label) -> bytes | None:
        """None if the file is damaged or gone."""
        try:
            data = self._path(label).read_bytes()
        except OSError:
            return None
        message = data[_CHECKSUM_BYTES:]
        return message if message and data[:_CHECKSUM_BYTES] == _checksum(message) else None

    def remove(self, label: Label) -> None:
        # One that stays is sent again by the next run, and the pipeline drops it as a repeat.
        with suppress(OSError):
            self._path(label).unlink()

    def close(self) -> None:
        self._lock.close()

    def _path(self, label: Label) -> Path:
        return self.folder / f"{label.position:016d}-{label.run:016d}-{label.samples}.msg"


def _checksum(message: bytes) -> bytes:
    return zlib.crc32(message).to_bytes(_CHECKSUM_BYTES, "little")
