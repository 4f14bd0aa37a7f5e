"""Diagnose a stored period again, and compare. It only reads."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta

import polars as pl

from gpulens_core.errors import UserError
from gpulens_core.findings import worst_first
from gpulens_core.records import EventKind
from gpulens_core.settings import Settings
from gpulens_core.store.layout import Store
from gpulens_core.store.models import models_between
from gpulens_core.store.read import read, reading
from gpulens_pipeline.offline import Diagnosis
from gpulens_pipeline.replay.pairing import Finding, Pair, paired
from gpulens_pipeline.replay.period import EARLIEST, LATEST, Period
from gpulens_pipeline.replay.recordings import recordings
from gpulens_pipeline.replay.slices import slices
from gpulens_pipeline.stage import Frames

# A pipeline stores samples before it has judged them.
_UNJUDGED = timedelta(seconds=60)
_STOPPING = timedelta(seconds=10)


@dataclass
class Replayed:
    """What was read, and what came of it."""

    period: Period
    rows: int = 0  # samples and events of the period itself
    first: datetime = LATEST
    last: datetime = EARLIEST
    pairs: list[Pair] = field(default_factory=list)
    # For each cluster's live data: its newest sample, and the last time that a node stopped cleanly.
    newest: dict[str, datetime] = field(default_factory=dict)
    stopped: dict[str, datetime] = field(default_factory=dict)

    def note(self, tables: Frames, *, live: bool) -> None:
        for table, rows in tables.items():
            times = rows["ts"].filter(rows["ts"].is_between(self.period.since, self.period.until))
            if times.len():
                self.rows += times.len()
                self.first, self.last = min(self.first, times[0]), max(self.last, times[-1])
            if live:
                latest = self.stopped if table == "events" else self.newest
                marks = rows.filter(kind=EventKind.NODE_STOPPED) if table == "events" else rows
                latest.update(marks.group_by("cluster").agg(pl.max("ts")).iter_rows())

    def judged_until(self, cluster: str) -> datetime:
        newest = self.newest.get(cluster, LATEST)
        return LATEST if self.stopped.get(cluster, EARLIEST) >= newest - _STOPPING else newest - _UNJUDGED


def replay(
    store: Store,
    period: Period,
    settings: Settings,
    control: Settings | None = None,
    progress: Callable[[float], None] = lambda share: None,
) -> Replayed:
    """Compare a run under `settings` with a run under `control`, or else with the stored findings."""
    replayed = Replayed(period)
    with reading(store):
        runs = _runs(store, [settings, control] if control else [settings], replayed, progress)
    if not replayed.rows:
        of_cluster = "" if period.cluster is None else f" of the cluster {period.cluster!r}"
        when = "" if (period.since, period.until) == (EARLIEST, LATEST) else " in that period"
        raise UserError(f"The store in {store.root} has no samples or events{of_cluster}{when} to replay.")
    after, before = runs[0], runs[1]
    pairs = [pair for pair in paired(before, after) if period.holds(pair.findings[0])]
    replayed.pairs = pairs if control else _comparable(pairs, replayed)
    return replayed


def _runs(
    store: Store, each_settings: list[Settings], replayed: Replayed, progress: Callable[[float], None]
) -> list[list[Finding]]:
    """The findings under each of the settings, and last those of the store."""
    period = replayed.period
    found = recordings(store, *period.read_span)
    # Just after the samples are listed, since a running pipeline goes on to later ones.
    stored = worst_first(read(store, "findings").filter(period.in_cluster)).to_dicts()
    models = models_between(store, *period.read_span)
    runs: list[dict[str, Finding]] = [{} for _ in each_settings]
    done, total = 0.0, sum(recording.rows for recording in found)
    for recording in found:
        # `analyze` uses no learned model.
        diagnoses = [Diagnosis(settings, [] if recording.imported else models) for settings in each_settings]
        for tables, share in slices(recording, period.rows_read, each_settings[-1].pipeline):
            replayed.note(tables, live=not recording.imported)
            for diagnosis in diagnoses:
                diagnosis.feed(tables)
            done += share * recording.rows
            progress(done / total)
        for run, diagnosis in zip(runs, diagnoses, strict=True):
            findings = diagnosis.finish(revision=0)["findings"].with_columns(imported=recording.imported)
            # As in the store, the later of two imports of one incident stands.
            run.update((finding["id"], finding) for finding in worst_first(findings).to_dicts())
    return [*(list(run.values()) for run in runs), stored]


def _comparable(pairs: list[Pair], replayed: Replayed) -> list[Pair]:
    """Where the pipeline and the replay did not see the same data, the store is taken to be right."""
    since, until = replayed.period.read_span

    def saw_the_same(pair: Pair) -> bool:
        finding = pair.findings[0]
        if pair.before and finding["start"] < since:
            return False
        if pair.before and pair.after:
            return not (_goes_beyond(finding, until) or _heard_late(pair.before, pair.after))
        return bool((finding["detected"] or finding["start"]) < replayed.judged_until(finding["cluster"]))

    return [
        pair if saw_the_same(pair) else Pair(pair.before, pair.before)
        for pair in pairs
        if pair.before or saw_the_same(pair)
    ]


def _heard_late(stored: Finding, again: Finding) -> bool:
    """Whether it is an event from a backlog, which is less urgent for that. A replay has it on time."""
    was, now = ((each["detected"] or each["start"]) - each["start"] for each in (stored, again))
    return bool(now < timedelta(seconds=1) and was > _UNJUDGED)


def _goes_beyond(finding: Finding, until: datetime) -> bool:
    """Whether what happened after `until` may have changed it."""
    return bool((finding["end"] or LATEST) > until and finding["revision"] > until.timestamp() * 1e6)
