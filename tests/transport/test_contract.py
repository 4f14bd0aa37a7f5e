"""What both transports promise."""

import random
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from gpulens_core.transport.base import MessagesRefused, Outgoing
from gpulens_core.transport.kafka import KafkaTransport
from gpulens_core.transport.local import LocalTransport
from gpulens_core.wire import MAX_MESSAGE_BYTES, node_key
from support.subscriptions import join, numbered, read, values


@pytest.fixture(params=["local", "kafka"])
def transport(request):
    if request.param == "local":
        made = LocalTransport()
    else:
        made = KafkaTransport(request.getfixturevalue("kafka_settings"))
    with closing(made):
        yield made


def test_records_come_in_order_with_rising_offsets(transport):
    transport.publish("samples", numbered(range(300)))
    transport.publish("samples", [])
    transport.publish("samples", numbered(range(300, 310)))
    records = read(transport.subscribe("samples"), 310)
    assert [(each.partition, each.offset, each.value) for each in records] == [
        (0, number, b"%d" % number) for number in range(310)
    ]


def test_a_record_carries_the_time_of_its_arrival_not_of_its_reading(transport):
    before_us = time.time_ns() // 1_000_000 * 1000
    transport.publish("samples", numbered(range(1)))
    after_us = time.time_ns() // 1000
    time.sleep(0.01)
    (record,) = read(transport.subscribe("samples"), 1)
    assert before_us <= record.arrived_us <= after_us


def test_a_key_keeps_its_messages_in_one_partition_and_in_order(transport):
    keys = [node_key("c", f"node-{number}") for number in range(20)]
    transport.publish("samples", [Outgoing(b"%s %d" % (key, turn), key) for turn in range(5) for key in keys])
    records = read(transport.subscribe("samples"), 100)
    for key in keys:
        own = [record for record in records if record.value.split()[0] == key]
        assert values(own) == [b"%s %d" % (key, turn) for turn in range(5)]
        assert len({record.partition for record in own}) == 1


def test_a_partition_yields_nothing_until_it_is_sought(transport):
    transport.publish("samples", numbered(range(3)))
    subscription = join(transport.subscribe("samples"))
    everything = frozenset(range(transport.partitions("samples")))
    assert subscription.poll(0.5) == []
    assert subscription.assigned() == subscription.awaiting_seek() == everything
    subscription.seek(0, 0)
    assert subscription.awaiting_seek() == everything - {0}
    assert values(read(subscription, 3)) == [b"0", b"1", b"2"]
    assert subscription.poll(0.1) == []


def test_topics_are_apart_and_summaries_have_one_partition(transport):
    transport.publish("samples", [Outgoing(b"sample")])
    transport.publish("summaries", [Outgoing(b"summary")])
    samples, summaries = transport.subscribe("samples"), transport.subscribe("summaries")
    assert values(read(samples, 1)) == [b"sample"]
    assert values(read(summaries, 1)) == [b"summary"]
    assert transport.partitions("summaries") == 1


def test_the_stream_id_is_steady_and_safe_in_a_file_name(transport):
    first = transport.stream_id("samples")
    transport.publish("samples", numbered(range(1)))
    assert transport.stream_id("samples") == first
    assert re.fullmatch("[a-z0-9]+", first)


def test_the_largest_message_arrives_and_a_larger_one_costs_only_itself(transport):
    largest = random.Random(0).randbytes(MAX_MESSAGE_BYTES)  # compression makes it larger still
    messages = [Outgoing(value, b"k" * 2049) for value in (b"before", largest + b"!", largest, b"", b"after")]
    with pytest.raises(MessagesRefused, match=f"{MAX_MESSAGE_BYTES + 1} bytes") as refusal:
        transport.publish("samples", messages)
    assert refusal.value.indexes == (1,)
    assert values(read(transport.subscribe("samples"), 4)) == [b"before", largest, b"", b"after"]


def test_threads_may_publish_at_once(transport):
    def publish(first):
        for number in range(first, first + 25):
            transport.publish("samples", numbered(range(number, number + 1)))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(publish, range(0, 100, 25)))
    numbers = [int(value) for value in values(read(transport.subscribe("samples"), 100))]
    assert sorted(numbers, key=lambda number: number // 25) == list(range(100))


def test_a_replayable_transport_gives_the_same_records_again_and_the_other_does_not(transport):
    transport.publish("samples", numbered(range(5)))
    subscription = transport.subscribe("samples")
    first = read(subscription, 5)
    subscription.report(0, 5)
    subscription.seek(0, 2)
    if transport.replayable:
        assert read(subscription, 3) == first[2:]
    assert subscription.poll(0.2) == []
