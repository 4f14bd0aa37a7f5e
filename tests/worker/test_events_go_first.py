"""Reading goes on during steps: an Xid does not wait for those of every other partition."""

import threading
import time

from msgspec.structs import replace

from gpulens_core import wire
from gpulens_core.records import Event, EventKind
from gpulens_core.store.lane import Draft
from gpulens_core.store.layout import Store
from gpulens_core.transport.base import Outgoing
from gpulens_core.transport.local import LocalTransport
from gpulens_pipeline import consumer
from gpulens_pipeline.partition import Role
from support.file_transport import FileTransport
from support.stages import message, micros
from support.toy_stages import HASTY, ToyNode, numbers
from support.workers import plain_glob, wait_until


def test_an_event_that_comes_during_a_step_is_next_and_no_partition_is_left_out(tmp_path):
    transport, order = FileTransport(tmp_path / "log", partitions=6), []
    xid = wire.encode(message(1, 5, events=[Event(micros(5), EventKind.XID, code=79)]))

    class Stage(ToyNode):
        def consume(self, records):
            if records[0].partition == 0:
                transport.publish("samples", [Outgoing(xid, partition=5)])
            order.append(records[0].partition)
            if records[0].partition == 1:  # a long step, so that the others go one by one beside it
                wait_until(lambda: len(order) >= 6)

    transport.publish("samples", [Outgoing(wire.encode(message(0, 5)), partition=each) for each in range(6)])
    store = Store.create(str(tmp_path / "store"))
    consumer.Consumer(Role("samples", Stage, HASTY), transport, store).run(lambda: len(order) >= 6)
    assert (set(order[:2]), order[2], set(order[3:6])) == ({0, 1}, 5, {2, 3, 4})  # steps run two at a time


def test_records_that_come_during_a_step_whose_commit_fails_are_stored_once(tmp_path, monkeypatch):
    transport, seen, failed = FileTransport(tmp_path / "log", partitions=1), [], threading.Event()
    commit, keep, kept = Draft.commit, consumer._Step.keep, threading.Event()

    class Stage(ToyNode):
        def consume(self, records):
            super().consume(records)
            if not seen:
                transport.publish("samples", numbers([2, 3]))
                assert kept.wait(60)
            seen.extend(record.value for record in records if record.value.isdigit())

    def fail_once(*arguments, **options):
        if not failed.is_set():
            failed.set()
            raise OSError("No space left on device")
        return commit(*arguments, **options)

    monkeypatch.setattr(Draft, "commit", fail_once)
    monkeypatch.setattr(consumer._Step, "keep", lambda *arguments: (keep(*arguments), kept.set()))
    transport.publish("samples", numbers([0, 1]))
    store = Store.create(str(tmp_path / "store"))
    consumer.Consumer(Role("samples", Stage, HASTY), transport, store).run(lambda: len(seen) >= 4)
    assert failed.is_set()
    assert sorted(plain_glob(store.root, "gpu_samples")["gpu"]) == [0, 1, 2, 3]


def test_with_no_broker_a_queue_that_fills_during_a_step_is_no_outage(tmp_path, caplog):
    transport, seen = LocalTransport(capacity_bytes=1), []

    class Stage(ToyNode):
        def consume(self, records):
            if not seen:
                transport.publish("samples", numbers([1]))
                time.sleep(1.5)  # longer than a tick would wait for room
            seen.extend(record.value for record in records if record.value.isdigit())

    transport.publish("samples", numbers([0]))
    role = Role("samples", Stage, replace(HASTY, tick_interval_s=0.3))
    consumer.Consumer(role, transport, Store.create(str(tmp_path))).run(lambda: len(seen) >= 2)
    assert seen == [b"0", b"1"]
    assert not caplog.records
