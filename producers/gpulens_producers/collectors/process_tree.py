"""A job's figures from its processes, for whatever its cgroups do not tell."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable

from gpulens_producers.attribution.processes import Stat, read_stat
from gpulens_producers.collectors.counters import Counters
from gpulens_producers.collectors.system import (
    TICKS_PER_S,
    System,
    entries,
    known,
    named_number,
    read_optional,
)

_RESIDENT = re.compile(r"RssAnon:\s+(\d+) kB\nRssFile:\s+(\d+) kB\nRssShmem:\s+(\d+) kB")
_ALLOWED_CPUS = re.compile(r"Cpus_allowed:\s+([0-9a-f,]+)")


class ProcessTable:
    """Who is whose child. A scan reads only the processes that are new since the last."""

    def __init__(self, proc: str) -> None:
        self._proc = proc
        self._stats: dict[str, Stat | None] = {}
        self._children: dict[int, list[int]] = {}

    def scan(self) -> None:
        self._stats = {
            name: self._stats.get(name) or read_stat(self._proc, int(name))
            for name in entries(self._proc)
            if name.isdecimal()
        }
        self._children = defaultdict(list)
        for name, stat in self._stats.items():
            if stat:
                self._children[stat.parent].append(int(name))

    def started(self, pids: Iterable[int]) -> dict[int, int]:
        """The start time of each."""
        return {pid: stat.start_ticks for pid in pids if (stat := self._stats.get(str(pid)))}

    def descendants(self, roots: Iterable[int], strangers: Collection[int]) -> dict[int, int]:
        """The start time of each process under `roots`, short of the roots of other jobs."""
        found: dict[int, int] = {}
        pending = list(roots)
        while pending:
            pid = pending.pop()
            if pid not in found and pid not in strangers and (stat := self._stats.get(str(pid))):
                found[pid] = stat.start_ticks
                pending += self._children.get(pid, ())
        return found


class ProcessTree:
    def __init__(self, system: System) -> None:
        self.members: dict[int, int] = {}  # the start time of each, since a pid can be reused
        self._proc = system.proc
        self._totals = Counters(system.clock)
        self._waits = Counters(system.clock)

    def read(self, have: Collection[str]) -> dict[str, float]:
        """The job's figures, or none once it has ended. It spares the files that `have` makes needless."""
        stats = self._stats()
        if not stats:
            return {}
        totals: dict[str, float | None] = {
            "cpu_ticks": sum(stat.cpu_ticks for stat in stats.values()),
            "major_faults": sum(stat.major_faults for stat in stats.values()),
        }
        live = [pid for pid, stat in stats.items() if stat.state != "Z"]
        if "io_read_bytes_per_s" not in have:
            totals |= sum_io(self._files(stats, "io"))
        rise = self._totals.advance({"all": totals})
        values = known(
            cpu_used_cores=rise.per_s("cpu_ticks", unit=1 / TICKS_PER_S),
            major_faults_per_s=rise.per_s("major_faults"),
            io_read_bytes_per_s=rise.per_s("read_bytes"),
            io_write_bytes_per_s=rise.per_s("write_bytes"),
            blocked_task_count=sum(stat.state == "D" for stat in stats.values()),
        )
        if "memory_unreclaimable_bytes" not in have:
            values |= sum_memory(self._files(live, "status"))
        if "cpu_pressure_pct" not in have:
            values |= known(cpu_pressure_pct=self._cpu_wait_pct(live))
        return values if live else {}

    def allowed_cpus(self, pids: Iterable[int]) -> int | None:
        mask = 0
        for found in _ALLOWED_CPUS.findall("".join(self._files(pids, "status"))):
            mask |= int(found.replace(",", ""), 16)
        return mask.bit_count() or None

    def _stats(self) -> dict[int, Stat]:
        # A child's totals move to its parent when it ends, so a pass that misses a child is read again.
        while True:
            stats = {
                pid: stat
                for pid, start_ticks in self.members.items()
                if (stat := read_stat(self._proc, pid)) and stat.start_ticks == start_ticks
            }
            if len(stats) == len(self.members):
                return stats
            self.members = {pid: stat.start_ticks for pid, stat in stats.items()}

    def _files(self, pids: Iterable[int], name: str) -> list[str]:
        return [read_optional(f"{self._proc}/{pid}/{name}") for pid in pids]

    def _cpu_wait_pct(self, pids: list[int]) -> float | None:
        """The longest that any one process spent on a run queue: some task waited at least that long."""
        texts = zip(pids, self._files(pids, "schedstat"), strict=True)
        rise = self._waits.advance(
            {str(pid): {"wait_ns": int(text.split()[1])} for pid, text in texts if text}
        )
        shares = (rise.of(pid).time_pct("wait_ns", 1e-9) for pid in rise.devices)
        return max((share for share in shares if share is not None), default=None)


def sum_io(texts: list[str]) -> dict[str, float | None]:
    """Unknown if any process is closed to us: only root and its owner may read its I/O."""
    return {
        name: sum(named_number(text, f"{name}:") or 0 for text in texts) if all(texts) else None
        for name in ("read_bytes", "write_bytes")
    }


def sum_memory(statuses: list[str]) -> dict[str, float]:
    """Ranks and workers map the same libraries and shared memory, so those count once."""
    sizes = [[1024 * int(kib) for kib in found] for found in _RESIDENT.findall("".join(statuses))]
    if not sizes:
        return {}
    anonymous, mapped, shared = zip(*sizes, strict=True)
    unreclaimable = sum(anonymous) + max(shared)
    return {
        "memory_unreclaimable_bytes": unreclaimable,
        "memory_working_set_bytes": unreclaimable + max(mapped),
    }
