"""All that is known of who owns what on the node: a scheduler's word first, then processes, then labels."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from gpulens_core.records import Sample
from gpulens_core.scheduling import SchedulerJob
from gpulens_producers.attribution.allocations import Allocation, LocalScheduler
from gpulens_producers.attribution.jobs import Job, JobCollector
from gpulens_producers.attribution.scheduled import (
    AllocationCollector,
    Newcomers,
    holders,
    jobs_of_processes,
    jobs_with_cgroups,
)
from gpulens_producers.attribution.tenants import attribute
from gpulens_producers.collectors.base import GpuReading
from gpulens_producers.collectors.system import System


class Owners:
    """Its two collectors do the reading. `jobs` and `allocated` are replaced whole, for other threads."""

    def __init__(self, system: System, node: str, scheduler: LocalScheduler | None) -> None:
        self.commands = JobCollector(system, node)
        self.scheduled = AllocationCollector(scheduler) if scheduler else None
        self.jobs: Mapping[int, Job] = {}  # by the pid of each GPU process
        self.allocated: frozenset[Job] = frozenset()
        self._allocations: Mapping[str, Allocation] = {}
        self._newcomers = Newcomers()

    def update(self) -> list[SchedulerJob]:
        """Take in what the collectors last read, and return the runs that are new here."""
        commands = self.commands.jobs
        if self.scheduled is None:
            self.jobs = commands
            return []
        allocations = self._allocations = self.scheduled.allocations
        self.jobs = jobs_of_processes(commands, self.commands.cgroups, self.scheduled.scheduler, allocations)
        self.allocated = jobs_with_cgroups(allocations)
        return self._newcomers.among(allocations)

    def samples(self, gpus: Sequence[GpuReading], now_us: int) -> list[Sample]:
        samples, held = [], holders(gpus, self._allocations)
        all_holders = {holder for each in held for holder in each}
        for gpu, held_by in zip(gpus, held, strict=True):
            subject, values = attribute(gpu, self.jobs, held_by, all_holders)
            # An exporter's labels outlive their jobs, and give other ids than the scheduler would later.
            if gpu.labelled_owners and not subject.run_id and not self.scheduled:
                subject, values = attribute(gpu, {}, gpu.labelled_owners)
            if self.scheduled:
                subject = replace(subject, command=self._command_on(gpu, subject.run_id))
            samples.append(Sample(now_us, subject, values))
        return samples

    def _command_on(self, gpu: GpuReading, run_id: str | None) -> str | None:
        """What the run's largest process there is called. A job named "chat" may be an inference server."""
        commands = self.commands.jobs
        own = [
            process
            for process in gpu.processes or ()
            if process.pid in commands and (job := self.jobs.get(process.pid)) and job.owner.run_id == run_id
        ]
        return commands[max(own, key=lambda each: each.memory_bytes or 0).pid].owner.job if own else None
