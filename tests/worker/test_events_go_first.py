"""An Xid does not wait for the steps of every other partition."""

from gpulens_core import wire
from gpulens_core.records import Event, EventKind
from gpulens_core.store.layout import Store
from gpulens_core.transport.base import Outgoing
from gpulens_pipeline import consumer
from gpulens_pipeline.partition import Role
from support.file_transport import FileTransport
from support.stages import message, micros
from support.toy_stages import HASTY, ToyNode


def test_an_event_that_comes_during_a_step_is_next_and_no_partition_is_left_out(tmp_path, monkeypatch):
    transport, order = FileTransport(tmp_path / "log", partitions=6), []
    xid = wire.encode(message(1, 5, events=[Event(micros(5), EventKind.XID, code=79)]))

    class Stage(ToyNode):
        def consume(self, records):
            if records[0].partition == 0:
                transport.publish("samples", [Outgoing(xid, partition=5)])
            order.append(records[0].partition)

    monkeypatch.setattr(consumer, "_LOOK_AGAIN_S", 0)
    transport.publish("samples", [Outgoing(wire.encode(message(0, 5)), partition=each) for each in range(6)])
    store = Store.create(str(tmp_path / "store"))
    consumer.Consumer(Role("samples", Stage, HASTY), transport, store).run(lambda: len(order) >= 6)
    assert (set(order[:2]), order[2], set(order[3:6])) == ({0, 1}, 5, {2, 3, 4})  # steps run two at a time
