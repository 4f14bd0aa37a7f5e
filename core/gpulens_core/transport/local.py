"""The transport for one process: a bounded queue per topic, with one partition and one reader."""

import threading
import time
from collections.abc import Callable, Sequence
from typing import get_args

from gpulens_core.transport.base import (
    MessagesRefused,
    Outgoing,
    Record,
    Subscription,
    Topic,
    TransportUnavailable,
)
from gpulens_core.wire import MAX_MESSAGE_BYTES

CAPACITY_BYTES = 32 * 2**20
_OVERHEAD_BYTES = 128  # what a queued message costs beyond its value, so that tiny ones are bounded too
_FULL_WAIT_S = 1.0
_ONLY_PARTITION = frozenset({0})


def _wall_clock_us() -> int:
    return time.time_ns() // 1000


class _Queue:
    def __init__(self, clock: Callable[[], int], capacity_bytes: int) -> None:
        self._clock = clock
        self._capacity_bytes = capacity_bytes
        self._changed = threading.Condition()
        self._arrivals: list[tuple[int, bytes]] = []
        self._bytes = 0

    def put(self, values: Sequence[bytes]) -> None:
        """Add all or none. A batch may overshoot the capacity, or one larger than it could never go in."""
        with self._changed:
            if not self._changed.wait_for(lambda: self._bytes < self._capacity_bytes, _FULL_WAIT_S):
                raise TransportUnavailable("The pipeline is behind and its queue is full.")
            now_us = self._clock()
            self._arrivals += [(now_us, value) for value in values]
            self._bytes += sum(len(value) + _OVERHEAD_BYTES for value in values)
            self._changed.notify_all()

    def take(self, timeout_s: float) -> list[tuple[int, bytes]]:
        with self._changed:
            self._changed.wait_for(lambda: self._arrivals, timeout_s)
            taken, self._arrivals, self._bytes = self._arrivals, [], 0
            self._changed.notify_all()
            return taken


class _LocalSubscription:
    def __init__(self, queue: _Queue) -> None:
        self._queue = queue
        self._next_offset: int | None = None

    def poll(self, timeout_s: float) -> list[Record]:
        if self._next_offset is None:
            return []
        arrivals = enumerate(self._queue.take(timeout_s), self._next_offset)
        records = [Record(0, offset, arrived_us, value) for offset, (arrived_us, value) in arrivals]
        self._next_offset += len(records)
        return records

    def assigned(self) -> frozenset[int]:
        return _ONLY_PARTITION

    def awaiting_seek(self) -> frozenset[int]:
        return _ONLY_PARTITION if self._next_offset is None else frozenset()

    def first_unread(self, partition: int, offset: int, newest_us: int) -> int:
        return offset

    def seek(self, partition: int, offset: int) -> None:
        """The queue keeps no history, so this only numbers the next record, to carry on a store's count."""
        self._next_offset = offset

    def report(self, partition: int, offset: int) -> None:
        """There is no broker to tell."""

    def close(self) -> None:
        """What is still queued stays for the next reader."""


class LocalTransport:
    """`clock` gives arrival times in µs: a simulation passes its own, to play an hour in seconds."""

    replayable = False

    def __init__(
        self, clock: Callable[[], int] = _wall_clock_us, capacity_bytes: int = CAPACITY_BYTES
    ) -> None:
        self._queues = {topic: _Queue(clock, capacity_bytes) for topic in get_args(Topic)}

    def stream_id(self, topic: Topic) -> str:
        return "local"

    def partitions(self, topic: Topic) -> int:
        return 1

    def publish(self, topic: Topic, messages: Sequence[Outgoing]) -> None:
        sizes = [len(message.value) for message in messages]
        self._queues[topic].put([each.value for each in messages if len(each.value) <= MAX_MESSAGE_BYTES])
        if refused := [index for index, size in enumerate(sizes) if size > MAX_MESSAGE_BYTES]:
            reason = f"A message of {max(sizes)} bytes is over the limit of {MAX_MESSAGE_BYTES}."
            raise MessagesRefused(reason, refused)

    def subscribe(self, topic: Topic) -> Subscription:
        return _LocalSubscription(self._queues[topic])

    def close(self) -> None:
        """It holds nothing but memory."""
