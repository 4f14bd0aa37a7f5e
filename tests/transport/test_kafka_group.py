"""Several members of one consumer group."""

from kafka import TopicPartition

from gpulens_core.transport import kafka_subscription
from support.subscriptions import join, numbered, read, until, values, wait_until

EVERYTHING = frozenset(range(4))


def settle(first, second):
    """Poll without waiting, as a busy worker does, until each holds half."""

    def shared():
        assert first.poll(0) == second.poll(0) == []
        return len(first.assigned()) == len(second.assigned()) == 2

    wait_until(shared, "the group to share the partitions")


def test_partitions_move_to_a_new_member_and_back_when_it_leaves(connect):
    transport = connect(partitions=4)
    first = join(transport.subscribe("samples"))
    wait_until(lambda: first.poll(0) == [] and first.assigned() == EVERYTHING, "all partitions")
    for partition in EVERYTHING:
        first.seek(partition, 0)
    second = connect().subscribe("samples")
    settle(first, second)
    moved = second.assigned()
    assert first.assigned() == EVERYTHING - moved
    assert second.awaiting_seek() == moved

    for partition in EVERYTHING:
        transport.publish("samples", numbered(range(3), partition))
    assert {record.partition for record in read(first, 6)} == EVERYTHING - moved
    assert {record.partition for record in read(second, 6)} == moved

    second.close()
    for _ in until(lambda: first.assigned() == EVERYTHING, "the partitions to come back"):
        assert first.poll(0.1) == []
    assert first.awaiting_seek() == moved  # what it kept all along, it need not load again
    assert {(each.partition, each.offset) for each in read(first, 2, start=2)} == {
        (each, 2) for each in moved
    }


def test_a_partition_lost_and_regained_between_two_polls_awaits_a_seek(connect):
    first = join(connect(partitions=4).subscribe("samples"))
    for partition in first.assigned():
        first.seek(partition, 0)
    second = join(connect().subscribe("samples"))
    moved = second.assigned()
    second.close()

    def regained():
        first.poll(0)
        return first.assigned() == EVERYTHING

    wait_until(regained, "the partitions to come back")
    assert moved <= first.awaiting_seek()


def test_a_member_that_stops_polling_gives_way_and_later_comes_back(connect, monkeypatch):
    monkeypatch.setattr(kafka_subscription, "STUCK_S", 3)
    stuck = join(connect(partitions=4).subscribe("samples"))
    for partition in stuck.assigned():
        stuck.seek(partition, 0)
    other = connect().subscribe("samples")
    wait_until(lambda: other.poll(0) == [] and other.assigned() == EVERYTHING, "all partitions")
    settle(stuck, other)
    assert stuck.awaiting_seek() == stuck.assigned()


def test_reported_offsets_reach_the_group_but_do_not_choose_where_to_resume(connect, admin, kafka_settings):
    transport = connect(partitions=1)
    transport.publish("samples", numbered(range(5)))
    subscription = transport.subscribe("samples")
    read(subscription, 5)
    group = f"{kafka_settings.group}.samples"
    partition = TopicPartition(f"{kafka_settings.topic_prefix}.samples", 0)

    def reported():
        offsets = admin.list_group_offsets(group)[group]
        return offsets[partition].offset if offsets else None

    assert reported() is None
    subscription.report(0, 3)
    wait_until(lambda: reported() == 3, "the offset to be reported")
    subscription.report(0, 4)
    subscription.close()
    assert reported() == 4
    assert values(read(transport.subscribe("samples"), 4, start=1)) == [b"1", b"2", b"3", b"4"]
