"""Faults in the messages themselves, sent beside the agents' own."""

import random
import threading
from collections.abc import Sequence
from contextlib import closing
from itertools import count

import msgspec
from kafka import KafkaProducer
from msgspec.structs import replace

from gpulens_core import wire
from gpulens_core.transport.base import Outgoing, TransportUnavailable
from gpulens_core.transport.kafka import KafkaTransport
from gpulens_core.transport.kafka_batches import MAX_EXPANDED_BYTES
from gpulens_core.transport.kafka_topics import topic_name

from .journal import BadMessage, Journal, entries
from .processes import PATIENCE_S, wait_for
from .site import Site
from .tapes import TICK_S, looped, shifted

ESCAPED = "escaped"  # no file may come to bear this name
_PATHS = (f"../../{ESCAPED}", f"date=2001-01-01/{ESCAPED}.parquet", f"..\\{ESCAPED}", f"{ESCAPED}/**/*", "..")


class Mischief:
    """Its methods are faults."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._journal = Journal(site.journals, "mischief")
        self._transport = KafkaTransport(site.settings.kafka)
        self._lock = threading.Lock()  # keeps each node's messages in the order meant
        self._ticks = count(10, 2)  # the odd ones are left for late messages
        self._latest: dict[str, wire.Message] = {}

    def duplicate(self, site: Site, chance: random.Random) -> bool:
        node = chance.choice(list(site.senders))
        sent = [data for fate, data in entries(site.journals, node) if fate == "acknowledged"]
        for data in chance.sample(sent, min(3, len(sent))):
            self._publish([wire.decode(data)])
        return bool(sent)

    def late(self, site: Site, chance: random.Random) -> bool:
        with self._lock:
            tick = next(self._ticks)
            old = self._message("late", tick - 9)
            now = self._message("late", tick)
            self._publish([now, replace(now, sequence=tick + 1, blocks=old.blocks)])
        return True

    def out_of_order(self, site: Site, chance: random.Random) -> bool:
        with self._lock:
            messages = [self._message("shuffled", next(self._ticks)) for _ in range(4)]
            self._publish([messages[-1], *chance.sample(messages[:-1], 3)])
        return True

    def wrong_clock(self, site: Site, chance: random.Random) -> bool:
        with self._lock:
            error_s = chance.choice((-1, 1)) * chance.randint(2, 30) * 3600 + chance.randrange(TICK_S)
            self._publish([shifted(self._message("astray", next(self._ticks)), error_s) for _ in range(4)])
        return True

    def path_name(self, site: Site, chance: random.Random) -> bool:
        """Such a name is valid. Its samples are stored like any others, and it stays text."""
        name = chance.choice((*_PATHS, str(site.folder / ESCAPED)))
        with self._lock:
            self._publish([self._message(name, next(self._ticks))])
        return True

    def malformed(self, site: Site, chance: random.Random) -> bool:
        sound = wire.encode(site.rough_tape[0])
        no_node = wire.encode(replace(site.rough_tape[0], node=""))
        kinds = (
            (b"\0" + chance.randbytes(chance.randrange(200)), "not a gpulens message"),
            (sound[: chance.randrange(4, len(sound))], "truncated"),
            (no_node, "$.node"),
        )
        return self._send_bad(*chance.choice(kinds), chance)

    def future_version(self, site: Site, chance: random.Random) -> bool:
        version = chance.randint(wire.VERSION + 1, 255)
        data = wire.MAGIC + bytes([version]) + wire.encode(site.rough_tape[0])[3:]
        return self._send_bad(data, f"wire version {version} is unknown", chance)

    def oversized(self, site: Site, chance: random.Random) -> bool:
        return self._send_bad(bytes(wire.MAX_MESSAGE_BYTES + chance.randint(1, 99)), "over the limit", chance)

    def expanding(self, site: Site, chance: random.Random) -> bool:
        return self._send_bad(bytes(MAX_EXPANDED_BYTES + 1), "expands past the limit", chance)

    def finish(self) -> None:
        """Stop the nodes that it made up, and end each partition with a message that leaves a trace."""
        for last in list(self._latest.values()):
            self._publish([replace(last, sequence=next(self._ticks), blocks=[], closing=True)])
        for partition in range(self._site.settings.kafka.partitions):
            self._send_raw(b"The end.", "not a gpulens message", partition)

    def close(self) -> None:
        self._transport.close()
        self._journal.close()

    def _message(self, node: str, tick: int) -> wire.Message:
        message = replace(looped(self._site.rough_tape, tick), node=node, agent_run="mischief", sequence=tick)
        self._latest[node] = message
        return message

    def _publish(self, messages: Sequence[wire.Message]) -> None:
        outgoing = [Outgoing(wire.encode(each), wire.node_key(each.cluster, each.node)) for each in messages]

        def is_sent() -> bool:
            try:
                self._transport.publish("samples", outgoing)
            except TransportUnavailable:
                return False
            return True

        for each in outgoing:
            self._journal.write("tried", each.value)
        wait_for("Kafka to take a message", is_sent, every_s=0.5)
        for each in outgoing:
            self._journal.write("acknowledged", each.value)

    def _send_bad(self, value: bytes, reason: str, chance: random.Random) -> bool:
        self._send_raw(value, reason, chance.randrange(self._site.settings.kafka.partitions))
        return True

    def _send_raw(self, value: bytes, reason: str, partition: int) -> None:
        """Past gpulens's own producer, which refuses some of these and tells no offset."""
        kafka = self._site.settings.kafka
        options = {"acks": "all", "compression_type": "zstd", "max_request_size": 2 * MAX_EXPANDED_BYTES}
        # While no broker is being stopped, since this client would spin. Idempotence keeps it from repeating.
        with (
            self._site.locks["brokers"],
            closing(
                KafkaProducer(bootstrap_servers=kafka.bootstrap, enable_idempotence=True, **options)
            ) as raw,
        ):
            sent = raw.send(topic_name(kafka, "samples"), value, partition=partition).get(PATIENCE_S)
        self._journal.write("bad", msgspec.msgpack.encode(BadMessage(partition, sent.offset, reason)))
