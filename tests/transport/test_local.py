"""What is particular to the in-process transport."""

import threading

import pytest

from gpulens_core.transport.base import Outgoing, TransportUnavailable
from gpulens_core.transport.local import LocalTransport
from support.subscriptions import numbered, read, values


def test_arrival_times_come_from_the_given_clock():
    transport = LocalTransport(clock=iter([5, 9]).__next__)
    transport.publish("samples", numbered(range(2)))
    transport.publish("samples", numbered(range(1)))
    assert [record.arrived_us for record in read(transport.subscribe("samples"), 3)] == [5, 5, 9]


def test_seek_numbers_the_next_record_so_that_a_store_carries_on():
    transport = LocalTransport()
    transport.publish("samples", numbered(range(2)))
    records = read(transport.subscribe("samples"), 2, start=700)
    assert [(record.offset, record.value) for record in records] == [(700, b"0"), (701, b"1")]


def test_a_full_queue_takes_none_of_a_batch_until_it_is_read():
    transport = LocalTransport(capacity_bytes=1000)
    transport.publish("samples", [Outgoing(b"x" * 2000)])
    with pytest.raises(TransportUnavailable, match="queue is full"):
        transport.publish("samples", numbered(range(2)))
    subscription = transport.subscribe("samples")
    assert values(read(subscription, 1)) == [b"x" * 2000]
    transport.publish("samples", numbered(range(2)))
    assert values(read(subscription, 2)) == [b"0", b"1"]


def test_a_sender_waits_for_a_reader_that_keeps_up():
    transport = LocalTransport(capacity_bytes=1)
    messages = numbered(range(50))
    sender = threading.Thread(target=lambda: [transport.publish("samples", [each]) for each in messages])
    sender.start()
    assert values(read(transport.subscribe("samples"), 50)) == [each.value for each in messages]
    sender.join()
