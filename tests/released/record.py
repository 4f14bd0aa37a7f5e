"""Records what this release stores, for later ones to open: `python tests/released/record.py FOLDER`.

Run it once for each new format version, and never change a recorded folder.
"""

import sys
import threading
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from gpulens_core import wire
from gpulens_core.records import Event, EventKind, Subject
from gpulens_core.settings import Settings
from gpulens_core.store.layout import Store
from gpulens_core.transport.base import Outgoing
from gpulens_core.transport.local import LocalTransport
from gpulens_pipeline.worker import run_pipeline
from gpulens_producers.agent.spool import Label, Spool
from support.stages import message, micros, steady

THROTTLED = {"utilization_pct": 100, "temperature_c": 88, "sm_clock_mhz": 1200, "clock_reasons": 0x20}


def record(folder):
    """A store that stops in mid-incident, and a spool with the node's next half minute."""
    xid = Event(micros(62), EventKind.XID, Subject(gpu=0, gpu_uuid="GPU-n1"), code=48)
    options = {"values": THROTTLED, "owner": "train", "simulated": True}
    sent = [each for _, each in steady(0, 60, **options)] + [message(13, 65, events=[xid], **options)]
    transport, stop = LocalTransport(), threading.Event()
    transport.publish("samples", [Outgoing(wire.encode(each)) for each in sent])
    stop.set()
    run_pipeline(Settings(), transport, Store.create(str(folder / "store")), stop)
    spool = Spool(folder / "agent")
    for position, (_, each) in enumerate(steady(60, 95, **options)):
        spool.write(Label(position, 0, 5), wire.encode(each))
    spool.close()


if __name__ == "__main__":
    record(Path(sys.argv[1]))
