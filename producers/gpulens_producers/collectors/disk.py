"""Block devices, from /proc/diskstats."""

import re
from collections.abc import Collection

from gpulens_producers.collectors.base import Reading, Unavailable
from gpulens_producers.collectors.counters import Counters, Increase, ratio
from gpulens_producers.collectors.system import System, entries, exists, known, read_required

_SECTOR_BYTES = 512  # in diskstats, whatever the device's own sector
# These live in memory or on other disks, and list no `slaves` that would say so.
_NOT_DISKS = ("loop", "ram", "zram", "zd", "dm-", "md")
_NVME_CONTROLLER = re.compile(r"(?<=\d)c\d+(?=n\d)")


class DiskCollector:
    name = "disk"

    def __init__(self, system: System) -> None:
        self._system = system
        self._counters = Counters(system.clock)
        self._listed: set[str] = set()
        self._disks: list[str] = []

    def collect(self, now_us: int) -> Reading:
        lines = split_diskstats(read_required(f"{self._system.proc}/diskstats"))
        if lines.keys() != self._listed:
            self._listed, self._disks = set(lines), physical_disks(lines, self._system.sys)
        if not self._disks:
            raise Unavailable("this node has no disk")
        return Reading(disk_values(self._counters.advance({d: parse_disk(lines[d]) for d in self._disks})))


def split_diskstats(text: str) -> dict[str, str]:
    return {name: rest for _, _, name, rest in (line.split(maxsplit=3) for line in text.splitlines())}


def physical_disks(names: Collection[str], sys_root: str) -> list[str]:
    """The devices at the bottom of the stack, so that a request counts once: no partition, RAID or volume."""
    # With NVMe multipath, nvme0n1 is the sum of the paths nvme0c0n1 and nvme0c1n1.
    sums = {_NVME_CONTROLLER.sub("", name) for name in names if _NVME_CONTROLLER.search(name)}
    folders = {name: f"{sys_root}/block/{name.replace('/', '!')}" for name in names}
    return [
        name
        for name, folder in folders.items()
        if not name.startswith(_NOT_DISKS)
        and name not in sums
        and exists(folder)
        and not entries(f"{folder}/slaves")
    ]


def parse_disk(fields: str) -> dict[str, int]:
    reads, _, read, read_ms, writes, _, written, write_ms, _, busy_ms, queue_ms = fields.split()[:11]
    return {
        "ops": int(reads) + int(writes),
        "sectors_read": int(read),
        "sectors_written": int(written),
        "read_ms": int(read_ms),
        "write_ms": int(write_ms),
        "busy_ms": int(busy_ms),
        "queue_ms": int(queue_ms),
    }


def disk_values(rise: Increase) -> dict[str, float]:
    values = known(
        disk_read_bytes_per_s=rise.per_s("sectors_read", unit=_SECTOR_BYTES),
        disk_write_bytes_per_s=rise.per_s("sectors_written", unit=_SECTOR_BYTES),
        disk_ops_per_s=rise.per_s("ops"),
    )
    if rise.total("queue_ms") is None:
        return values
    # Not the busiest: an NVMe disk with one short request always in flight is 100% busy and delays no one.
    worst = rise.of(max(rise.devices, key=lambda disk: rise.devices[disk]["queue_ms"] or 0))
    return values | known(
        disk_busy_pct=worst.time_pct("busy_ms", 1e-3),
        disk_latency_s=ratio(worst.total("read_ms", "write_ms"), worst.total("ops"), 1e-3),
        disk_queue_length=worst.per_s("queue_ms", unit=1e-3),
    )
