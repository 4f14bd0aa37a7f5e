"""What sysfs says of a PCI device's place, and /proc of a process's. None of these reads reaches a device."""

import os
import re
from contextlib import suppress
from typing import NamedTuple

from gpulens_producers.collectors.system import entries, number, read_optional

Ids = frozenset[int]  # of CPUs or of NUMA nodes

_RANGE = re.compile(r"(\d{1,5})(?:-(\d{1,5}))?", re.ASCII)
_PCI_HOP = re.compile(r"pci[0-9a-f]+:[0-9a-f]{2}|[0-9a-f]+:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")
_ALLOWED = re.compile(r"^(Cpus|Mems)_allowed_list:(.*)", re.MULTILINE)


class Slot(NamedTuple):
    numa_node: int | None = None
    local_cpus: str | None = None
    pcie_path: tuple[str, ...] = ()
    socket: Ids = frozenset()  # the CPUs of its socket; none if that is unknown


class Binding(NamedTuple):
    """What a process may use."""

    pid: int
    cpus: Ids
    memory_nodes: Ids


def parse_ids(text: str) -> Ids:
    """The numbers of a list such as "0-23,48-71". Any other text has none."""
    spans = [_RANGE.fullmatch(part) for part in text.strip().split(",")]
    ranges = [range(int(span[1]), int(span[2] or span[1]) + 1) for span in spans if span]
    return frozenset().union(*ranges) if len(ranges) == len(spans) else frozenset()


def read_slot(sys: str, pci_bus_id: str) -> Slot:
    device = f"{sys}/bus/pci/devices/{pci_bus_id}.0"
    path: tuple[str, ...] = ()
    with suppress(OSError):
        path = tuple(filter(_PCI_HOP.fullmatch, os.readlink(device).split("/")[:-1]))  # noqa: PTH115
    # Where the firmware does not say, as in most virtual machines, this is -1 and every CPU is called local.
    numa_node = number(read_optional(f"{device}/numa_node"))
    if numa_node is None:
        return Slot(pcie_path=path)
    local = read_optional(f"{device}/local_cpulist").strip()
    cpus = parse_ids(local)
    return Slot(numa_node, local if cpus else None, path, _whole_sockets(sys, cpus))


def _whole_sockets(sys: str, cpus: Ids) -> Ids:
    """A socket may be split into several NUMA nodes (NPS, SNC), between which there is little to lose."""
    found: Ids = frozenset()
    for cpu in cpus:
        if cpu not in found:
            found |= parse_ids(
                read_optional(f"{sys}/devices/system/cpu/cpu{cpu}/topology/core_siblings_list")
            )
    return found


def read_numa_nodes(sys: str) -> dict[int, Ids]:
    """The CPUs of each NUMA node that has some. The others are a device's memory, and on no socket."""
    folder = f"{sys}/devices/system/node"
    nodes = (number(name.removeprefix("node")) for name in entries(folder))
    listed = {node: read_optional(f"{folder}/node{node}/cpulist") for node in nodes if node is not None}
    return {node: cpus for node, text in listed.items() if (cpus := parse_ids(text))}


def read_memory_nodes(sys: str) -> Ids:
    """A node without memory is allowed to no process, however free it is."""
    return parse_ids(read_optional(f"{sys}/devices/system/node/has_memory"))


def read_binding(proc: str, pid: int) -> Binding:
    allowed = dict(_ALLOWED.findall(read_optional(f"{proc}/{pid}/status")))
    return Binding(pid, parse_ids(allowed.get("Cpus", "")), parse_ids(allowed.get("Mems", "")))
