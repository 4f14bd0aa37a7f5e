"""The cluster stage: every partition's summaries in; revisions of `findings` and `jobs` out."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import msgspec
import polars as pl

from gpulens_core.settings import Settings
from gpulens_core.tables import SCHEMAS
from gpulens_core.transport.base import Record
from gpulens_core.wire import MalformedMessage
from gpulens_pipeline.incidents import Incident, group_of
from gpulens_pipeline.intake import SECOND
from gpulens_pipeline.jobs import Job, job_id
from gpulens_pipeline.stage import Drained, Frames, Stamp
from gpulens_pipeline.summary import Summary, decode_summary, from_frame, to_frame
from gpulens_pipeline.verdicts import Verdict

log = logging.getLogger(__name__)

# A node that was cut off may yet bring more of a job from its spool.
_KEEP_ENDED_JOBS_US = 86_400 * SECOND


class ClusterState(msgspec.Struct):
    numbers: dict[str, int] = {}  # the last summary taken from each partition
    watermarks: dict[str, int] = {}
    incidents: list[Incident] = []
    jobs: dict[str, Job] = {}


class ClusterStage:
    def __init__(self, settings: Settings, state: Frames | None = None) -> None:
        self._timing = settings.pipeline
        self._state = from_frame((state or {}).get("cluster"), ClusterState)
        self._findings: dict[str, Incident] = {}
        self._jobs: dict[str, Job] = {}

    def consume(self, records: Sequence[Record]) -> None:
        for record in records:
            try:
                self.take(decode_summary(record.value))
            except MalformedMessage as error:
                log.warning("Skipped the summary at offset %d: %s", record.offset, error)

    def take(self, summary: Summary) -> None:
        state = self._state
        if summary.number <= state.numbers.get(summary.lane, -1):
            return
        state.numbers[summary.lane] = summary.number
        state.watermarks[summary.lane] = summary.watermark_us
        self._merge(summary.verdicts)
        self._account(summary)
        self._end_jobs()

    def _merge(self, verdicts: list[Verdict]) -> None:
        incidents = self._state.incidents
        homes = {member: incident for incident in incidents for member in incident.open}
        groups = defaultdict(list)
        for incident in incidents:
            groups[incident.group].append(incident)
        # Known verdicts come first, so that a new one finds each incident as it stood when it opened.
        for verdict in sorted(verdicts, key=lambda v: (v.id not in homes, v.opened_at, v.id)):
            group = groups[group_of(verdict)]
            home = homes.get(verdict.id) or next((each for each in group if each.takes(verdict)), None)
            if home is None:
                home = Incident(verdict.id, group_of(verdict))
                group.append(home)
                incidents.append(home)
            home.update(verdict)
            self._findings[home.id] = home
        self._state.incidents = [incident for incident in incidents if incident.open]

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
        marks = self._state.watermarks.values()
        horizon_us = max(min(marks), max(marks) - self._timing.cluster_deadline_s * SECOND)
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
            "findings": [incident.row() for incident in self._findings.values()],
            "jobs": [job.row() for job in self._jobs.values()],
        }
        self._findings, self._jobs = {}, {}
        return Drained({table: _revisions(table, each, stamp) for table, each in rows.items() if each}, None)

    def state(self) -> Frames:
        return {"cluster": to_frame(self._state)}


def _revisions(table: str, rows: list[dict[str, Any]], stamp: Stamp) -> pl.DataFrame:
    stamped = [row | {"revision": stamp.time_us, "imported": False} for row in rows]
    return pl.DataFrame(stamped, schema=SCHEMAS[table]).sort("start", "id")
