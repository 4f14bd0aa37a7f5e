"""One member of a Kafka consumer group, which reads only from where its caller says."""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from kafka import ConsumerRebalanceListener, KafkaConsumer, OffsetAndMetadata, TopicPartition, errors

from gpulens_core.errors import UserError
from gpulens_core.transport.base import Record, TransportUnavailable
from gpulens_core.transport.kafka_batches import Unreadable, bound
from gpulens_core.transport.kafka_connection import OLDEST_BROKER, Connection, Network
from gpulens_core.transport.kafka_topics import TopicInfo, first_after

log = logging.getLogger(__name__)

_FETCH_BYTES = 16 * 2**20
_READ_AHEAD_BYTES = 16 * 2**20  # so that fetching goes on between polls
_POLL_MS = 100
_RETRY_S = 1.0
STUCK_S = 240.0  # a caller that does not poll for this long gives up its partitions until it does
_LOG_APPEND_TIME = 1


@dataclass(eq=False)
class _Claim:
    """One spell of holding a partition. No seek or record from an earlier spell can reach it."""

    next_offset: int | None = None  # None until the caller seeks
    must_seek: bool = False
    to_report: int | None = None
    records: list[Record] = field(default_factory=list)


class _Claims:
    """What the caller's thread and the reading thread share, under `changed`."""

    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.held: dict[int, _Claim] = {}
        self.waiting_bytes = 0
        self.failure: Exception | None = None
        self.closed = False
        self.polled_at = time.monotonic()

    def wanted(self) -> bool:
        return not self.closed and time.monotonic() - self.polled_at < STUCK_S

    def replace(self, held: dict[int, _Claim]) -> None:
        with self.changed:
            self.held = held
            self.changed.notify_all()


class KafkaSubscription:
    """A thread of its own drives the consumer. kafka-python throws away a join that ends between two
    polls and joins again, so a group whose members are busy elsewhere might never settle.
    """

    def __init__(self, connection: Connection, topic: TopicInfo, look_up: Callable[[], TopicInfo]) -> None:
        self._connection = connection
        self._topic_name = topic.name
        self._claims = _Claims()
        self._seen: dict[int, _Claim] = {}  # as of the last poll
        self._thread = threading.Thread(target=self._run, args=(topic, look_up), name=topic.name, daemon=True)
        self._thread.start()

    def poll(self, timeout_s: float) -> list[Record]:
        claims = self._claims
        with claims.changed:
            claims.polled_at = time.monotonic()
            claims.changed.wait_for(self._has_news, timeout_s)
            self._seen, claims.waiting_bytes = claims.held, 0
            claims.changed.notify_all()
            if failure := claims.failure:
                claims.failure = None
                raise failure
            records = [record for claim in claims.held.values() for record in claim.records]
            for claim in claims.held.values():
                claim.records = []
            return records

    def assigned(self) -> frozenset[int]:
        return frozenset(self._seen)

    def awaiting_seek(self) -> frozenset[int]:
        return frozenset(partition for partition, claim in self._seen.items() if claim.next_offset is None)

    def first_unread(self, partition: int, offset: int, newest_us: int) -> int:
        ask = partial(first_after, name=self._topic_name, partition=partition, time_ms=newest_us // 1000)
        return min(offset, self._connection.administer(ask))

    def seek(self, partition: int, offset: int) -> None:
        with self._claims.changed:
            if claim := self._seen.get(partition):
                claim.next_offset, claim.must_seek, claim.records = offset, True, []

    def report(self, partition: int, offset: int) -> None:
        with self._claims.changed:
            if claim := self._seen.get(partition):
                claim.to_report = offset

    def close(self) -> None:
        with self._claims.changed:
            self._claims.closed = True
            self._claims.changed.notify_all()
        self._thread.join(self._connection.settings.timeout_s)

    def _has_news(self) -> bool:
        claims = self._claims
        has_records = any(claim.records for claim in claims.held.values())
        return has_records or claims.held != self._seen or claims.failure is not None

    def _run(self, topic: TopicInfo | None, look_up: Callable[[], TopicInfo]) -> None:
        """After any failure start from nothing: kafka-python never goes back to the bootstrap address."""
        claims = self._claims
        while not claims.closed:
            try:
                _Member(self._connection, topic or look_up(), claims).run()
            except Exception as error:
                explained = isinstance(error, TransportUnavailable | UserError)
                with claims.changed:
                    claims.failure = error if explained else self._connection.explain(error)
                    claims.changed.notify_all()
                    claims.changed.wait_for(lambda: claims.closed, _RETRY_S)
            topic = None
            with claims.changed:
                claims.changed.wait_for(lambda: claims.closed or claims.wanted())


class _Member(ConsumerRebalanceListener):  # type: ignore[misc]
    """The life of one KafkaConsumer. The `on_` methods run on its I/O thread, and must not block."""

    def __init__(self, connection: Connection, topic: TopicInfo, claims: _Claims) -> None:
        settings = connection.settings
        self._topic = topic
        self._claims = claims
        self._patience_s = max(settings.session_timeout_s, settings.timeout_s)
        self._heard_at = time.monotonic()
        self._topic_seen = self._topic_changed = False
        self._generation: int | None = None
        self._warned_of_clock = False
        self._network = Network()
        self._consumer = KafkaConsumer(
            **connection.options(self._network),
            api_version=OLDEST_BROKER,
            group_id=f"{settings.group}.{topic.name.rpartition('.')[2]}",
            session_timeout_ms=round(settings.session_timeout_s * 1000),
            heartbeat_interval_ms=round(settings.session_timeout_s * 100),
            metadata_max_age_ms=round(self._patience_s * 1000 / 3),
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            fetch_max_bytes=_FETCH_BYTES,
            fetch_max_wait_ms=250,
            metrics_enabled=False,
        )
        bound(self._consumer)

    def run(self) -> None:
        """Read while wanted, or until the topic is no longer the one that this member was made for."""
        claims = self._claims
        try:
            self._network.client.cluster.add_listener(self._on_metadata)
            self._consumer.subscribe([self._topic.name], listener=self)
            while self._pass_on_requests():
                batches = self._consumer.poll(_POLL_MS)
                if self._topic_changed:
                    log.warning("The topic %s was deleted, made anew or resized.", self._topic.name)
                    return
                for partition, batch in batches.items():
                    self._accept(partition, batch)
                if time.monotonic() - self._heard_at > self._patience_s:
                    raise TimeoutError
        finally:
            claims.replace({})
            with suppress(errors.KafkaError):
                self._consumer.close(timeout_ms=2000)
            self._network.close()

    def on_partitions_assigned(self, assigned: Iterable[TopicPartition]) -> None:
        generation = self._consumer.group_metadata().generation_id
        # With no generation in between, no one else can have held what this member gets back.
        kept = self._claims.held if generation - 1 == self._generation else {}
        self._generation = generation
        for partition in assigned:
            if partition.partition not in kept:
                self._consumer.pause(partition)
                self._consumer.seek(partition, 0)  # or it would fetch the group's offset, which is not used
        self._claims.replace({each.partition: kept.get(each.partition) or _Claim() for each in assigned})

    def on_partitions_revoked(self, revoked: Iterable[TopicPartition]) -> None:
        """Every rebalance starts by revoking all. The assignment that ends it says what was lost."""

    def on_partitions_lost(self, lost: Iterable[TopicPartition]) -> None:
        self._claims.replace({})

    def _on_metadata(self, cluster: Any) -> None:
        self._heard_at = time.monotonic()
        name = self._topic.name
        topic_id, partitions = cluster.topic_id(name), cluster.partitions_for_topic(name)
        if topic_id and partitions:
            self._topic_seen = True
            self._topic_changed |= (topic_id.hex, len(partitions)) != (self._topic.id, self._topic.partitions)
        else:
            self._topic_changed |= self._topic_seen

    def _pass_on_requests(self) -> bool:
        """Wait for room, then hand the caller's seeks and reports to the consumer. False means leave."""
        claims = self._claims
        reports = {}
        with claims.changed:
            claims.changed.wait_for(
                lambda: claims.closed or claims.waiting_bytes < _READ_AHEAD_BYTES, STUCK_S
            )
            for number, claim in claims.held.items():
                partition = TopicPartition(self._topic.name, number)
                if claim.must_seek:
                    self._consumer.seek(partition, claim.next_offset)
                    self._consumer.resume(partition)
                if claim.to_report is not None:
                    reports[partition] = OffsetAndMetadata(claim.to_report, "", -1)
                claim.must_seek, claim.to_report = False, None
            leaving = not claims.wanted()
        if reports and leaving:
            with suppress(errors.KafkaError):
                self._consumer.commit(reports, timeout_ms=1000)
        elif reports:
            self._consumer.commit_async(reports)
        return not leaving

    def _accept(self, partition: TopicPartition, batch: list[Any]) -> None:
        with self._claims.changed:
            claim = self._claims.held.get(partition.partition)
            if claim is None or claim.next_offset is None or claim.must_seek:
                return
            if batch[0].offset < claim.next_offset:  # the client found the log cut short, and went back
                self._consumer.pause(partition)
                self._claims.replace(self._claims.held | {partition.partition: _Claim()})
                return
            records = list(map(_record, batch))
            claim.next_offset = records[-1].offset + 1
            claim.records += records
            self._claims.waiting_bytes += sum(len(record.value) + 128 for record in records)
            self._claims.changed.notify_all()
        if batch[-1].timestamp_type != _LOG_APPEND_TIME and not self._warned_of_clock:
            self._warned_of_clock = True
            log.warning(
                "Messages in %s carry their senders' clocks, so silence may be misjudged. "
                "The topic needs message.timestamp.type=LogAppendTime.",
                partition.topic,
            )


def _record(read: Any) -> Record:
    place = (read.partition, read.offset, read.timestamp * 1000)
    if isinstance(read.value, Unreadable):
        return Record(*place, b"", read.value.reason, read.value.span)
    return Record(*place, read.value or b"")
