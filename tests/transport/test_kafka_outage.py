"""A broker that is not there yet, crashes or freezes."""

import gc
import logging
import signal
import socket
import threading
import tracemalloc
from contextlib import closing, contextmanager

import psutil
import pytest

from gpulens_core.settings.kafka import KafkaSettings
from gpulens_core.transport.base import Outgoing, TransportUnavailable
from gpulens_core.transport.kafka import KafkaTransport
from support.broker import HOST, Broker
from support.subscriptions import numbered, publish_when_possible, read, until, values, wait_until


@contextmanager
def leaves_nothing_open():
    gc.collect()
    threads, files = set(threading.enumerate()), psutil.Process().num_fds()
    yield
    wait_until(lambda: set(threading.enumerate()) <= threads, "threads to end")
    wait_until(lambda: gc.collect() >= 0 and psutil.Process().num_fds() <= files, "sockets to close")


@pytest.fixture
def port():
    """Bound, so that it is this test's own. It refuses connections until `listen`."""
    with socket.socket() as bound:
        bound.bind((HOST, 0))
        yield bound


def address(bound):
    return f"{HOST}:{bound.getsockname()[1]}"


def test_with_no_broker_every_call_names_the_cause(port, caplog):
    caplog.set_level(logging.DEBUG)
    with leaves_nothing_open(), closing(KafkaTransport(KafkaSettings(bootstrap=address(port)))) as transport:
        for call in (transport.stream_id, transport.partitions, transport.subscribe):
            with pytest.raises(TransportUnavailable, match=rf"{address(port)} \(Connection refused\)"):
                call("samples")
        with pytest.raises(TransportUnavailable, match="Connection refused"):
            transport.publish("samples", numbered(range(1)))
        with pytest.raises(TransportUnavailable, match="Connection refused"):
            transport.check()
    assert caplog.text == ""


@pytest.mark.parametrize("tls", [False, True])
def test_a_port_that_accepts_and_never_answers_blocks_no_one(port, tls):
    port.listen()
    transport = KafkaTransport(KafkaSettings(bootstrap=address(port), timeout_s=1, tls=tls))
    with leaves_nothing_open(), pytest.raises(TransportUnavailable, match=address(port)):
        transport.publish("samples", numbered(range(1)))


def test_one_live_address_among_dead_ones_is_enough(connect, broker, port):
    for _ in range(4):  # the order is random
        assert connect(bootstrap=f"{address(port)}, {broker.bootstrap}").partitions("samples") == 8


def test_a_frozen_broker_blocks_no_one(connect, broker):
    transport = connect(timeout_s=2)
    publish_when_possible(transport, numbered(range(1)))
    broker.process.send_signal(signal.SIGSTOP)
    try:
        for _ in range(2):  # with a connection, then without
            with pytest.raises(TransportUnavailable, match="does not answer"):
                transport.publish("samples", numbered(range(1, 2)))
    finally:
        broker.process.send_signal(signal.SIGCONT)
    publish_when_possible(transport, numbered(range(1, 2)))


def test_a_crash_costs_no_memory_and_both_ends_recover_by_themselves(connect, broker, caplog):
    caplog.set_level(logging.DEBUG)
    with leaves_nothing_open():
        transport = connect(timeout_s=3, compression="none")
        publish_when_possible(transport, numbered(range(3)))
        subscription, stream = transport.subscribe("samples"), transport.stream_id("samples")
        read(subscription, 3)
        broker.stop(kill=True)
        try:
            tracemalloc.start()
            for _ in range(20):
                with pytest.raises(TransportUnavailable):
                    transport.publish("samples", [Outgoing(bytes(2**20), partition=0)] * 4)
            gc.collect()
            assert tracemalloc.get_traced_memory()[0] < 2**21
            with pytest.raises(TransportUnavailable):  # noqa: PT012
                for _ in until(lambda: False, "the reader to notice"):
                    subscription.report(0, 3)
                    subscription.poll(0.1)
            assert subscription.assigned() == frozenset()
        finally:
            tracemalloc.stop()
            broker.start()
        publish_when_possible(transport, numbered(range(3, 5)))
        assert values(read(subscription, 2, start=3))[:2] == [b"3", b"4"]
        assert transport.stream_id("samples") == stream
        transport.close()
    assert not [record for record in caplog.records if record.name.startswith("kafka")]


def test_a_restart_in_mid_stream_leaves_no_hole(connect, broker):
    """Repeats may come, but a first sight of a number is always of the next one."""
    transport = connect(partitions=1, timeout_s=2)
    publish_when_possible(transport, numbered(range(1)))
    restart = threading.Thread(target=lambda: (broker.stop(), broker.start()))
    restart.start()
    sent = 1
    while restart.is_alive():
        padding = b" " * 200_000  # so that one call makes several requests
        publish_when_possible(transport, [Outgoing(b"%d%s" % (sent + each, padding)) for each in range(10)])
        sent += 10
    subscription, seen = transport.subscribe("samples"), {}
    while len(seen) < sent:
        seen |= dict.fromkeys(map(int, values(read(subscription, 1))))
    assert list(seen) == list(range(sent))


def test_three_brokers_hold_three_replicas_and_one_may_die(kafka_installed, tmp_path):
    with (
        Broker(tmp_path / "1") as first,
        Broker(tmp_path / "2", joins=first),
        Broker(tmp_path / "3", joins=first) as third,
        closing(KafkaTransport(KafkaSettings(bootstrap=f"{first.bootstrap},{third.bootstrap}"))) as transport,
    ):
        one_each = [Outgoing(b"before", partition=partition) for partition in range(8)]
        transport.publish("samples", one_each)
        assert "partitions 8, replicas 3" in transport.check()
        third.stop(kill=True)
        publish_when_possible(transport, [each._replace(value=b"after") for each in one_each])
        subscription, seen = transport.subscribe("samples"), set()
        while len(seen) < 16:
            seen |= {(record.partition, record.value) for record in read(subscription, 1)}
        assert seen == {(partition, value) for partition in range(8) for value in (b"before", b"after")}
