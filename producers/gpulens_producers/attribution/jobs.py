"""Which job each GPU process belongs to."""

import hashlib
import pwd
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from gpulens_core.records import Subject
from gpulens_producers.attribution.commands import command_of
from gpulens_producers.attribution.processes import Process, holds_gpu_open, lineage, sees_host_pids
from gpulens_producers.collectors.base import Reading, Unavailable
from gpulens_producers.collectors.cgroup_paths import Memberships
from gpulens_producers.collectors.system import System


@dataclass(frozen=True)
class Job:
    owner: Subject  # job, run_id, user and namespace
    root_pid: int = 0  # a command is this process and its descendants
    root_start_ticks: int = 0
    cgroup: str | None = None  # a scheduler's job is whatever runs in here


def identify(ancestry: Sequence[Process], node_boot: str) -> Job:
    """The command that `ancestry[0]` is part of."""
    root, name = command_of(ancestry)
    # Nothing here depends on the agent's own run, so a restart finds the same id.
    digest = hashlib.sha256(f"{node_boot}/{root.pid}/{root.start_ticks}".encode()).hexdigest()
    return Job(Subject(job=name, run_id=digest[:16], user=_user_name(root.uid)), root.pid, root.start_ticks)


class JobCollector:
    """Turns `gpu_pids` into commands and cgroups. It is a collector, since /proc and NSS can block.

    The attributes are only ever replaced whole, so other threads may read and set them.
    """

    name = "jobs"

    def __init__(self, system: System, node: str) -> None:
        self.gpu_pids: frozenset[int] = frozenset()
        self.jobs: Mapping[int, Job] = {}
        self.cgroups: Mapping[int, Collection[str]] = {}  # set before `jobs`, so read it after
        self._memberships = Memberships(system)
        self._proc = system.proc
        self._node_boot = f"{node}/{system.boot_id()}"
        self._sees_host_pids = sees_host_pids(system.proc)

    def collect(self, now_us: int) -> Reading:
        pids = self.gpu_pids
        # The driver lists a process until it has cleaned up after it, when /proc no longer does.
        jobs = {pid: job for pid, job in self.jobs.items() if pid in pids}
        runs = {job.owner.run_id: job for job in self.jobs.values()}
        cgroups = {pid: self.cgroups[pid] for pid in self.jobs}
        for pid in sorted(pids - jobs.keys()):
            # In this order, a process that ends in between is not taken for one outside any allocation.
            paths = sorted(set(self._memberships.of(pid).values()))
            if job := self._resolve(pid):
                jobs[pid], cgroups[pid] = runs.setdefault(job.owner.run_id, job), paths
        self.cgroups = cgroups
        self.jobs = jobs
        if not self._sees_host_pids:
            raise Unavailable(
                "the host's processes are hidden, so their GPUs have an unknown owner",
                "In a container, share the host's PID namespace. Where /proc has hidepid, run as root.",
            )
        return Reading()

    def _resolve(self, pid: int) -> Job | None:
        # The driver gives the host's pids, and in a container the same number can be another process.
        if not self._sees_host_pids and not holds_gpu_open(self._proc, pid):
            return None
        ancestry = list(lineage(self._proc, pid))
        return identify(ancestry, self._node_boot) if ancestry else None


@lru_cache(maxsize=1024)
def _user_name(uid: int) -> str:
    try:
        # Names that are not UTF-8 come back with surrogates, which no message can carry.
        return pwd.getpwuid(uid).pw_name.encode(errors="replace").decode()
    except KeyError:
        return str(uid)
