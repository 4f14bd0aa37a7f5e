"""What the agent keeps on disk between runs: where, and how it is written."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from gpulens_core.settings import Settings
from gpulens_producers.agent.node import checked_name, node_name


def state_folder(settings: Settings) -> Path:
    names = (node_name(settings.agent), checked_name("cluster", settings.cluster))
    if settings.agent.spool_dir:
        return Path(os.path.expanduser(settings.agent.spool_dir))  # noqa: PTH111 (pathlib's raises without a home)
    usual = "/var/lib" if os.geteuid() == 0 else os.path.expanduser("~/.local/state")  # noqa: PTH111
    # Nodes often share home folders.
    name = "@".join(quote(part, safe="") for part in names)
    return Path(os.environ.get("XDG_STATE_HOME") or usual, "gpulens", name)


def write_whole(path: Path, data: bytes) -> None:
    """After a crash the file is whole or absent."""
    partial = path.with_suffix(".tmp")
    try:
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError:
        with suppress(OSError):
            partial.unlink()
        raise


class KernelCursor:
    """The last kernel record of this boot that was passed on to `destination`.

    Without a disk it forgets, and a restart then repeats events, which is better than losing them.
    """

    def __init__(self, folder: Path, destination: str, boot_id: str | None) -> None:
        digest = hashlib.sha256(os.fsencode(destination)).hexdigest()[:12]
        self._path = folder / f"kernel-log-{digest}.txt"
        self._boot_id = boot_id

    def load(self) -> int:
        with suppress(OSError, ValueError):
            boot_id, sequence = self._path.read_text(encoding="ascii").split()
            if boot_id == self._boot_id:
                return int(sequence)
        return -1

    def save(self, sequence: int) -> None:
        with suppress(OSError):
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_whole(self._path, f"{self._boot_id} {sequence}\n".encode())
