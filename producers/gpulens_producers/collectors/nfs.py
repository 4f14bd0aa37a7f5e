"""NFS clients, from /proc/PID/mountstats. It never touches a mount, so a dead server cannot block it."""

import re

from gpulens_producers.collectors.base import Reading, Unavailable
from gpulens_producers.collectors.counters import Counters, ratio
from gpulens_producers.collectors.system import System, known, read_optional, read_required

# device filer:/data mounted on /mnt/data with fstype nfs4 statvers=1.1
_MOUNT = re.compile(r" mounted on (\S+) with fstype nfs4? statvers=.*\n((?:(?!device ).*\n)*)")
# The fifth and sixth figures went over the wire; the first two include reads from the page cache.
_BYTES = re.compile(r"\tbytes:\s+(?:\d+ ){4}(\d+) (\d+)")
# READ: requests transmissions timeouts sent received queue_ms rtt_ms total_ms [errors]
_OPERATION = re.compile(r"[A-Z]: ([1-9]\d*) (\d+) (?:\d+ ){5}(\d+)")


class NfsCollector:
    name = "nfs"

    def __init__(self, system: System) -> None:
        self._proc = system.proc
        self._counters = Counters(system.clock)
        self._listed: set[str] = set()
        self._superblocks: dict[str, str] = {}

    def collect(self, now_us: int) -> Reading:
        # Process 1 shows the host's mounts even to a container that shares its PIDs, but only to root.
        folder = f"{self._proc}/1"
        if not (text := read_optional(f"{folder}/mountstats")):
            folder = f"{self._proc}/self"
            text = read_required(f"{folder}/mountstats")
        mounts = dict(_MOUNT.findall(text))
        if not mounts:
            raise Unavailable("this node has no NFS mount")
        if mounts.keys() != self._listed:
            self._listed = set(mounts)
            self._superblocks = parse_superblocks(read_optional(f"{folder}/mountinfo"))
        # Bind mounts repeat the counters of their superblock.
        distinct = {self._superblocks.get(point, point): stats for point, stats in mounts.items()}
        rise = self._counters.advance({name: parse_mount(stats) for name, stats in distinct.items()})
        return Reading(
            known(
                nfs_read_bytes_per_s=rise.per_s("read_bytes"),
                nfs_write_bytes_per_s=rise.per_s("write_bytes"),
                nfs_ops_per_s=rise.per_s("ops"),
                nfs_latency_s=ratio(rise.total("total_ms"), rise.total("ops"), 1e-3),
                nfs_retransmits_per_s=rise.per_s("retransmits"),
            )
        )


def parse_superblocks(mountinfo: str) -> dict[str, str]:
    """The device number of each mount point."""
    return {fields[4]: fields[2] for fields in map(str.split, mountinfo.splitlines())}


def parse_mount(stats: str) -> dict[str, int]:
    operations = [tuple(map(int, found)) for found in _OPERATION.findall(stats)]
    counts = {
        "ops": sum(requests for requests, _, _ in operations),
        "retransmits": sum(max(sent - requests, 0) for requests, sent, _ in operations),
        "total_ms": sum(total_ms for _, _, total_ms in operations),
    }
    if found := _BYTES.search(stats):
        counts |= {"read_bytes": int(found[1]), "write_bytes": int(found[2])}
    return counts
