"""The topics that gpulens makes, and those that an administrator made for it."""

import random

import pytest
from kafka import TopicPartition
from kafka.admin import ConfigResource, ConfigResourceType

from gpulens_core.errors import UserError
from gpulens_core.transport.base import MessagesRefused, Outgoing, TransportUnavailable
from gpulens_core.transport.kafka_topics import read_config
from support.subscriptions import join, numbered, publish_when_possible, read, until, values, wait_until

BROKER_CLOCK = {"message.timestamp.type": "LogAppendTime"}


@pytest.fixture
def samples(kafka_settings):
    return f"{kafka_settings.topic_prefix}.samples"


def create(admin, name, config, partitions=1):
    admin.create_topics({name: {"num_partitions": partitions, "configs": config}}, wait_for_metadata=True)


def delete(admin, name):
    admin.delete_topics([name])
    wait_until(lambda: name not in admin.list_topics(), "the topic to go")


def test_a_topic_is_made_on_first_need_from_the_settings(connect, admin, samples):
    assert connect().partitions("summaries") == 1
    assert samples not in admin.list_topics()
    assert connect(retention_s=7200).partitions("samples") == 8
    config = read_config(admin, samples)
    assert (config["retention.ms"], config["message.timestamp.type"]) == ("7200000", "LogAppendTime")
    assert connect(partitions=3).partitions("samples") == 8


@pytest.mark.parametrize(("compression", "shrinks"), [("zstd", True), ("gzip", True), ("none", False)])
def test_messages_are_stored_compressed(connect, broker, samples, compression, shrinks):
    transport = connect(compression=compression, partitions=1)
    transport.publish("samples", [Outgoing(b"sample" * 10_000)])
    (segment,) = (broker.log.parent / "data" / f"{samples}-0").glob("*.log")
    assert (segment.stat().st_size < 1000) == shrinks
    assert values(read(transport.subscribe("samples"), 1)) == [b"sample" * 10_000]


def test_check_describes_the_topics_and_creates_none(connect, admin, samples):
    transport = connect()
    assert f"{samples}: not there yet" in transport.check()
    assert samples not in admin.list_topics()
    transport.publish("samples", numbered(range(1)))
    lines = transport.check().splitlines()
    assert lines[0].endswith("brokers 1, PLAINTEXT")
    assert lines[1] == f"{samples}: partitions 8, replicas 1, kept 3.0 days"


@pytest.mark.parametrize(
    ("config", "fix"),
    [
        ({}, "--add-config message.timestamp.type=LogAppendTime"),
        (BROKER_CLOCK | {"cleanup.policy": "compact"}, "--add-config cleanup.policy=delete"),
    ],
)
def test_an_unfit_topic_is_refused_with_the_command_that_mends_it(connect, admin, samples, config, fix):
    create(admin, samples, config)
    with pytest.raises(UserError, match=fix):
        connect().subscribe("samples")
    with pytest.raises(UserError, match=fix):
        connect().check()


def test_a_summaries_topic_with_several_partitions_is_refused(connect, admin, kafka_settings):
    create(admin, f"{kafka_settings.topic_prefix}.summaries", BROKER_CLOCK, partitions=2)
    with pytest.raises(UserError, match="has 2 partitions"):
        connect().subscribe("summaries")


def test_what_was_sent_before_a_topic_was_mended_is_read_with_a_warning(connect, admin, samples, caplog):
    create(admin, samples, {})
    transport = connect()
    transport.publish("samples", numbered(range(2)))
    admin.alter_configs([ConfigResource(ConfigResourceType.TOPIC, samples, BROKER_CLOCK)])
    wait_until(lambda: BROKER_CLOCK.items() <= read_config(admin, samples).items(), "the new setting")
    assert values(read(transport.subscribe("samples"), 2)) == [b"0", b"1"]
    transport.close()
    assert caplog.text.count("senders' clocks") == 1


def test_a_message_over_a_topics_own_limit_is_refused_and_is_no_outage(connect, admin, samples):
    create(admin, samples, BROKER_CLOCK | {"max.message.bytes": "10000"})
    transport = connect()
    assert "raise max.message.bytes" in transport.check()
    messages = numbered(range(6))
    messages[3] = Outgoing(random.Random(0).randbytes(20_000))
    with pytest.raises(MessagesRefused, match=r"max\.message\.bytes") as refusal:
        transport.publish("samples", messages)
    assert refusal.value.indexes == (3,)
    assert values(read(transport.subscribe("samples"), 5)) == [b"0", b"1", b"2", b"4", b"5"]


def test_a_deleted_topic_is_made_anew_by_gpulens_not_by_the_broker(connect, admin, samples):
    transport = connect(timeout_s=3)
    transport.publish("samples", numbered(range(1)))
    old = transport.stream_id("samples")
    delete(admin, samples)
    with pytest.raises(TransportUnavailable):
        transport.publish("samples", numbered(range(1)))
    assert samples not in admin.list_topics()
    publish_when_possible(transport, numbered(range(1)))
    assert transport.partitions("samples") == 8
    assert transport.stream_id("samples") == connect().stream_id("samples") != old


def test_a_reader_must_seek_again_in_a_topic_made_anew(connect, admin, samples):
    reader = connect(partitions=1)
    reader.publish("samples", numbered(range(3)))
    subscription, old = reader.subscribe("samples"), reader.stream_id("samples")
    read(subscription, 3)
    delete(admin, samples)
    publish_when_possible(connect(partitions=1), numbered(range(10, 20)))
    wait_until(lambda: subscription.poll(0) or subscription.awaiting_seek(), "a new assignment")
    assert subscription.awaiting_seek() == {0}
    assert reader.stream_id("samples") != old
    assert values(read(subscription, 10)) == [b"%d" % number for number in range(10, 20)]


def test_an_offset_that_retention_removed_gives_the_oldest_record(connect, admin, samples):
    transport = connect(partitions=1)
    transport.publish("samples", numbered(range(10)))
    admin.delete_records({TopicPartition(samples, 0): 7})
    assert [record.offset for record in read(transport.subscribe("samples"), 3, start=2)] == [7, 8, 9]


def test_an_offset_past_the_end_gives_no_earlier_records_but_asks_for_another_seek(connect):
    transport = connect(partitions=1)
    transport.publish("samples", numbered(range(3)))
    subscription = join(transport.subscribe("samples"))
    subscription.seek(0, 5)
    for _ in until(subscription.awaiting_seek, "the reader to notice"):
        assert subscription.poll(0.1) == []
    newest_us = read(subscription, 3)[-1].arrived_us
    assert [subscription.first_unread(0, offset, newest_us) for offset in (2, 3, 5)] == [2, 3, 3]
    transport.publish("samples", numbered(range(3, 7)))
    assert [subscription.first_unread(0, offset, newest_us) for offset in (2, 3, 5)] == [2, 3, 3]
