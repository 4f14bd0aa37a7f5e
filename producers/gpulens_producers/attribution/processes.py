"""What /proc tells of a process."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from gpulens_producers.collectors.system import entries, read_optional

_UID = re.compile(r"^Uid:\s+(\d+)", re.MULTILINE)
_GPU_DEVICE = re.compile(r"/nvidia(ctl|-uvm|\d+)$")


class Stat(NamedTuple):
    """CPU time and faults include those of the children that the process has waited for."""

    name: str
    state: str
    parent: int
    major_faults: int
    cpu_ticks: int
    start_ticks: int  # with the pid, this names a process for the whole boot


class Process(NamedTuple):
    pid: int
    parent: int
    start_ticks: int
    uid: int
    argv: tuple[str, ...]


def parse_stat(text: str) -> Stat | None:
    # The name may hold spaces and brackets.
    head, _, tail = text.rpartition(") ")
    fields = tail.split(maxsplit=20)
    if len(fields) < 20:
        return None
    return Stat(
        name=head.partition("(")[2],
        state=fields[0],
        parent=int(fields[1]),
        major_faults=int(fields[9]) + int(fields[10]),
        cpu_ticks=sum(map(int, fields[11:15])),
        start_ticks=int(fields[19]),
    )


def read_stat(proc: str, pid: int) -> Stat | None:
    return parse_stat(read_optional(f"{proc}/{pid}/stat"))


def read_process(proc: str, pid: int) -> Process | None:
    """None for one that is gone, exiting or hidden. It blocks while the process is stuck in a page fault."""
    stat = read_stat(proc, pid)
    uid = _UID.search(read_optional(f"{proc}/{pid}/status"))
    argv = tuple(word for word in read_optional(f"{proc}/{pid}/cmdline").split("\0") if word.strip())
    return Process(pid, stat.parent, stat.start_ticks, int(uid[1]), argv) if stat and uid and argv else None


def lineage(proc: str, pid: int) -> Iterator[Process]:
    """The process, then its ancestors for as long as they are the same user's."""
    process = read_process(proc, pid)
    seen = set()
    while process and process.pid not in seen:
        yield process
        seen.add(process.pid)
        parent = read_process(proc, process.parent)
        process = parent if parent and parent.uid == process.uid else None


def sees_host_pids(proc: str) -> bool:
    """Kernel threads appear only in the host's PID namespace."""
    stat = read_stat(proc, 2)
    return stat is not None and (stat.name, stat.parent) == ("kthreadd", 0)


def holds_gpu_open(proc: str, pid: int) -> bool:
    folder = f"{proc}/{pid}/fd"
    for descriptor in entries(folder):
        with suppress(OSError):
            if _GPU_DEVICE.search(os.readlink(f"{folder}/{descriptor}")):  # noqa: PTH115
                return True
    return False
