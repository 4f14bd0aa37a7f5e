"""Lustre clients: bytes from each mount, and requests and their latency from each server connection."""

import re

from gpulens_producers.collectors.base import Reading, Unavailable
from gpulens_producers.collectors.counters import Counters, ratio
from gpulens_producers.collectors.system import System, entries, known, read_optional

# read_bytes 1024 samples [bytes] min max sum [sum of squares]
_STAT = re.compile(
    r"^(read_bytes|write_bytes|req_waittime) +(\d+) samples \[\w+\] \d+ \d+ (\d+)", re.MULTILINE
)


class LustreCollector:
    name = "lustre"

    def __init__(self, system: System) -> None:
        self._sys = system.sys
        # From 2.12 on, most of the statistics are in debugfs.
        self._roots = (f"{system.proc}/fs/lustre", f"{system.sys}/kernel/debug/lustre")
        self._counters = Counters(system.clock)

    def collect(self, now_us: int) -> Reading:
        mounts = {name: parse_mount(text) for name, text in self._stats("llite").items()}
        if not mounts and (entries(f"{self._sys}/fs/lustre/llite") or entries(f"{self._roots[0]}/llite")):
            fix = "Run the agent as root, with debugfs mounted."
            raise Unavailable(f"Lustre is mounted, but {self._roots[1]} cannot be read", fix)
        if not mounts:
            raise Unavailable("this node has no Lustre mount")
        connections = self._stats("osc") | self._stats("mdc")
        rise = self._counters.advance(mounts | {name: parse_rpcs(text) for name, text in connections.items()})
        return Reading(
            known(
                lustre_read_bytes_per_s=rise.per_s("read_bytes"),
                lustre_write_bytes_per_s=rise.per_s("write_bytes"),
                lustre_ops_per_s=rise.per_s("requests"),
                lustre_latency_s=ratio(rise.total("wait_us"), rise.total("requests"), 1e-6),
            )
        )

    def _stats(self, layer: str) -> dict[str, str]:
        return {
            name: text
            for root in self._roots
            for name in entries(f"{root}/{layer}")
            if (text := read_optional(f"{root}/{layer}/{name}/stats"))
        }


def _counts_and_sums(text: str) -> dict[str, tuple[int, int]]:
    """A line appears only once its count is above zero."""
    unused = dict.fromkeys(("read_bytes", "write_bytes", "req_waittime"), (0, 0))
    return unused | {name: (int(count), int(total)) for name, count, total in _STAT.findall(text)}


def parse_mount(text: str) -> dict[str, int]:
    stats = _counts_and_sums(text)
    return {"read_bytes": stats["read_bytes"][1], "write_bytes": stats["write_bytes"][1]}


def parse_rpcs(text: str) -> dict[str, int]:
    requests, wait_us = _counts_and_sums(text)["req_waittime"]
    return {"requests": requests, "wait_us": wait_us}
