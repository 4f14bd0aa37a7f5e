"""Where the collectors find the kernel's files, and how they read them.

Paths are plain text and reads are bare system calls: pathlib and `open` would cost more than the read itself,
and the agent makes a hundred a second.
"""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass

from gpulens_producers.collectors.base import Unavailable

PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
TICKS_PER_S = os.sysconf("SC_CLK_TCK")


@dataclass(frozen=True)
class System:
    proc: str = "/proc"
    sys: str = "/sys"
    kmsg: str = "/dev/kmsg"
    # Seconds since boot. Rates use it, so that a step of the wall clock bends none.
    clock: Callable[[], float] = time.monotonic

    def boot_id(self) -> str | None:
        return read_optional(f"{self.proc}/sys/kernel/random/boot_id").strip() or None


def read_text(path: str) -> str:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        chunks = []
        while chunk := os.read(descriptor, 65_536):
            chunks.append(chunk)
    finally:
        os.close(descriptor)
    return b"".join(chunks).decode(errors="replace")


def read_optional(path: str) -> str:
    """The text, or "" for a file that this kernel lacks, that is not ours to read or that has just gone."""
    try:
        return read_text(path)
    except OSError:
        return ""


def read_required(path: str) -> str:
    try:
        return read_text(path)
    except FileNotFoundError:
        fix = "Run on Linux. In a container, point agent.proc_root and agent.sys_root at the host's."
        raise Unavailable(f"there is no {path}", fix) from None
    except PermissionError:
        raise Unavailable(f"no permission to read {path}", "Run the agent as root.") from None


def entries(folder: str) -> list[str]:
    """The names in a folder, or none if it cannot be listed."""
    try:
        return os.listdir(folder)  # noqa: PTH208
    except OSError:
        return []


def exists(path: str) -> bool:
    return os.access(path, os.F_OK)


def number(text: str) -> int | None:
    """A file's whole number. Words such as "max" and "N/A (no PMA)" are none."""
    text = text.strip()
    return int(text) if text.isdecimal() else None


def named_number(text: str, name: str) -> int | None:
    """The number on the line that starts with `name`, in a file such as vmstat or memory.stat."""
    start = f"\n{text}".find(f"\n{name} ")
    return None if start < 0 else number(text[start + len(name) : start + len(name) + 40].split()[0])


def known(**values: float | None) -> dict[str, float]:
    return {name: value for name, value in values.items() if value is not None}
