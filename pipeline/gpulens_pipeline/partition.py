"""One partition in a worker's hands: recovery, steps and commits."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import PurePath

import polars as pl

from gpulens_core import wire
from gpulens_core.settings.worker import WorkerSettings
from gpulens_core.store import attachments, disk
from gpulens_core.store.commit import add_tables
from gpulens_core.store.damage import whole
from gpulens_core.store.lane import Commit, CommitLost, Draft, Lane, Snapshot
from gpulens_core.store.layout import Store
from gpulens_core.tables import SCHEMAS, conform
from gpulens_core.transport.base import Record, Subscription, Topic, Transport
from gpulens_pipeline import metrics
from gpulens_pipeline.cadence import ALONE, Allowance, Cadence
from gpulens_pipeline.cursor import Cursor
from gpulens_pipeline.stage import Drained, Frames, Stage, Stamp
from gpulens_pipeline.summary_pieces import publish_summary

log = logging.getLogger(__name__)

# A queue in memory acknowledges what a crash then loses, so keep more than the cluster stage can lag by.
_SUMMARIES_KEPT_WITHOUT_BROKER = 32
_UNREPLAYED_KEPT = 1000  # commits, by when a message or silence has long closed each node's old windows
_BUSY_SHARE, _EAGER_BUSY_SHARE = 0.8, 0.05  # the cluster stage shares its cores with the node stage
_WINDOW_KEY = ("ts", "cluster", "node", "gpu", "gpu_uuid")


@dataclass(frozen=True)
class Role:
    """What is done with a topic."""

    topic: Topic
    make_stage: Callable[[Frames | None], Stage]
    settings: WorkerSettings
    eager: bool = False  # all of its output is urgent, and each commit saves its state
    allowed: Allowance = ALONE


@dataclass
class _Pending:
    """Output that has left the stage, held until the store has it."""

    stamp: Stamp
    offset: int
    newest_us: int
    drained: Drained
    state: Frames | None
    staged: tuple[Draft, Snapshot | None] | None = None


class Partition:
    """After an OSError or TransportUnavailable, call `flush` until it returns. After CommitLost, drop it."""

    def __init__(self, role: Role, transport: Transport, lane: Lane, index: int) -> None:
        self.lane = lane
        self.label = f"{role.topic} partition {index}"
        self._role, self._transport = role, transport
        self._last, state = _recover(lane)
        self.committed = self._last.offset
        self._saved = self._last.snapshot.offset if self._last.snapshot else self.committed
        self._cursor = Cursor(self.label, self._saved, self.committed, self._last.newest_us)
        self._replayed_commits = range(
            self._last.snapshot.number + 1 if self._last.snapshot else 1, self._last.number + 1
        )
        self._stage = role.make_stage(state)
        self.cadence = Cadence(role.settings, _EAGER_BUSY_SHARE if role.eager else _BUSY_SHARE, role.allowed)
        self._consumed = self._saved
        self._rewound = False  # since the last snapshot, from which no replay leads to this state
        self._gathered_events = False
        self._pending: _Pending | None = None
        self._outbox = attachments.read_summaries(lane)

    @property
    def offset(self) -> int:
        """Of the next record to read."""
        return self._cursor.offset

    @property
    def newest_us(self) -> int:
        """When the latest record that any owner has read arrived, or 0."""
        return self._cursor.newest_us

    @property
    def place_in_line(self) -> float:
        """Of the partitions that are due a step, the lowest goes first."""
        return self.cadence.place_in_line(pressing=self._gathered_events or self._stage.urgent)

    def is_current(self) -> bool:
        """Whether nobody else has committed since."""
        return not self.lane.has(self._last.number + 1)

    def seek(self, subscription: Subscription, index: int) -> None:
        """Read on. If the broker has lost the end of its log, go back to the records that replace it."""
        read_to, newest_us = max(self.offset, self.committed), self._cursor.newest_us
        if newest_us and (unread := subscription.first_unread(index, read_to, newest_us)) < read_to:
            self._step()
            self._cursor.rewind(unread)
            self._consumed, self.committed, self._rewound = self.offset, min(self.committed, unread), True
            log.warning(
                f"{self.label}: Kafka has lost the end of its log, from offset {unread}, and reading goes on "
                "from there. What it lost unread is missing. Three replicas guard against this."
            )
        subscription.seek(index, self.offset)

    def gather(self, records: Sequence[Record], now: float) -> None:
        metrics.count_read(self._role.topic, records, max(self.offset, self.committed))
        self._cursor.add(records)
        self._gathered_events = self._gathered_events or any(wire.has_events(each.value) for each in records)
        self.cadence.gathered(sum(len(record.value) for record in records), now)

    def step_due(self, now: float, partitions: int) -> bool:
        return self.cadence.step_due(now, partitions, pressing=self._gathered_events and not self._role.eager)

    def work(self, now: float, partitions: int) -> None:
        """Do what is due. `partitions` is how many share the worker's memory."""
        self.flush()
        began_s = time.monotonic()
        if stepping := self.step_due(now, partitions):
            self._step()
        self._commit_if_due(now, partitions)
        if stepping:
            self.cadence.worked(now, time.monotonic() - began_s)

    def _commit_if_due(self, now: float, partitions: int) -> None:
        if self._consumed < self.committed:  # still replaying
            return
        stage, always_save = self._stage, self._role.eager or not self._transport.replayable
        unsaved = self._consumed != self._saved
        save = self._rewound or (unsaved and (self._last.snapshot is None or self.cadence.snapshot_due(now)))
        # Without a broker a summary can be read only once, so one that gave no output counts too.
        unrepeatable = self._role.eager and not self._transport.replayable and unsaved
        waiting = stage.has_output or unrepeatable
        if save or (
            waiting and self.cadence.output_due(now, partitions, urgent=self._role.eager or stage.urgent)
        ):
            self.cadence.committed(now, output=stage.has_output, snapshot=save or always_save)
            self._commit(save=save or always_save)

    def finish(self) -> None:
        """Commit everything with the state, so that the next owner has nothing to replay."""
        self.flush()
        self._step()
        if self._consumed >= self.committed and (self._rewound or self._consumed != self._saved):
            self._commit(save=True)

    def _step(self) -> None:
        replayed, new = self._cursor.take()
        if replayed:
            self._stage.consume(replayed)
            self._stage.drain(Stamp(self.lane.name, self._last.number, self._last.time_us))
        if new:
            self._stage.consume(new)
        self._consumed = self._cursor.offset
        self._gathered_events = False
        self.cadence.stepped()

    def _commit(self, *, save: bool) -> None:
        time_us = max(time.time_ns() // 1000, self._last.time_us + 1)
        stamp = Stamp(self.lane.name, self._last.number + 1, time_us)
        drained = self._stage.drain(stamp)
        state = self._stage.state() if save else None
        self._pending = _Pending(stamp, self._consumed, self._cursor.newest_us, drained, state)
        self.flush()

    def flush(self) -> None:
        """The order of a commit. The summary goes out after it, and is acknowledged before the next."""
        if pending := self._pending:
            pending.staged = pending.staged or self._stage_files(pending)
            draft, snapshot = pending.staged
            self._last = draft.commit(
                pending.stamp.time_us,
                pending.offset,
                snapshot,
                newest_us=pending.newest_us,
                unreplayed=self._unreplayed(),
            )
            self._pending, self.committed = None, pending.offset
            metrics.count_commit(self._role.topic, pending.drained.tables)
            if pending.state is not None:
                self._saved, self._rewound = pending.offset, False
            if pending.drained.summary is not None:
                self._outbox.append(pending.drained.summary)
            kept = 1 if self._transport.replayable else _SUMMARIES_KEPT_WITHOUT_BROKER
            attachments.prune(self.lane, snapshot.number if snapshot else 0, self._last.number + 1 - kept)
        # One at a time, since the cluster stage drops a summary that comes after a later one.
        while self._outbox:
            publish_summary(self._transport, self._outbox[0], self.lane.name, self._last.number)
            del self._outbox[0]

    def _stage_files(self, pending: _Pending) -> tuple[Draft, Snapshot | None]:
        if self._last.number and not self.lane.has(self._last.number):  # the store was replaced
            raise CommitLost
        draft, snapshot = Draft(self.lane, pending.stamp.number), self._last.snapshot
        try:
            add_tables(draft, self._without_stored_windows(pending.drained.tables))
            if pending.drained.summary is not None:
                attachments.add_summary(draft, pending.drained.summary)
            if pending.state is not None:
                snapshot = attachments.add_snapshot(draft, pending.state, pending.offset)
        except BaseException:
            draft.discard()
            raise
        return draft, snapshot

    def _unreplayed(self) -> tuple[int, ...]:
        """The commits that a replay could not repeat, this owner's or an earlier one's: Kafka had a hole."""
        numbers = {*self._last.unreplayed, *(self._replayed_commits if self._cursor.replay_had_holes else ())}
        return tuple(sorted(number for number in numbers if number > self._last.number - _UNREPLAYED_KEPT))

    def _without_stored_windows(self, tables: Frames) -> Frames:
        """After a replay with a hole, the state holds windows that were committed since."""
        features = tables.get("features")
        if not (unreplayed := self._unreplayed()) or features is None or features.is_empty():
            return tables
        features, key = conform(features, SCHEMAS["features"]), _WINDOW_KEY
        recent = pl.col("ts") >= features["ts"].min()
        for stored in self._stored_windows(unreplayed):
            features = features.join(stored.filter(recent).collect(), on=key, how="anti", nulls_equal=True)
        return tables | {"features": features}

    def _stored_windows(self, numbers: tuple[int, ...]) -> list[pl.LazyFrame]:
        """Those of these commits, and any that compaction has merged with them."""
        commits = filter(None, map(self.lane.read, numbers))
        paths = [
            self.lane.root / name for each in commits for name in each.files if name.startswith("features/")
        ]
        if not all(map(disk.exists, paths)):
            files = Store(self.lane.root).listing("features").files
            paths = [f.path for f in files if f.lane == self.lane.name and f.number >= numbers[0]]
        return [_windows_in(path) for path in whole(paths)]


def _windows_in(path: PurePath) -> pl.LazyFrame:
    with disk.opened(path) as file:
        return pl.read_parquet(file.read(), columns=list(_WINDOW_KEY)).lazy()


def _recover(lane: Lane) -> tuple[Commit, Frames | None]:
    """The lane's last commit, with its moves finished, and the state that was saved last."""
    while True:
        last = lane.last() or Commit(number=0, token="", time_us=0)
        lane.settle()
        try:
            return last, attachments.read_snapshot(lane, last.snapshot) if last.snapshot else None
        except attachments.SnapshotUnreadable as error:
            if not lane.has(last.number + 1):  # otherwise the previous owner has just replaced it
                log.error("%s is missing or damaged. No sample is lost, but open findings start anew.", error)
                return last, None
