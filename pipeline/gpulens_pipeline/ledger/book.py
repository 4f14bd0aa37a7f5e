"""Keeps every run that may yet change, and chooses when to write its row."""

import logging
import math
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from gpulens_core.job_rows import job_id
from gpulens_core.settings.pipeline import PipelineSettings
from gpulens_pipeline.hearsay import SKEW_US, Hearsay, Word, later
from gpulens_pipeline.intake import SECOND
from gpulens_pipeline.ledger.job import Charge, Job
from gpulens_pipeline.ledger.measured import OnGpus, host_sum
from gpulens_pipeline.ledger.row import job_row
from gpulens_pipeline.ledger.shelf import Shelf
from gpulens_pipeline.stage import Frames
from gpulens_pipeline.summary import Summary, from_frame, to_frame

log = logging.getLogger(__name__)

MAX_RUNS = 2_000_000  # queued, running and lately ended
# A node that was cut off may yet bring more of a job from its spool.
_KEEP_ENDED_US = 86_400 * SECOND
_WARN_EVERY_US = 3600 * SECOND


class _Saved(msgspec.Struct):
    charged: dict[str, dict[str, Charge]] = {}  # by open finding and run
    complete_us: dict[str, dict[str, int]] = {}  # by cluster and scheduler
    read_to_us: int = 0  # the watermark of the last summary


class Ledger:
    def __init__(self, timing: PipelineSettings, state: Frames, upgraded: Iterable[Job] = ()) -> None:
        self._job_end_us = timing.job_end_s * SECOND
        self._give_up_us = timing.forget_silent_s * SECOND
        self._saved = from_frame(state.get("jobs"), _Saved)
        self._running = Shelf(state.get("jobs.running"), at_hand=True)
        self._queued, self._ended = Shelf(state.get("jobs.queued")), Shelf(state.get("jobs.ended"))
        self._due: dict[str, Job] = {}
        self._warned_us: float = -math.inf
        for job in upgraded:
            self._file(job)

    def state(self) -> Frames:
        shelves = {"running": self._running, "queued": self._queued, "ended": self._ended}
        return {"jobs": to_frame(self._saved)} | {
            f"jobs.{name}": each.state() for name, each in shelves.items()
        }

    @property
    def has_output(self) -> bool:
        return bool(self._due)

    def drain(self) -> list[dict[str, Any]]:
        due, self._due = self._due, {}
        return [job_row(job, job.has_ended(self._job_end_us)) for job in due.values()]

    def take(self, summary: Summary) -> None:
        now_us = self._saved.read_to_us = summary.watermark_us
        for cluster, hearsay in summary.hearsay.items():
            self._hear(cluster, hearsay, now_us)
        for usage in summary.usage:
            job = self._open(usage.cluster, usage.run_id)
            if job.gpus:
                job.gpus.add(usage)
            else:
                job.gpus = OnGpus.of(usage)
            self._lives(job, now_us)
        for host in summary.hosts:
            job = self._open(host.cluster, host.run_id)
            job.hosts[host.node] = host_sum(job.hosts.get(host.node), host)
            if job.gpus and not job.word:  # its processes may outlast its time on GPUs
                self._changed(job)
            else:
                self._lives(job, now_us)
        if summary.node_stopped:
            stopped = {clock.node for clock in summary.clocks if not clock.live}
            for job in [job for job in self._running if job.unwritten and not stopped.isdisjoint(job.nodes)]:
                self._changed(self._open(job.cluster, job.run_id), at_once=True)

    def charge(self, finding: Mapping[str, Any], charges: dict[str, Charge]) -> None:
        """`charges` are by run id, and replace the finding's earlier ones."""
        name, still_open = finding["id"], finding["end"] is None
        before = self._saved.charged.pop(name, {})
        if still_open:
            self._saved.charged[name] = charges
        for run_id in before | charges:
            if still_open and before.get(run_id) == charges.get(run_id):
                continue
            job = self._open(finding["cluster"], run_id)
            job.charges.pop(name, None)
            job.charges |= {name: charges[run_id]} if run_id in charges else {}
            self._changed(job, at_once=not still_open or (run_id in before) != (run_id in charges))

    def end_quiet(self, horizon_us: int) -> None:
        """A job has ended once every partition has been read well past its last sign of life."""
        quiet_us, given_up_us = horizon_us - self._job_end_us, horizon_us - self._give_up_us
        quiet = [
            self._open(job.cluster, job.run_id)
            for job in [job for job in self._running if job.heard_us < quiet_us]
            if job.heard_us < given_up_us or not job.is_held_open()
        ]
        for job in (*quiet, *self._queued.take_older(given_up_us)):
            job.quiet = True
            if job.has_row:
                self._changed(job, at_once=True)
        self._ended.take_older(horizon_us - _KEEP_ENDED_US)

    def _hear(self, cluster: str, hearsay: Hearsay, now_us: int) -> None:
        complete_us = self._saved.complete_us.setdefault(cluster, {})
        for source, words in (("listed", hearsay.listed), ("local", hearsay.local)):
            for word in words.values():
                self._take_word(cluster, source, word, now_us)
        for run_id, last_us in hearsay.gone.items():
            self._lose(cluster, run_id, last_us)
        if any(ts > complete_us.get(scheduler, 0) for scheduler, ts in hearsay.complete.items()):
            complete_us |= {name: max(ts, complete_us.get(name, 0)) for name, ts in hearsay.complete.items()}
            unfinished = (job for jobs in (self._running, self._queued) for job in jobs)
            for job in [job for job in unfinished if job.cluster == cluster and self._is_unlisted(job)]:
                self._lose(cluster, job.run_id, job.listed.ts if job.listed else 0)

    def _is_unlisted(self, job: Job) -> bool:
        """Whether a complete survey has since been without it."""
        if not (job.listed and job.is_held_open()):
            return False
        return job.listed.ts + SKEW_US < self._saved.complete_us[job.cluster].get(job.listed.job.scheduler, 0)

    def _take_word(self, cluster: str, source: str, word: Word, now_us: int) -> None:
        # A scheduler may remember a run for longer than this does. A new row would wipe out its profile.
        last_us = word.job.end or word.job.start or word.job.submitted or word.ts
        long_over = word.finished and last_us < word.ts - _KEEP_ENDED_US // 2
        if long_over and not self._knows(job_id(cluster, word.job.run_id)):
            return
        job = self._open(cluster, word.job.run_id)
        old, vanished = getattr(job, source), job.vanished
        if later(old, word) is old:
            self._file(job)
            return
        setattr(job, source, word)
        if job.listed and self._is_unlisted(job):
            job.gone_us = max(job.gone_us, job.listed.ts)
        news = old is None or old.job != word.job or vanished != job.vanished
        if news or job.quiet or not (word.queued or word.finished):
            self._lives(job, now_us, at_once=news)
        else:  # the same again, with no run time to bring up to date
            job.heard_us = max(job.heard_us, now_us)
            self._file(job)

    def _lose(self, cluster: str, run_id: str, last_us: int) -> None:
        job = self._open(cluster, run_id)
        job.gone_us = max(job.gone_us, last_us)
        self._changed(job, at_once=True)

    def _knows(self, name: str) -> bool:
        return name in self._running or name in self._queued or name in self._ended

    def _open(self, cluster: str, run_id: str) -> Job:
        """The job, out of its place until it is filed."""
        name = job_id(cluster, run_id)
        found = self._running.take(name) or self._queued.take(name) or self._ended.take(name)
        return found or Job(cluster, run_id, heard_us=self._saved.read_to_us)

    def _lives(self, job: Job, now_us: int, *, at_once: bool = False) -> None:
        at_once |= job.quiet or job.vanished
        job.heard_us, job.quiet = max(job.heard_us, now_us), False
        self._changed(job, at_once=at_once)

    def _changed(self, job: Job, *, at_once: bool = False) -> None:
        # A run that is known has been taken out, and so always has room.
        if len(self._running) + len(self._queued) + len(self._ended) >= MAX_RUNS:
            self._refuse(job)
            return
        job.unwritten = True
        if at_once or job.stale or job.id in self._due or job.has_ended(self._job_end_us):
            self._write(job)
        self._file(job)

    def _refuse(self, job: Job) -> None:
        if self._saved.read_to_us - self._warned_us >= _WARN_EVERY_US:
            self._warned_us = self._saved.read_to_us
            log.warning(
                f"The limit of {MAX_RUNS} runs is reached. New ones, such as {job.id!r}, are left out of "
                "`jobs` until older ones have ended. Their samples and findings are kept."
            )

    def _write(self, job: Job) -> None:
        if job.has_row:
            job.unwritten, job.written_s, job.written_us = False, job.gpu_time_s, job.heard_us
            self._due[job.id] = job

    def _file(self, job: Job) -> None:
        if job.has_ended(self._job_end_us):
            self._ended.put(job)
        elif job.is_held_open() and job.word and job.word.queued and not job.sampled:
            self._queued.put(job)
        else:
            self._running.put(job)
