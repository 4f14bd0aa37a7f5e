"""Which cgroups a process is in, and which processes a cgroup holds."""

import os
import posixpath
from collections.abc import Iterator

from gpulens_producers.collectors.cgroup_files import CONTROLLERS, UNIFIED, hierarchy, parse_all_memberships
from gpulens_producers.collectors.system import System, exists, read_optional


def pids_in(folder: str) -> Iterator[int]:
    """In it and beneath it. A process outside our PID namespace is 0."""
    for inner, _, _ in os.walk(folder):
        yield from map(int, read_optional(f"{inner}/cgroup.procs").split())


def is_populated(folder: str) -> bool:
    if events := read_optional(f"{folder}/cgroup.events"):
        return "populated 1" in events
    return bool(read_optional(f"{folder}/cgroup.procs")) or next(pids_in(folder), None) is not None


def paths_of(system: System, cgroup: str) -> dict[str, str]:
    """A scheduler's cgroup under each controller that has it."""
    return {name: cgroup for name in CONTROLLERS if exists(hierarchy(system.sys, name) + cgroup)}


def members_of(system: System, cgroup: str) -> set[int]:
    folders = (hierarchy(system.sys, name) + cgroup for name in (UNIFIED, "freezer", "memory", "cpuacct"))
    return next(filter(None, (set(pids_in(folder)) for folder in folders)), set())


class Memberships:
    """Inside a cgroup namespace, /proc gives paths from the namespace's root. These are from the mount's."""

    def __init__(self, system: System) -> None:
        self._system = system
        self._namespace_roots: dict[str, str] = {}

    def of(self, pid: int | str) -> dict[str, str]:
        return {controller: self._absolute(controller, path) for controller, path in self._read(pid).items()}

    def _read(self, pid: int | str) -> dict[str, str]:
        return parse_all_memberships(read_optional(f"{self._system.proc}/{pid}/cgroup"))

    def _absolute(self, controller: str, path: str) -> str:
        if not path.startswith("/.."):
            return path
        if controller not in self._namespace_roots:
            self._namespace_roots[controller] = self._find_namespace_root(controller)
        joined = posixpath.normpath(f".{self._namespace_roots[controller]}{path}")
        # Where only the namespace's own tree is mounted, the path leads out of it.
        return path if joined.startswith("..") else f"/{joined}".removesuffix(".")

    def _find_namespace_root(self, controller: str) -> str:
        top, own_pid = hierarchy(self._system.sys, controller), str(os.getpid())
        for folder, _, _ in os.walk(top):
            if own_pid in read_optional(f"{folder}/cgroup.procs").split():
                return folder.removeprefix(top).removesuffix(
                    self._read("self").get(controller, "").rstrip("/")
                )
        return ""
