"""The cluster stage: every partition's summaries in; revisions of `findings` and `jobs` out."""

import logging
from collections.abc import Sequence
from typing import Any

import polars as pl

from gpulens_core.settings import Settings
from gpulens_core.tables import SCHEMAS
from gpulens_core.transport.base import Record
from gpulens_core.wire import MalformedMessage
from gpulens_pipeline.cluster_state import Ended, Held, loaded, saved
from gpulens_pipeline.gangs import Gangs
from gpulens_pipeline.incidents import Incident
from gpulens_pipeline.intake import SECOND
from gpulens_pipeline.ledger.book import Ledger
from gpulens_pipeline.ledger.charges import charges_of
from gpulens_pipeline.merging import merge
from gpulens_pipeline.progress import Clocks, Progress, horizon_of
from gpulens_pipeline.pulses import decode_pulses
from gpulens_pipeline.stage import Drained, Frames, Stamp
from gpulens_pipeline.summary import Summary, decode_summary
from gpulens_pipeline.summary_pieces import Joiner
from gpulens_pipeline.telling import finding_row
from gpulens_pipeline.verdicts import Verdict

log = logging.getLogger(__name__)


class ClusterStage:
    def __init__(self, settings: Settings, state: Frames | None = None, lanes: Sequence[str] = ()) -> None:
        """`lanes` are the partitions to expect. Each sends a summary at its start, even with no node."""
        self._lanes = lanes
        self._deadline_us = settings.pipeline.cluster_deadline_s * SECOND
        self._state = loaded(state or {})
        self._joiner = Joiner((state or {}).get("pieces"))
        self._gangs = Gangs(settings, state)
        self._clocks = Clocks()
        self._ready: dict[str, Verdict] = {}
        self._findings: dict[str, dict[str, Any]] = {}
        self._placed = _members(self._state.incidents)
        self._ledger = Ledger(settings.pipeline, state or {}, self._state.jobs.values())
        self._state.jobs = {}

    def consume(self, records: Sequence[Record]) -> None:
        for record in records:
            try:
                if record.refusal:
                    raise MalformedMessage(record.refusal)
                if (data := self._joiner.whole(record.value)) is not None:
                    self.take(decode_summary(data), record.arrived_us)
            except MalformedMessage as error:
                log.warning("Skipped the summary at offset %d: %s", record.offset, error)
        self._joiner.forget(self._state.numbers)
        if records:
            self.settle(records[-1].arrived_us)

    def take(self, summary: Summary, now_us: int) -> None:
        state = self._state
        if summary.number <= state.numbers.get(summary.lane, -1):
            return
        try:
            self._gangs.take(decode_pulses(summary.pulses), summary.watermark_us)
        except MalformedMessage as error:
            log.warning("Skipped a summary's pulses, so a straggler or a hang may show late: %s", error)
        state.numbers[summary.lane] = summary.number
        state.progress[summary.lane] = Progress(summary.watermark_us, now_us, summary.clocks)
        for verdict in summary.verdicts:
            if verdict.id in state.held:
                state.held[verdict.id].verdict = verdict
            elif verdict.urgent or verdict.id in self._placed:
                self._ready[verdict.id] = verdict
            else:
                state.held[verdict.id] = Held(verdict, summary.watermark_us, now_us)
        try:
            self._ledger.take(summary)
        except MalformedMessage as error:
            log.warning("Skipped a summary's usage, so `jobs` may show too little: %s", error)

    def settle(self, now_us: int) -> None:
        """Judge the jobs as far as their nodes have been read, and tell of all that need wait no longer."""
        state, lanes = self._state, list(self._state.progress.values())
        if not lanes:
            return
        state.unheard = {
            lane: state.unheard.get(lane, now_us) for lane in self._lanes if lane not in state.progress
        }
        starting = any(now_us - since_us <= self._deadline_us for since_us in state.unheard.values())
        horizon_us = 0 if starting else horizon_of(lanes, now_us, self._deadline_us)
        of_gangs = self._gangs.judge(self._clocks.of(state.progress, now_us, self._deadline_us), horizon_us)
        verdicts = {
            each.id: each for each in (*state.unplaced, *self._release(horizon_us, now_us), *of_gangs)
        }
        past = [(each.verdict, each.incident) for each in state.ended]
        merged = merge(state.incidents, (verdicts | self._ready).values(), past)
        self._ready = {}
        for incident in merged.changed:
            finding = self._findings[incident.id] = finding_row(incident)
            self._ledger.charge(finding, charges_of(incident, finding))
        state.ended += _stamped(merged.ended, lanes)
        state.ended = [each for each in state.ended if horizon_us - each.watermark_us <= self._deadline_us]
        recent = {each.incident for each in state.ended}
        state.incidents = [each for each in merged.incidents if each.is_open or each.id in recent]
        state.unplaced = merged.unplaced
        if merged.changed or len(state.incidents) < len(merged.incidents):
            self._placed = _members(state.incidents)
        self._ledger.end_quiet(horizon_us)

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

    @property
    def has_output(self) -> bool:
        return bool(self._findings) or self._ledger.has_output

    @property
    def urgent(self) -> bool:
        return bool(self._findings)

    def drain(self, stamp: Stamp) -> Drained:
        tables = {}
        if self._findings:
            tables["findings"] = pl.DataFrame(list(self._findings.values()), schema=SCHEMAS["findings"])
            self._findings = {}
        if (jobs := self._ledger.drain()) is not None:
            tables["jobs"] = jobs
        return Drained({table: _revisions(table, rows, stamp) for table, rows in tables.items()}, None)

    def state(self) -> Frames:
        own = saved(self._state) | {"pieces": self._joiner.state()}
        return own | self._gangs.state() | self._ledger.state()


def _stamped(ended: Sequence[tuple[Verdict, str]], lanes: list[Progress]) -> list[Ended]:
    """Each with about the arrival time at which it ended, which in a backlog is long before the latest."""
    if not ended:
        return []
    furthest_us = max(lane.watermark_us for lane in lanes)
    reached_ms = {(each.cluster, each.node): each.closed_ms for lane in lanes for each in lane.clocks}

    def age_us(verdict: Verdict) -> int:
        return round(1000 * max(reached_ms.get((verdict.cluster, verdict.node), 0) - verdict.closed_ms, 0))

    return [Ended(verdict, incident, furthest_us - age_us(verdict)) for verdict, incident in ended]


def _members(incidents: list[Incident]) -> set[str]:
    return {name for incident in incidents for name in incident.open}


def _revisions(table: str, rows: pl.DataFrame, stamp: Stamp) -> pl.DataFrame:
    stamped = rows.with_columns(revision=pl.lit(stamp.time_us, pl.Int64), imported=False)
    return stamped[SCHEMAS[table].names()].sort("start", "id")
