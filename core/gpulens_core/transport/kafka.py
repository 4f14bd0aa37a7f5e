"""The transport between machines: Apache Kafka, through kafka-python. See docs/kafka.md."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any, get_args

from kafka import KafkaAdminClient, KafkaProducer, errors

from gpulens_core.errors import UserError
from gpulens_core.settings.kafka import KafkaSettings
from gpulens_core.transport import kafka_topics
from gpulens_core.transport.base import MessagesRefused, Outgoing, Subscription, Topic, TransportUnavailable
from gpulens_core.transport.kafka_connection import OLDEST_BROKER, Connection, Network
from gpulens_core.transport.kafka_subscription import KafkaSubscription
from gpulens_core.transport.kafka_topics import MAX_BATCH_BYTES, TopicInfo
from gpulens_core.wire import MAX_MESSAGE_BYTES

_TOO_LARGE = (errors.MessageSizeTooLargeError, errors.RecordListTooLargeError)


class KafkaTransport:
    """Topics are created when first needed.

    A set-up that waiting cannot cure, such as a wrong password, is a UserError. `publish` alone reports it
    as TransportUnavailable, so that an agent keeps its samples until someone has put it right.
    """

    replayable = True

    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings
        self._connection = Connection(settings)
        self._topics: dict[Topic, TopicInfo] = {}
        self._publishing = threading.Lock()
        self._producer: _Producer | None = None
        self._subscriptions: list[Subscription] = []

    def stream_id(self, topic: Topic) -> str:
        return self._known(topic).id

    def partitions(self, topic: Topic) -> int:
        return self._known(topic).partitions

    def publish(self, topic: Topic, messages: Sequence[Outgoing]) -> None:
        if not messages:
            return
        if not self._publishing.acquire(timeout=self._settings.timeout_s):
            raise TransportUnavailable(
                f"Kafka at {self._settings.bootstrap} is slow to take earlier messages."
            )
        try:
            refused = self._send(topic, messages)
        except UserError as error:
            raise TransportUnavailable(str(error)) from error
        finally:
            self._publishing.release()
        if refused:
            raise MessagesRefused(
                f"A message of {len(messages[refused[0]].value)} bytes is over the limit: "
                f"{MAX_MESSAGE_BYTES}, or the topic's max.message.bytes if that is lower.",
                refused,
            )

    def subscribe(self, topic: Topic) -> Subscription:
        look_up = partial(self._look_up, topic, to_read=True)
        self._subscriptions.append(KafkaSubscription(self._connection, look_up(), look_up))
        return self._subscriptions[-1]

    def check(self) -> str:
        """The brokers and the topics, a line each. It creates nothing, and raises as other calls would."""

        def describe(admin: KafkaAdminClient) -> str:
            brokers = len(admin.describe_cluster()["brokers"])
            lines = [f"{self._settings.bootstrap}: brokers {brokers}, {self._connection.protocol}"]
            for topic in get_args(Topic):
                name = kafka_topics.topic_name(self._settings, topic)
                lines.append(_check_topic(admin, topic, name))
            return "\n".join(lines)

        return self._connection.administer(describe)

    def close(self) -> None:
        while self._subscriptions:
            self._subscriptions.pop().close()
        self._drop_producer()

    def _known(self, topic: Topic) -> TopicInfo:
        return self._topics.get(topic) or self._look_up(topic)

    def _look_up(self, topic: Topic, *, to_read: bool = False) -> TopicInfo:
        def ensure(admin: KafkaAdminClient) -> TopicInfo:
            info = kafka_topics.ensure_topic(admin, self._settings, topic)
            if to_read:
                kafka_topics.require_usable(topic, info, kafka_topics.read_config(admin, info.name))
            return info

        self._topics[topic] = self._connection.administer(ensure)
        return self._topics[topic]

    def _send(self, topic: Topic, messages: Sequence[Outgoing]) -> list[int]:
        # A new producer looks again: the topic may be gone, and a dead broker is found out at once.
        producer = self._producer
        if not producer or topic not in producer.topics:
            self._look_up(topic)
            producer = self._producer = producer or _Producer(self._connection)
            producer.topics.add(topic)
        try:
            return producer.send(self._topics[topic].name, messages)
        except (errors.KafkaError, ValueError) as error:  # ValueError: the partition is not there
            # Left alive, it would keep the messages without bound, and spin while it tried to reconnect.
            self._drop_producer()
            raise self._connection.explain(error) from error

    def _drop_producer(self) -> None:
        producer, self._producer = self._producer, None
        if producer:
            producer.close()


def _check_topic(admin: KafkaAdminClient, topic: Topic, name: str) -> str:
    try:
        info = kafka_topics.find_topic(admin, name)
    except errors.TopicAuthorizationFailedError:
        if topic == "samples":
            raise
        return f"{name}: no access, which only the pipeline needs"
    if info is None:
        return f"{name}: not there yet; it is created on first use"
    config = kafka_topics.read_config(admin, name)
    kafka_topics.require_usable(topic, info, config)
    return kafka_topics.describe_topic(info, config)


class _Producer:
    """A KafkaProducer whose messages reach each partition with no holes, up to its first failure.

    A hole would lose data: readers drop a resent message once they have seen a later one from its sender.
    """

    def __init__(self, connection: Connection) -> None:
        settings = connection.settings
        self.topics: set[Topic] = set()
        self._timeout_s = settings.timeout_s
        self._failure: Exception | None = None
        self._client = KafkaProducer(
            **connection.options(Network()),
            api_version=OLDEST_BROKER,
            acks="all",
            # Idempotence would not outlive this producer, and sequence numbers in the messages do its job.
            enable_idempotence=False,
            max_in_flight_requests_per_connection=1,
            delivery_timeout_ms=86_400_000,  # never give up on one batch and go on to the next
            max_block_ms=round(settings.timeout_s * 1000),
            compression_type=None if settings.compression == "none" else settings.compression,
            batch_size=2**19,
            max_request_size=MAX_BATCH_BYTES,
            metrics_enabled=False,
        )
        # Its sender takes a back-off in seconds for milliseconds, and so spins while a broker is down.
        delay = self._client._sender._client.connection_delay
        self._client._sender._client.connection_delay = lambda node: 100 if delay(node) else 0

    def send(self, topic: str, messages: Sequence[Outgoing]) -> list[int]:
        """Wait for every acknowledgement, each within the time-out. Gives the indexes of the oversized."""
        futures = [self._enqueue(topic, message) for message in messages]
        refused = []
        for index, future in enumerate(futures):
            try:
                if future is None:
                    refused.append(index)
                else:
                    future.get(self._timeout_s)
            except _TOO_LARGE:
                refused.append(index)
            except errors.KafkaError as error:
                raise self._failure or error from None
        return refused

    def close(self) -> None:
        # With messages pending, the client's own `close` raises and leaves its thread sending them.
        self._client._sender.force_close()
        self._client._sender.join(1)
        with suppress(errors.KafkaError):
            self._client.close(timeout=0)

    def _enqueue(self, topic: str, message: Outgoing) -> Any:
        if len(message.value) > MAX_MESSAGE_BYTES:
            return None
        if self._failure:
            raise self._failure
        future = self._client.send(topic, message.value, message.key, partition=message.partition)
        return future.add_errback(self._halt)

    def _halt(self, error: Exception) -> None:
        """Runs on the sending thread, before it takes the next batch."""
        if not self._failure and not isinstance(error, _TOO_LARGE):
            self._failure = error
            self._client._sender.force_close()
