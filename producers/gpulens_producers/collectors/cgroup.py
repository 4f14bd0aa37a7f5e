"""CPU, memory and I/O of each job: from cgroups that it has to itself, else from its processes."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping

from msgspec.structs import replace

from gpulens_core.records import MAX_LABEL_CHARS, Event, EventKind, Subject
from gpulens_producers.attribution.jobs import Job
from gpulens_producers.collectors.base import Reading
from gpulens_producers.collectors.cgroup_files import UNIFIED, CgroupFiles, readable
from gpulens_producers.collectors.cgroup_paths import Memberships, members_of, paths_of
from gpulens_producers.collectors.counters import Counters, Increase, percent
from gpulens_producers.collectors.process_tree import ProcessTable, ProcessTree
from gpulens_producers.collectors.system import System, known

# How often it looks for new processes, and for changes of cgroup and limit.
_SURVEY_S = 5.0
# A job that the kernel kills leaves the GPU before the news of it is read.
_REMEMBER_S = 30.0
# Cgroups that hold whatever anyone starts from a login, a terminal or cron.
_COMMON = re.compile(
    r"|.*\.slice|init\.scope|(session-|tmux-spawn-|vte-spawn-|app-).*\.scope"
    r"|(user@\d+|sshd?(@.*)?|crond?|atd|gnome-terminal-server|jupyterhub)\.service"
)


def own_cgroups(paths: Mapping[str, str], others: Iterable[Mapping[str, str]]) -> dict[str, str]:
    """Those of a job's cgroups that are not common ground, and hold none of the `others`."""
    taken = [(controller, path) for other in others for controller, path in other.items()]
    return {
        controller: path
        for controller, path in paths.items()
        if not _COMMON.fullmatch(path.rpartition("/")[2])
        and not path.startswith("/..")  # outside our cgroup namespace
        and not any(name == controller and _within(other, path) for name, other in taken)
    }


def _within(path: str, cgroup: str) -> bool:
    return f"{path}/".startswith(f"{cgroup}/")


class _Watch:
    """One job's readings."""

    def __init__(self, job: Job, system: System) -> None:
        self.subject = replace(job.owner, cgroup=job.cgroup and job.cgroup[:MAX_LABEL_CHARS])
        self.tree = ProcessTree(system)
        self.pids: frozenset[int] = frozenset()  # these outlive the processes, to name a victim's job
        self.left_s: float | None = None
        self.ended = False
        self._system = system
        self._own: dict[str, str] = {}
        self._files = CgroupFiles(system.sys, {})
        self._counters = Counters(system.clock)
        self._cpu_limit_cores: float | None = None

    def survey(self, gpu_pids: list[int], members: dict[int, int], own: dict[str, str]) -> None:
        if not members:
            return
        if own != self._own:
            self._own, self._counters = own, Counters(self._system.clock)
            path = own.get("memory") or own.get(UNIFIED) or min(own.values(), default=None)
            self.subject = replace(self.subject, cgroup=path and path[:MAX_LABEL_CHARS])
        self.tree.members, self.pids = members, frozenset(members)
        self._files = CgroupFiles(self._system.sys, own)
        limits = (self._files.quota_cores, self.tree.allowed_cpus(gpu_pids or members))
        self._cpu_limit_cores = min(filter(None, limits), default=None)

    def read(self) -> tuple[dict[str, float], int]:
        """The job's figures, none once it has ended, and its OOM kills since the last reading."""
        figures = self._files.read()
        rise = self._counters.advance({"all": figures})
        values = _cgroup_values(figures, rise)
        if "working_set_bytes" in figures:
            values |= known(memory_limit_bytes=self._files.memory_limit_bytes)
        from_tree = self.tree.read(have=values)
        self.ended = not from_tree
        values = from_tree | values | known(cpu_limit_cores=self._cpu_limit_cores)
        return {} if self.ended else values, int(rise.total("oom_kills") or 0)


def _cgroup_values(figures: Mapping[str, float | None], rise: Increase) -> dict[str, float]:
    return known(
        cpu_used_cores=rise.per_s("cpu_s"),
        cpu_throttled_pct=percent(rise.total("throttled"), rise.total("periods")),
        cpu_pressure_pct=rise.time_pct("cpu_stall_us", 1e-6),
        memory_working_set_bytes=figures.get("working_set_bytes"),
        memory_unreclaimable_bytes=figures.get("unreclaimable_bytes"),
        memory_pressure_pct=rise.time_pct("memory_stall_us", 1e-6),
        major_faults_per_s=rise.per_s("major_faults"),
        oom_kill_count=figures.get("oom_kills"),
        io_read_bytes_per_s=rise.per_s("read_bytes"),
        io_write_bytes_per_s=rise.per_s("write_bytes"),
        io_pressure_pct=rise.time_pct("io_stall_us", 1e-6),
    )


def _combined(parts: list[dict[str, float]]) -> dict[str, float]:
    """The pods of one run on a node. Amounts add up, if every part has them; of shares, the worst counts."""
    shared = set(parts[0]).intersection(*parts)
    return {name: (max if name.endswith("_pct") else sum)(part[name] for part in parts) for name in shared}


class CgroupCollector:
    """`jobs` are those of the GPUs' processes; `allocated`, the scheduler's, with or without GPUs."""

    name = "cgroup"

    def __init__(
        self,
        system: System,
        jobs: Callable[[], Mapping[int, Job]],
        allocated: Callable[[], Collection[Job]] = frozenset,
    ) -> None:
        self._system = system
        self._jobs = jobs
        self._allocated = allocated
        self._memberships = Memberships(system)
        self._table = ProcessTable(system.proc)
        self._watches: dict[Job, _Watch] = {}  # only ever replaced whole: another thread reads it
        self._surveyed: Mapping[Job, list[int]] = {}
        self._surveyed_s = -math.inf

    def collect(self, now_us: int) -> Reading:
        gpu_pids: dict[Job, list[int]] = {job: [] for job in self._allocated()}
        for pid, job in self._jobs().items():
            gpu_pids.setdefault(job, []).append(pid)
        now_s = self._system.clock()
        if gpu_pids != self._surveyed or now_s - self._surveyed_s >= _SURVEY_S:
            self._survey(gpu_pids, now_s)
        reading, runs = Reading(), defaultdict(list)
        for watch in self._watches.values():
            values, kills = watch.read()
            if values and watch.left_s is None:
                runs[watch.subject.run_id].append((watch.subject, values))
            detail = "The job's cgroup counted an OOM kill"
            reading.events += [
                Event(now_us, EventKind.OOM_KILL, watch.subject, self.name, None, detail)
            ] * kills
        reading.cgroups = {parts[0][0]: _combined([values for _, values in parts]) for parts in runs.values()}
        return reading

    def job_of(self, pid: int | None, cgroup: str | None) -> Subject | None:
        """The job, running or lately ended, that had this process or had this cgroup to itself."""
        watches = list(self._watches.values())[::-1]
        by_pid = (watch.subject for watch in watches if pid in watch.pids)
        by_cgroup = (
            w.subject for w in watches if cgroup and w.subject.cgroup and _within(cgroup, w.subject.cgroup)
        )
        return next(by_pid, None) or next(by_cgroup, None)

    def ended_jobs(self) -> list[Subject]:
        """The jobs whose last process has ended lately."""
        return [watch.subject for watch in self._watches.values() if watch.ended]

    def _survey(self, gpu_pids: Mapping[Job, list[int]], now_s: float) -> None:
        self._surveyed, self._surveyed_s = gpu_pids, now_s
        watches = {job: _Watch(job, self._system) for job in gpu_pids if job not in self._watches}
        watches = self._watches | watches
        for job, watch in watches.items():
            watch.left_s = None if job in gpu_pids else watch.left_s or now_s
        self._watches = {job: w for job, w in watches.items() if now_s - (w.left_s or now_s) < _REMEMBER_S}
        if not gpu_pids:
            return
        self._table.scan()
        # The agent's own cgroup is common ground too: the job was started beside it.
        agent = self._membership("self")
        paths = {job: self._paths(job, pids) for job, pids in gpu_pids.items()}
        for job, pids in gpu_pids.items():
            if job.cgroup:
                watches[job].survey(
                    pids, self._table.started(members_of(self._system, job.cgroup)), paths[job]
                )
                continue
            strangers = {other.root_pid for other in gpu_pids if other != job}
            others = [agent, *(path for other, path in paths.items() if other != job)]
            members = self._table.descendants([job.root_pid, *pids], strangers)
            if paths[job] or not agent:  # else it has just ended, and keeps its last cgroup
                watches[job].survey(pids, members, own_cgroups(paths[job], others))

    def _paths(self, job: Job, gpu_pids: list[int]) -> dict[str, str]:
        if job.cgroup:
            return paths_of(self._system, job.cgroup)
        return self._membership(job.root_pid) or self._membership(gpu_pids[0])

    def _membership(self, pid: int | str) -> dict[str, str]:
        return readable(self._memberships.of(pid))
