"""Xids and OOM kills, from /dev/kmsg."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from gpulens_core.records import Event, EventKind, Subject
from gpulens_producers.collectors.base import Reading, Unavailable
from gpulens_producers.collectors.system import System
from gpulens_producers.kernel_messages import (
    SOURCE,
    named_pid,
    parse_gpu_uuid,
    parse_kernel_message,
    parse_oom_cgroup,
)

# An OOM kill or one of these Xids ends a job and leaves the node sound, so an old one is no news.
APPLICATION_XIDS = frozenset({8, 13, 31, 32, 43, 45, 68, 69})
_NEWS_US = 60_000_000
# A faulty GPU can log thousands of lines a second.
_MAX_REPEATS = 20

# 3,1042,86400123456,-;NVRM: Xid ...
_RECORD = re.compile(r"^(\d+),(\d+),(\d+),[^;\n]*;(.*)", re.MULTILINE)
_FIRST_USER_PRIORITY = 8
_PROGRAM_CHARS = 15


class KernelRecord(NamedTuple):
    sequence: int
    uptime_us: int
    text: str


class KernelLogCollector:
    """Reads this boot's records from the oldest, leaving out those up to `sent_sequence`."""

    name = SOURCE

    def __init__(self, system: System, sent_sequence: int = -1) -> None:
        self._system = system
        self._sent_sequence = sent_sequence
        self._descriptor: int | None = None
        self._read_s: float | None = None
        self._uuids: dict[str, str] = {}
        self._victim: tuple[int, str] | None = None

    def collect(self, now_us: int) -> Reading:
        reading = KernelReading()
        repeats: Counter[tuple[Subject, int | None]] = Counter()
        now_s = self._system.clock()
        for record in self._records():
            age_us = self._age_us(record, now_s)
            event = self._event(record.text, max(now_us - age_us, 0))
            old = self._read_s is None and age_us > _NEWS_US
            if not event or record.sequence <= self._sent_sequence or (old and not _outlasts_its_job(event)):
                continue
            repeats[event.subject, event.code] += 1
            if event.kind == EventKind.OOM_KILL or repeats[event.subject, event.code] <= _MAX_REPEATS:
                reading.events.append(event)
            reading.sequence = record.sequence
        self._read_s = now_s
        return reading

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def _records(self) -> Iterator[KernelRecord]:
        if self._descriptor is None:
            self._descriptor = _open(self._system.kmsg)
        while True:
            try:
                data = os.read(self._descriptor, 2**20)
            except BrokenPipeError:  # records were overwritten before we came to them
                continue
            except BlockingIOError:
                return
            if not data:
                return
            yield from parse_records(data.decode(errors="replace"))

    def _age_us(self, record: KernelRecord, now_s: float) -> int:
        # The log's clock drifts from ours by minutes in a long uptime. A new record came since the last read.
        age_s = now_s - record.uptime_us / 1e6
        if self._read_s is not None:
            age_s = min(age_s, now_s - self._read_s)
        return round(max(age_s, 0) * 1e6)

    def _event(self, text: str, ts_us: int) -> Event | None:
        if victim := parse_oom_cgroup(text):
            self._victim = victim
            return None
        if identity := parse_gpu_uuid(text):
            self._uuids[identity[0]] = identity[1]
        event = parse_kernel_message(text, ts_us)
        if event is None or event.kind == EventKind.REBOOT:  # each message's boot_id tells of that
            return None
        if event.kind == EventKind.XID and not _is_the_drivers(text, event):
            return None
        if pci := event.subject.pci_bus_id:
            # NVML cannot name a GPU that fell off the bus before the agent started.
            return replace(event, subject=Subject(gpu_uuid=self._uuids.get(pci), pci_bus_id=pci))
        if self._victim and self._victim[0] == named_pid(text):
            return replace(event, subject=Subject(cgroup=self._victim[1]))
        return event


class KernelReading(Reading):
    sequence: int | None = None  # of the last record that gave an event


def parse_records(text: str) -> list[KernelRecord]:
    """The kernel's own records. Others can hold any user's words, but an Xid that root injects is kept."""
    return [
        KernelRecord(int(sequence), int(uptime_us), message.replace(r"\x0a", " "))
        for priority, sequence, uptime_us, message in _RECORD.findall(text)
        if int(priority) < _FIRST_USER_PRIORITY or message.startswith("NVRM:")
    ]


def _is_the_drivers(text: str, xid: Event) -> bool:
    """The kernel also quotes the names of users' files, and begins some lines with `program[pid]:`."""
    return text.startswith(xid.detail or "") and "[" not in text[: _PROGRAM_CHARS + 1]


def _outlasts_its_job(event: Event) -> bool:
    return event.kind == EventKind.XID and event.code not in APPLICATION_XIDS


def _open(path: str) -> int:
    try:
        return os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except FileNotFoundError:
        fix = f"In a container, pass the device {path} in, with CAP_SYSLOG."
        raise Unavailable(f"there is no {path}", fix) from None
    except PermissionError:
        fix = "Run the agent as root or with CAP_SYSLOG, or set the sysctl kernel.dmesg_restrict to 0."
        raise Unavailable(f"no permission to read {path}", fix) from None
