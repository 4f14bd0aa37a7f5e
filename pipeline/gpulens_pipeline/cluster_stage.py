"""The cluster stage: every partition's summaries in; revisions of `findings` and `jobs` out."""

import logging
from collections.abc import Sequence
from typing import Any

import msgspec
import polars as pl

from gpulens_core.settings import Settings
from gpulens_core.tables import SCHEMAS
from gpulens_core.transport.base import Record
from gpulens_core.wire import MalformedMessage
from gpulens_pipeline.gangs import Gangs
from gpulens_pipeline.incidents import Incident
from gpulens_pipeline.intake import SECOND
from gpulens_pipeline.jobs import Job, job_id
from gpulens_pipeline.merging import merge
from gpulens_pipeline.progress import Progress, clocks_of, horizon_of
from gpulens_pipeline.pulses import decode_pulses
from gpulens_pipeline.stage import Drained, Frames, Stamp
from gpulens_pipeline.summary import Summary, decode_summary, from_frame, to_frame
from gpulens_pipeline.telling import finding_row
from gpulens_pipeline.verdicts import Verdict

log = logging.getLogger(__name__)

# A node that was cut off may yet bring more of a job from its spool.
_KEEP_ENDED_JOBS_US = 86_400 * SECOND


class Held(msgspec.Struct):
    """A new verdict, while other partitions may still bring an earlier one of the same incident."""

    verdict: Verdict
    watermark_us: int
    since_us: int


class ClusterState(msgspec.Struct):
    numbers: dict[str, int] = {}  # the last summary taken from each partition
    incidents: list[Incident] = []
    jobs: dict[str, Job] = {}
    progress: dict[str, Progress] = {}
    held: dict[str, Held] = {}
    unplaced: list[Verdict] = []


class ClusterStage:
    def __init__(self, settings: Settings, state: Frames | None = None) -> None:
        self._timing = settings.pipeline
        self._deadline_us = settings.pipeline.cluster_deadline_s * SECOND
        self._state = from_frame((state or {}).get("cluster"), ClusterState)
        self._gangs = Gangs(settings, state)
        self._ready: dict[str, Verdict] = {}
        self._findings: dict[str, Incident] = {}
        self._jobs: dict[str, Job] = {}

    def consume(self, records: Sequence[Record]) -> None:
        for record in records:
            try:
                self.take(decode_summary(record.value), record.arrived_us)
            except MalformedMessage as error:
                log.warning("Skipped the summary at offset %d: %s", record.offset, error)
        if records:
            self.settle(records[-1].arrived_us)

    def take(self, summary: Summary, now_us: int) -> None:
        state = self._state
        if summary.number <= state.numbers.get(summary.lane, -1):
            return
        self._gangs.take(decode_pulses(summary.pulses), summary.watermark_us)
        state.numbers[summary.lane] = summary.number
        state.progress[summary.lane] = Progress(summary.watermark_us, now_us, summary.clocks)
        placed = {name for incident in state.incidents for name in incident.open}
        for verdict in summary.verdicts:
            if verdict.id in state.held:
                state.held[verdict.id].verdict = verdict
            elif verdict.urgent or verdict.id in placed:
                self._ready[verdict.id] = verdict
            else:
                state.held[verdict.id] = Held(verdict, summary.watermark_us, now_us)
        self._account(summary)
        self._end_jobs()

    def settle(self, now_us: int) -> None:
        """Judge the jobs as far as their nodes have been read, and tell of all that need wait no longer."""
        state, lanes = self._state, list(self._state.progress.values())
        if not lanes:
            return
        horizon_us = horizon_of(lanes, now_us, self._deadline_us)
        of_gangs = self._gangs.judge(clocks_of(lanes, now_us, self._deadline_us), horizon_us)
        verdicts = {
            each.id: each for each in (*state.unplaced, *self._release(horizon_us, now_us), *of_gangs)
        }
        merged = merge(state.incidents, (verdicts | self._ready).values())
        self._ready = {}
        self._findings.update((incident.id, incident) for incident in merged.changed)
        state.incidents = [incident for incident in merged.incidents if incident.is_open]
        state.unplaced = merged.unplaced

    def _release(self, horizon_us: int, now_us: int) -> list[Verdict]:
        """The held verdicts that are due, and with them any that opened earlier."""
        held = self._state.held
        due = (
            each.verdict.opened_ms
            for each in held.values()
            if each.watermark_us <= horizon_us or now_us - each.since_us > self._deadline_us
        )
        until_ms = max(due, default=-1)
        return [held.pop(name).verdict for name in list(held) if held[name].verdict.opened_ms <= until_ms]

    def _account(self, summary: Summary) -> None:
        jobs = self._state.jobs
        for usage in summary.usage:
            name = job_id(usage)
            if name in jobs:
                jobs[name].add(usage)
            else:
                jobs[name] = Job.first_seen(usage)
            job = jobs[name]
            if job.ended:
                job.ended, job.written_s = False, None
            job.heard_us = max(job.heard_us, summary.watermark_us)
        for name, job in jobs.items():
            if job.unwritten and (job.stale or summary.node_stopped):
                self._revise(name, job)

    def _end_jobs(self) -> None:
        """A job has ended once every partition has been read well past its last sign of life."""
        marks = [lane.watermark_us for lane in self._state.progress.values()]
        horizon_us = max(min(marks), max(marks) - self._deadline_us)
        for name, job in list(self._state.jobs.items()):
            quiet_us = horizon_us - job.heard_us
            if not job.ended and quiet_us > self._timing.job_end_s * SECOND:
                job.ended = True
                self._revise(name, job)
            if job.ended and quiet_us > _KEEP_ENDED_JOBS_US:
                del self._state.jobs[name]

    def _revise(self, name: str, job: Job) -> None:
        job.written_s, job.written_us = job.total.gpu_time_s, job.heard_us
        self._jobs[name] = job

    @property
    def has_output(self) -> bool:
        return bool(self._findings or self._jobs)

    @property
    def urgent(self) -> bool:
        return bool(self._findings)

    def drain(self, stamp: Stamp) -> Drained:
        rows = {
            "findings": [finding_row(incident) for incident in self._findings.values()],
            "jobs": [job.row() for job in self._jobs.values()],
        }
        self._findings, self._jobs = {}, {}
        return Drained({table: _revisions(table, each, stamp) for table, each in rows.items() if each}, None)

    def state(self) -> Frames:
        return {"cluster": to_frame(self._state)} | self._gangs.state()


def _revisions(table: str, rows: list[dict[str, Any]], stamp: Stamp) -> pl.DataFrame:
    stamped = [row | {"revision": stamp.time_us, "imported": False} for row in rows]
    return pl.DataFrame(stamped, schema=SCHEMAS[table]).sort("start", "id")
