"""Waiting on a transport in tests."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from gpulens_core.transport.base import Outgoing, Record, Subscription, Transport, TransportUnavailable

PATIENCE_S = 90


def until(done: Callable[[], object], what: str) -> Iterator[None]:
    """Yield until `done()` is true. The loop's body should wait a little."""
    deadline = time.monotonic() + PATIENCE_S
    while not done():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        yield


def wait_until(done: Callable[[], object], what: str) -> None:
    for _ in until(done, what):
        time.sleep(0.1)


def join(subscription: Subscription) -> Subscription:
    for _ in until(subscription.assigned, "partitions"):
        assert subscription.poll(0.1) == []
    return subscription


def read(subscription: Subscription, count: int, start: int = 0) -> list[Record]:
    """Read as a worker does: each partition from `start`, and after a reassignment from where it was."""
    records: list[Record] = []
    for _ in until(lambda: len(records) >= count, f"{count} records"):
        for partition in subscription.awaiting_seek():
            following = [record.offset + 1 for record in records if record.partition == partition]
            subscription.seek(partition, max(following, default=start))
        with suppress(TransportUnavailable):
            records.extend(subscription.poll(0.1))
    return records


def values(records: Sequence[Record]) -> list[bytes]:
    return [record.value for record in records]


def numbered(numbers: range, partition: int = 0) -> list[Outgoing]:
    return [Outgoing(b"%d" % number, partition=partition) for number in numbers]


def publish_when_possible(transport: Transport, messages: Sequence[Outgoing]) -> None:
    def published() -> bool:
        with suppress(TransportUnavailable):
            transport.publish("samples", messages)
            return True
        return False

    wait_until(published, "the broker to take messages")
