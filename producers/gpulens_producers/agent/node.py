"""This node's collectors, and their readings joined into samples and events."""

import socket
from dataclasses import dataclass, field

from msgspec.structs import replace

from gpulens_core.errors import UserError
from gpulens_core.records import Event, EventKind, Sample, Subject
from gpulens_core.scheduling import SchedulerJob
from gpulens_core.settings.agent import AgentSettings
from gpulens_core.topology import GpuPlace
from gpulens_producers.agent.oom_kills import OomLedger
from gpulens_producers.agent.scheduler import MAX_PACE_S, OK, Runner, run_round
from gpulens_producers.agent.xids import GpuDirectory, XidMatcher
from gpulens_producers.attribution.allocations import LocalScheduler
from gpulens_producers.attribution.owners import Owners
from gpulens_producers.collectors.base import Collector, GpuReading, Reading
from gpulens_producers.collectors.cgroup import CgroupCollector
from gpulens_producers.collectors.cpu import CpuCollector
from gpulens_producers.collectors.dcgm import exporter
from gpulens_producers.collectors.disk import DiskCollector
from gpulens_producers.collectors.infiniband import InfinibandCollector
from gpulens_producers.collectors.kernel_log import KernelLogCollector, KernelReading
from gpulens_producers.collectors.lustre import LustreCollector
from gpulens_producers.collectors.memory import MemoryCollector
from gpulens_producers.collectors.network import NetworkCollector
from gpulens_producers.collectors.nfs import NfsCollector
from gpulens_producers.collectors.pressure import PressureCollector
from gpulens_producers.collectors.system import System
from gpulens_producers.collectors.topology import TopologyCollector
from gpulens_producers.kernel_messages import named_pid
from gpulens_producers.threads import Threads

_HOST_COLLECTORS = (
    CpuCollector,
    MemoryCollector,
    PressureCollector,
    DiskCollector,
    NetworkCollector,
    InfinibandCollector,
    NfsCollector,
    LustreCollector,
)


def node_name(settings: AgentSettings) -> str:
    return checked_name("node", settings.node or socket.gethostname())


def checked_name(what: str, name: str) -> str:
    if not name.isprintable():
        raise UserError(f"The {what} name {name!a} is not printable text. Give another with --{what}.")
    return name


def system_of(settings: AgentSettings) -> System:
    return System(settings.proc_root, settings.sys_root, settings.kmsg_path)


@dataclass
class Observation:
    """Samples by table, and events."""

    samples: dict[str, list[Sample]] = field(default_factory=dict)
    events: list[Event] = field(default_factory=list)
    kernel_sequence: int | None = None  # the last kernel record that the events cover
    jobs: list[SchedulerJob] = field(default_factory=list)  # that are new to the node
    topology: list[GpuPlace] = field(default_factory=list)  # whenever it is due


class Node:
    def __init__(
        self,
        settings: AgentSettings,
        gpus: Collector,
        sent_kernel_sequence: int = -1,
        scheduler: LocalScheduler | None = None,
    ) -> None:
        system = system_of(settings)
        owners = self._owners = Owners(system, node_name(settings), scheduler)
        self._cgroups = CgroupCollector(system, lambda: owners.jobs, lambda: owners.allocated)
        self._topology = TopologyCollector(system)
        self._gpu_runner = Runner(gpus)
        self._kernel_log = KernelLogCollector(system, sent_kernel_sequence)
        self._kernel_runner = Runner(self._kernel_log)
        self._job_runner = Runner(owners.commands)
        paced: list[Collector] = [*(make(system) for make in _HOST_COLLECTORS), self._cgroups, self._topology]
        self._readers = [self._gpu_runner, self._kernel_runner, *(Runner(each, paced=True) for each in paced)]
        if owners.scheduled:
            self._readers.append(Runner(owners.scheduled))
        self.runners = [*self._readers, self._job_runner]
        self._threads = Threads()

        # Two collectors' reports of one thing can be this far apart.
        apart_us = round((MAX_PACE_S + 2 * settings.interval_s) * 1e6)
        self._directory = GpuDirectory(apart_us)
        self._xid_matcher = XidMatcher(apart_us)
        self._oom_ledger = OomLedger(apart_us)
        self._held: list[Event] = []
        self._kernel_sequence: int | None = None
        self._started_us: int | None = None

    def observe(self, now_us: int, wait_s: float) -> Observation:
        self._started_us = self._started_us or now_us
        answers = run_round(self._threads, self._readers, now_us, wait_s)
        seen = self._merge(answers.readings)
        changes = answers.changes + self._find_jobs(seen.gpus, now_us, wait_s / 2)
        new_jobs = self._owners.update()
        gpus = self._topology.with_placement(
            self._owners.samples(seen.gpus, now_us), seen.gpus, self._owners.jobs
        )
        self._directory.update((gpu.subject for gpu in gpus), self._owners.jobs, now_us)
        samples = {
            "gpu_samples": gpus,
            "host_samples": [Sample(now_us, Subject(), seen.host)] if seen.host else [],
            "cgroup_samples": [Sample(now_us, job, values) for job, values in seen.cgroups.items()],
        }
        events = changes + self._oom_kills(seen, now_us)
        self._held += [event for event in seen.events if event.kind != EventKind.OOM_KILL]
        # At the start the kernel log answers before NVML has said which GPU is at which address.
        if self._gpu_runner.status is None:
            return Observation(samples, events, None, new_jobs, seen.topology)
        events += self._release_held(now_us)
        return Observation(samples, events, self._kernel_sequence, new_jobs, seen.topology)

    def last_events(self, now_us: int, wait_s: float) -> Observation:
        """The events since the last sample, and those still waiting. So short a time gives no rates."""
        last = self.observe(now_us, wait_s)
        events = last.events + self._release_held(now_us) + self._oom_ledger.drain()
        return Observation({}, events, self._kernel_sequence, last.jobs, last.topology)

    def close(self) -> None:
        self._threads.close()
        if self._kernel_runner.settled:
            self._kernel_log.close()

    def _merge(self, readings: list[Reading]) -> Reading:
        """Where a collector answered twice, late and then on time, the newer values stand."""
        merged = Reading()
        for reading in readings:
            merged.host |= reading.host
            merged.gpus = reading.gpus or merged.gpus
            merged.cgroups |= reading.cgroups
            merged.topology = reading.topology or merged.topology
            merged.events += reading.events
            if isinstance(reading, KernelReading) and reading.sequence is not None:
                self._kernel_sequence = reading.sequence
        return merged

    def _find_jobs(self, gpus: list[GpuReading], now_us: int, wait_s: float) -> list[Event]:
        commands = self._owners.commands
        if gpus or self._gpu_runner.status != OK:
            commands.gpu_pids = frozenset(process.pid for gpu in gpus for process in gpu.processes or ())
        if commands.gpu_pids == commands.jobs.keys() and self._job_runner.settled:
            return []
        return run_round(self._threads, [self._job_runner], now_us, wait_s).changes

    def _oom_kills(self, seen: Reading, now_us: int) -> list[Event]:
        witness = self._kernel_log if self._kernel_runner.status == OK else self._cgroups
        kills = [e for e in seen.events if e.kind == EventKind.OOM_KILL and e.source == witness.name]
        counted = sum(kill.ts >= (self._started_us or 0) for kill in kills)
        self._oom_ledger.note(now_us, seen.host.get("oom_kill_count"), counted, self._cgroups.ended_jobs())
        return [*map(self._with_victims_job, kills), *self._oom_ledger.due(now_us)]

    def _with_victims_job(self, kill: Event) -> Event:
        job = self._cgroups.job_of(named_pid(kill.detail or ""), kill.subject.cgroup)
        if job is None or kill.subject.run_id:
            return kill
        return replace(kill, subject=replace(job, cgroup=kill.subject.cgroup or job.cgroup))

    def _release_held(self, now_us: int) -> list[Event]:
        events, self._held = [self._directory.complete(event) for event in self._held], []
        xids = [event for event in events if event.kind == EventKind.XID]
        if self._kernel_runner.status == OK:  # dcgm-exporter repeats its Xids too late to be matched
            xids = [xid for xid in xids if xid.source != exporter.SOURCE]
        return self._xid_matcher.fresh(xids, now_us) + [
            event for event in events if event.kind != EventKind.XID
        ]
