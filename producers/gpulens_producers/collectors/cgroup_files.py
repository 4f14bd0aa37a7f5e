"""The files of a job's own cgroups, in v1, v2 and hybrid layouts, under one set of names and units."""

import re
from collections.abc import Iterator, Mapping

from gpulens_producers.collectors.counters import ratio
from gpulens_producers.collectors.pressure import RESOURCES, parse_pressure
from gpulens_producers.collectors.system import entries, exists, named_number, number, read_optional

UNIFIED = ""  # the controller list of the v2 hierarchy
CONTROLLERS = (UNIFIED, "memory", "cpu", "cpuacct", "blkio")  # that we read
_NO_LIMIT_BYTES = 2**60  # v1 spells "none" as a number near 2**63
# 259:0 rbytes=1048576 wbytes=0 rios=...
_V2_IO = re.compile(r"^(\d+:\d+) rbytes=(\d+) wbytes=(\d+)", re.MULTILINE)
_V1_IO = re.compile(r"^(\d+:\d+) Read (\d+)\n\1 Write (\d+)", re.MULTILINE)

Figures = dict[str, float | None]


def parse_all_memberships(text: str) -> dict[str, str]:
    """From /proc/PID/cgroup, the process's path under each controller."""
    lines = (line.split(":", 2) for line in text.splitlines())
    return {
        controller: fields[2] for fields in lines if len(fields) == 3 for controller in fields[1].split(",")
    }


def readable(memberships: Mapping[str, str]) -> dict[str, str]:
    return {controller: path for controller, path in memberships.items() if controller in CONTROLLERS}


def parse_membership(text: str) -> dict[str, str]:
    return readable(parse_all_memberships(text))


def hierarchy(sys_root: str, controller: str) -> str:
    root = f"{sys_root}/fs/cgroup"
    if controller != UNIFIED:
        return f"{root}/{controller}"
    return root if exists(f"{root}/cgroup.controllers") else f"{root}/unified"


class CgroupFiles:
    """Made anew every few seconds, since it reads the limits only once. A missing file gives None."""

    def __init__(self, sys_root: str, paths: Mapping[str, str]) -> None:
        root = f"{sys_root}/fs/cgroup"
        self._devices = f"{sys_root}/dev/block"
        self._stacked: dict[str, bool] = {}
        self._v2_root = hierarchy(sys_root, UNIFIED)
        self._v2 = self._v2_root + paths[UNIFIED] if UNIFIED in paths else None
        self._v1 = {name: f"{root}/{name}{path}" for name, path in paths.items() if name != UNIFIED}
        self.memory_limit_bytes = _least(self._memory_limits())
        self.quota_cores = _least(self._quotas(f"{root}/cpu"))

    def read(self) -> Figures:
        # In a hybrid layout a controller is in one hierarchy or the other, and only v2 has pressure.
        figures = _read_v2(self._v2) if self._v2 else {}
        for controller, folder in self._v1.items():
            if controller in _V1_READERS:
                figures |= _V1_READERS[controller](folder)
        return {name: value for name, value in (figures | self._io()).items() if value is not None}

    def _io(self) -> Figures:
        if folder := self._v1.get("blkio"):
            devices = _V1_IO.findall(read_optional(f"{folder}/blkio.throttle.io_service_bytes_recursive"))
        else:
            devices = _V2_IO.findall(read_optional(f"{self._v2}/io.stat")) if self._v2 else []
        for device, _, _ in devices:
            if device not in self._stacked:
                self._stacked[device] = bool(entries(f"{self._devices}/{device}/slaves"))
        # A request to a RAID or a volume is charged again on the disks beneath, except by some kernels.
        counted = [row for row in devices if not self._stacked[row[0]]] or devices
        if not counted:
            return {}
        return {
            "read_bytes": sum(int(read) for _, read, _ in counted),
            "write_bytes": sum(int(written) for _, _, written in counted),
        }

    def _memory_limits(self) -> Iterator[float | None]:
        if folder := self._v1.get("memory"):
            limit = named_number(read_optional(f"{folder}/memory.stat"), "hierarchical_memory_limit")
            yield limit if limit and limit < _NO_LIMIT_BYTES else None
        for folder in _upward(self._v2, self._v2_root):
            yield number(read_optional(f"{folder}/memory.max"))

    def _quotas(self, v1_root: str) -> Iterator[float | None]:
        for folder in _upward(self._v1.get("cpu"), v1_root):
            quota_us = number(read_optional(f"{folder}/cpu.cfs_quota_us"))
            yield quota_us and ratio(quota_us, number(read_optional(f"{folder}/cpu.cfs_period_us")))
        for folder in _upward(self._v2, self._v2_root):
            quota, _, period = read_optional(f"{folder}/cpu.max").partition(" ")
            yield ratio(number(quota), number(period))


def _upward(folder: str | None, root: str) -> Iterator[str]:
    """A cgroup and its ancestors, whose limits bind it too."""
    while folder and len(folder) >= len(root):
        yield folder
        folder = folder.rpartition("/")[0]


def _least(limits: Iterator[float | None]) -> float | None:
    return min(filter(None, limits), default=None)


def _read_v2(folder: str) -> Figures:
    cpu_stat = read_optional(f"{folder}/cpu.stat")
    figures = {"cpu_s": ratio(named_number(cpu_stat, "usage_usec"), 1e6), **parse_throttling(cpu_stat)}
    for resource in RESOURCES:
        stalls = parse_pressure(read_optional(f"{folder}/{resource}.pressure"))
        figures[f"{resource}_stall_us"] = stalls.get("some")
    if stat := read_optional(f"{folder}/memory.stat"):
        figures |= parse_memory(read_optional(f"{folder}/memory.current"), stat, "", "anon")
        figures["oom_kills"] = named_number(read_optional(f"{folder}/memory.events"), "oom_kill")
    return figures


def _read_v1_memory(folder: str) -> Figures:
    usage, stat = read_optional(f"{folder}/memory.usage_in_bytes"), read_optional(f"{folder}/memory.stat")
    kills = named_number(read_optional(f"{folder}/memory.oom_control"), "oom_kill")
    return {**parse_memory(usage, stat, "total_", "rss"), "oom_kills": kills}


def _read_v1_cpu(folder: str) -> Figures:
    return parse_throttling(read_optional(f"{folder}/cpu.stat"))


def _read_v1_cpuacct(folder: str) -> Figures:
    return {"cpu_s": ratio(number(read_optional(f"{folder}/cpuacct.usage")), 1e9)}


_V1_READERS = {"memory": _read_v1_memory, "cpu": _read_v1_cpu, "cpuacct": _read_v1_cpuacct}


def parse_throttling(cpu_stat: str) -> Figures:
    return {
        "periods": named_number(cpu_stat, "nr_periods"),
        "throttled": named_number(cpu_stat, "nr_throttled"),
    }


def parse_memory(usage: str, stat: str, prefix: str, anonymous_name: str) -> Figures:
    """Usage includes page cache, which the kernel takes back long before it kills anything."""
    used, inactive = number(usage), named_number(stat, f"{prefix}inactive_file")
    anonymous, shared = named_number(stat, prefix + anonymous_name), named_number(stat, f"{prefix}shmem")
    return {
        "working_set_bytes": None if used is None or inactive is None else max(used - inactive, 0),
        "unreclaimable_bytes": None if anonymous is None else anonymous + (shared or 0),
        "major_faults": named_number(stat, f"{prefix}pgmajfault"),
    }
