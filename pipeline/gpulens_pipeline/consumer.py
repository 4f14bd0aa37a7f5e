"""The loop that runs a stage over the partitions of one topic that this worker holds."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from functools import partial

from gpulens_core import wire
from gpulens_core.errors import UserError
from gpulens_core.monitoring import watched
from gpulens_core.store.lane import CommitLost, Lane
from gpulens_core.store.layout import Store
from gpulens_core.transport.base import Outgoing, Record, Subscription, Transport, TransportUnavailable
from gpulens_pipeline import metrics
from gpulens_pipeline.cadence import crowded, has_room
from gpulens_pipeline.partition import Partition, Role

log = logging.getLogger(__name__)

_POLL_S = 0.2
_LOOK_AGAIN_S = 0.1
_FIRST_RETRY_S, _LAST_RETRY_S = 0.25, 8.0
_ALL_CLEAR_S = 60.0
_TRIES_AT_STOP = 3
_STUCK_S = 240.0  # when its group takes its partitions away
_TICK = wire.encode(wire.Tick())


class _Step:
    """A partition's work in another thread, and the records that come for it meanwhile."""

    def __init__(self, work: Future[None]) -> None:
        self.work, self.began_s = work, time.monotonic()
        self.later_bytes = 0
        self._later: list[tuple[list[Record], float]] = []

    def keep(self, records: list[Record]) -> None:
        self._later.append((records, time.monotonic()))
        self.later_bytes += sum(len(record.value) for record in records)

    def conclude(self, partition: Partition) -> None:
        """The records go first: after a failed commit the partition tries again, and must not miss them."""
        for records, came_at in self._later:
            partition.gather(records, came_at)
        self.work.result()


class Consumer:
    def __init__(self, role: Role, transport: Transport, store: Store) -> None:
        self._role, self._transport, self._store = role, transport, store
        self._subscription: Subscription | None = None
        self._held: dict[int, Partition] = {}
        self._reported: dict[int, int] = {}
        self._busy: set[int] = set()  # the partitions that had records at the last poll
        self._steps: dict[int, _Step] = {}
        self._steppers = ThreadPoolExecutor(role.allowed.steps, f"{role.topic}-step")
        self._tick_at = time.monotonic() + role.settings.tick_interval_s

    def run(self, stopping: Callable[[], bool]) -> None:
        metrics.start_counting(self._role.topic)
        try:
            with watched(self._role.topic, _STUCK_S) as turned:
                self._run_until(stopping, turned)
            self._wind_up()
        finally:
            self._steppers.shutdown()
            if self._subscription:
                self._subscription.close()

    def _run_until(self, stopping: Callable[[], bool], turned: Callable[[], None]) -> None:
        """While the disk or the broker fails nothing more is read, so that memory stays bounded."""
        retry_s = retry_at = 0.0
        while not stopping():
            turned()
            self._show_state(waiting=retry_s > 0)
            if time.monotonic() < retry_at:
                time.sleep(_POLL_S / 4)
                continue
            try:
                self._turn()
            except (OSError, TransportUnavailable) as error:
                if not retry_s:
                    log.warning("Work on %s waits, and loses nothing. %s", self._role.topic, self._why(error))
                retry_s = min(max(2 * retry_s, _FIRST_RETRY_S), _LAST_RETRY_S)
                retry_at = time.monotonic() + retry_s
            else:
                # With no partition to work on, one quiet turn does not show that the broker is back.
                if retry_s and (self._held or time.monotonic() > retry_at + _ALL_CLEAR_S):
                    log.info("Work on %s goes on.", self._role.topic)
                    retry_s = 0.0

    def _show_state(self, *, waiting: bool) -> None:
        """Samples are never older than the last tick unless reading lags. Summaries may simply pause."""
        topic, now_s = self._role.topic, time.time()
        metrics.WAITING.set(waiting, topic)
        metrics.PARTITIONS.set(len(self._held), topic)
        lags: dict[tuple[str, ...], float] = {
            (topic, str(index)): max(now_s - partition.newest_us / 1e6, 0)
            if topic == "samples" or index in self._busy
            else 0
            for index, partition in self._held.items()
            if partition.newest_us
        }
        metrics.LAG.replace(lags, topic)

    def _turn(self) -> None:
        """Steps take seconds, so it reads on meanwhile, and lets an event such as an Xid go next."""
        self._reap(_LOOK_AGAIN_S)
        # A step that hangs must stop this loop too, for the health check and the group to notice.
        overlong = any(time.monotonic() - step.began_s > _STUCK_S / 8 for step in self._steps.values())
        # With no broker, a full queue is what holds the senders back, and a tick would find no room in it.
        if overlong or not self._transport.replayable:
            self._reap_all()
        if not self._steps:
            self._take_in(_POLL_S)
        elif has_room(self._waiting_bytes(), self._role.allowed):
            self._take_in(0)
        self._tick()
        self._store.check_present()
        self._work()

    def _work(self) -> None:
        """A step's Python and its Polars take turns, so one step alone would leave cores idle."""
        now, held = time.monotonic(), len(self._held)
        for index in crowded(self._waiting_bytes(), self._role.allowed):
            if index not in self._steps:
                self._held[index].cadence.hurry()
        for index in sorted(self._resting(), key=lambda each: self._held[each].place_in_line):
            partition = self._held[index]
            if not partition.step_due(now, held):
                self._apply(partial(Partition.work, now=now, partitions=held), index)
            elif len(self._steps) < self._role.allowed.steps:
                self._steps[index] = _Step(self._steppers.submit(partition.work, now, held))

    def _resting(self) -> list[int]:
        """The partitions that this thread may touch."""
        return [index for index in self._held if index not in self._steps]

    def _waiting_bytes(self) -> dict[int, int]:
        resting = {index: self._held[index].cadence.gathered_bytes for index in self._resting()}
        return resting | {index: step.later_bytes for index, step in self._steps.items()}

    def _reap(self, timeout_s: float | None) -> None:
        """Wait for a step to end, and take back the partitions of all that have."""
        wait([step.work for step in self._steps.values()], timeout_s, FIRST_COMPLETED)
        for index in [index for index, step in self._steps.items() if step.work.done()]:
            self._apply(self._steps.pop(index).conclude, index)

    def _reap_all(self) -> None:
        while self._steps:
            self._reap(None)

    def _wind_up(self) -> None:
        replayable = self._transport.replayable
        for tries_left in reversed(range(_TRIES_AT_STOP)):
            try:
                self._reap_all()
                if not replayable:
                    while self._take_in(0):
                        pass
                elif self._role.eager and self._held:
                    self._take_in(_POLL_S)  # this worker's own last summaries
                self._each(Partition.finish)
                return
            except (OSError, TransportUnavailable) as error:
                if replayable:
                    log.warning(
                        "The next worker takes up %s from here. %s", self._role.topic, self._why(error)
                    )
                    return
                if not tries_left:
                    raise UserError(f"The last {self._role.topic} are lost. {self._why(error)}") from error
                time.sleep(_FIRST_RETRY_S)

    def _take_in(self, timeout_s: float) -> list[Record]:
        """Hand the next records to their partitions."""
        self._each(Partition.flush)
        subscription = self._subscription = self._subscription or self._transport.subscribe(self._role.topic)
        self._resume(subscription)
        batches: dict[int, list[Record]] = defaultdict(list)
        polled = subscription.poll(timeout_s)
        for record in polled:
            batches[record.partition].append(record)
        self._busy = set(batches)
        for index, records in batches.items():
            if index in self._steps:
                self._steps[index].keep(records)
            elif index in self._held:
                self._held[index].gather(records, time.monotonic())
        for index in set(self._resting()) - subscription.assigned():
            log.info("Gave up %s.", self._held.pop(index).label)
        return polled

    def _resume(self, subscription: Subscription) -> None:
        """Load and seek the partitions that are newly assigned, or whose commit was lost."""
        to_seek = subscription.awaiting_seek() | (subscription.assigned() - self._held.keys())
        if not (to_seek := to_seek.difference(self._steps)):
            return
        lanes = self._lanes()
        for index in sorted(to_seek):
            held = self._held.get(index)
            if not (held and held.lane == lanes[index] and held.is_current()):
                held = self._held[index] = Partition(self._role, self._transport, lanes[index], index)
                if self._transport.replayable:
                    log.info("Took %s at offset %d.", held.label, held.committed)
            held.seek(subscription, index)

    def _lanes(self) -> list[Lane]:
        topic, transport = self._role.topic, self._transport
        return self._store.partition_lanes(topic, transport.stream_id(topic), transport.partitions(topic))

    def _tick(self) -> None:
        if self._role.topic == "samples" and self._held and time.monotonic() >= self._tick_at:
            self._transport.publish("samples", [Outgoing(_TICK, partition=index) for index in self._held])
            self._tick_at = time.monotonic() + self._role.settings.tick_interval_s

    def _each(self, action: Callable[[Partition], None]) -> None:
        self._store.check_present()
        for index in self._resting():
            self._apply(action, index)

    def _apply(self, action: Callable[[Partition], None], index: int) -> None:
        if (partition := self._held.get(index)) is None:
            return
        try:
            action(partition)
        except CommitLost:
            log.info("Another worker committed to %s first; this one's work is dropped.", partition.label)
            metrics.COMMITS_LOST.add(1, self._role.topic)
            del self._held[index]
            return
        if self._subscription and self._reported.get(index) != partition.committed:
            self._reported[index] = partition.committed
            self._subscription.report(index, partition.committed)

    def _why(self, error: Exception) -> str:
        if isinstance(error, OSError):
            return f"Cannot use the store in {self._store.root}: {error.strerror or error}."
        return str(error)
