"""Diagnose a stored period again, and compare. It only reads."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

import polars as pl

from gpulens_core.errors import UserError
from gpulens_core.findings import worst_first
from gpulens_core.records import EventKind
from gpulens_core.settings import Settings
from gpulens_core.store.layout import Store
from gpulens_core.store.read import read, reading
from gpulens_pipeline.offline import Diagnosis
from gpulens_pipeline.replay.pairing import Finding, Pair, paired
from gpulens_pipeline.replay.recordings import Recording, recordings
from gpulens_pipeline.replay.slices import slices

EARLIEST, LATEST = datetime(1900, 1, 1, tzinfo=UTC), datetime(9000, 1, 1, tzinfo=UTC)
# A finding that begins in the period may take until after it to open.
_RUN_OUT = timedelta(hours=1)
# A pipeline stores samples before it has judged them.
_UNJUDGED = timedelta(seconds=60)


@dataclass(frozen=True)
class Period:
    since: datetime = EARLIEST
    until: datetime = LATEST
    warm_up: timedelta = timedelta(days=1)
    cluster: str | None = None

    @property
    def read_span(self) -> tuple[datetime, datetime]:
        since, until = (min(max(moment, EARLIEST), LATEST) for moment in (self.since, self.until))
        return since - min(self.warm_up, since - EARLIEST), until + _RUN_OUT

    def holds(self, finding: Finding) -> bool:
        return bool(finding["start"] <= self.until and (finding["end"] or LATEST) >= self.since)


@dataclass
class Replayed:
    """What was read, and what came of it."""

    rows: int = 0  # samples and events of the period itself
    first: datetime = LATEST
    last: datetime = EARLIEST
    pairs: list[Pair] = field(default_factory=list)
    unjudged_since: dict[str, datetime] = field(default_factory=dict)  # by cluster


def replay(
    store: Store,
    period: Period,
    settings: Settings,
    control: Settings | None = None,
    progress: Callable[[float], None] = lambda share: None,
) -> Replayed:
    """Compare a run under `settings` with a run under `control`, or else with the stored findings."""
    replayed = Replayed()
    both = [settings, control] if control else [settings]
    runs: list[dict[str, Finding]] = [{} for _ in both]
    with reading(store):
        found = recordings(store, *period.read_span)
        # After the samples are listed, so that a running pipeline has had longest to judge them.
        stored = read(store, "findings").filter(_in_cluster(period))
        total = sum(recording.rows for recording in found)
        done = 0.0

        def advance(rows: float) -> None:
            nonlocal done
            done += rows
            progress(done / total)

        for recording in found:
            results = _diagnose(store, recording, period, both, replayed, advance)
            # As in the store, the later of two imports of the same incident stands.
            for run, findings in zip(runs, results, strict=True):
                run.update((finding["id"], finding) for finding in findings)
    if not replayed.rows:
        of_cluster = "" if period.cluster is None else f" of the cluster {period.cluster!r}"
        when = "" if (period.since, period.until) == (EARLIEST, LATEST) else " in that period"
        raise UserError(f"The store in {store.root} has no samples or events{of_cluster}{when} to replay.")
    before = list(runs[1].values()) if control else worst_first(stored).to_dicts()
    pairs = [pair for pair in paired(before, list(runs[0].values())) if period.holds(pair.findings[0])]
    replayed.pairs = pairs if control else _comparable(pairs, period, replayed)
    return replayed


def _in_cluster(period: Period) -> pl.Expr:
    return pl.lit(True) if period.cluster is None else pl.col("cluster") == period.cluster


def _diagnose(
    store: Store,
    recording: Recording,
    period: Period,
    both: Sequence[Settings],
    replayed: Replayed,
    advance: Callable[[float], None],
) -> list[list[Finding]]:
    since, until = period.read_span
    diagnoses = [Diagnosis(settings) for settings in both]
    newest: dict[str, datetime] = {}
    stopped: dict[str, datetime] = {}
    wanted = _in_cluster(period) & (pl.col("ts") <= until) & (pl.col("is_event") | (pl.col("ts") >= since))
    for tables, share in slices(recording, wanted, both[-1].pipeline):
        for table, rows in tables.items():
            _count(replayed, rows["ts"].filter(rows["ts"].is_between(period.since, period.until)))
            latest = stopped if table == "events" else newest
            marks = rows.filter(kind=EventKind.NODE_STOPPED) if table == "events" else rows
            latest.update(marks.group_by("cluster").agg(pl.max("ts")).iter_rows())
        for diagnosis in diagnoses:
            diagnosis.feed(tables)
        advance(share * recording.rows)
    for cluster, moment in newest.items():
        if not recording.imported and stopped.get(cluster, EARLIEST) < moment - _UNJUDGED / 6:
            replayed.unjudged_since[cluster] = moment - _UNJUDGED
    findings = (diagnosis.finish(revision=0)["findings"] for diagnosis in diagnoses)
    return [worst_first(rows.with_columns(imported=recording.imported)).to_dicts() for rows in findings]


def _count(replayed: Replayed, times: pl.Series) -> None:
    if times.len():
        replayed.rows += times.len()
        replayed.first, replayed.last = min(replayed.first, times[0]), max(replayed.last, times[-1])


def _comparable(pairs: list[Pair], period: Period, replayed: Replayed) -> list[Pair]:
    """Where the pipeline and the replay did not see the same data, the stored finding stands."""
    since, until = period.read_span

    def saw_the_same(pair: Pair) -> bool:
        finding = pair.findings[0]
        if pair.before and (finding["start"] < since or (pair.after and _goes_beyond(finding, until))):
            return False
        edge = replayed.unjudged_since.get(finding["cluster"], LATEST)
        return len(pair.findings) == 2 or (finding["detected"] or finding["start"]) < edge

    return [
        pair if saw_the_same(pair) else Pair(pair.before, pair.before)
        for pair in pairs
        if pair.before or saw_the_same(pair)
    ]


def _goes_beyond(finding: Finding, until: datetime) -> bool:
    """Whether what happened after `until` may have changed it."""
    return bool((finding["end"] or LATEST) > until and finding["revision"] > until.timestamp() * 1e6)
