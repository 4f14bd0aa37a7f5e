"""One node's agent, as a process: the real backlog, spool, courier and transport, fed from a tape.

A *steady* node resumes its tape after a kill, so that Kafka gets the same messages whatever happens. Any
other plays its tape in a loop, as a new run at each start.
"""

import argparse
import logging
import signal
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from gpulens_core import wire
from gpulens_core.settings import load_settings
from gpulens_core.settings.kafka import KafkaSettings
from gpulens_core.transport.base import Outgoing, Topic, TransportUnavailable
from gpulens_core.transport.kafka import KafkaTransport
from gpulens_producers.agent.backlog import Backlog
from gpulens_producers.agent.courier import Courier
from gpulens_producers.agent.spool import Spool

from .journal import Journal, entries
from .tapes import looped, read_tape

_PACE_S = 0.3


class Link(KafkaTransport):
    """Keeps the journal. While the file `cut` exists, sends fail: at once, or after they have arrived."""

    def __init__(self, settings: KafkaSettings, journal: Journal, cut: Path) -> None:
        super().__init__(settings)
        self._journal, self._cut = journal, cut

    def publish(self, topic: Topic, messages: Sequence[Outgoing]) -> None:
        if self._cut.exists():
            raise TransportUnavailable("The link is cut.")
        for message in messages:
            self._journal.write("tried", message.value)
        super().publish(topic, messages)
        for message in messages:
            self._journal.write("acknowledged", message.value)
        if self._cut.exists():
            raise TransportUnavailable("The link was cut before the acknowledgement came.")


def steady(
    folder: Path, node: str, tape: list[wire.Message], stop: threading.Event
) -> Iterator[wire.Message]:
    """The size of the file `progress` says how much of the tape is due."""
    safe = {data for fate, data in entries(folder / "journals", node) if fate == "safe"}
    for place, message in enumerate(tape):
        if wire.encode(message) not in safe:
            while (folder / "progress").stat().st_size <= place and not stop.wait(_PACE_S):
                pass
            yield message


def rough(folder: Path, node: str, tape: list[wire.Message], stop: threading.Event) -> Iterator[wire.Message]:
    first = sum(fate == "made" for fate, _ in entries(folder / "journals", node))
    run, sequence = uuid.uuid4().hex, 0
    while True:
        last = stop.wait(_PACE_S)
        yield replace(
            looped(tape, first + sequence), node=node, agent_run=run, sequence=sequence, closing=last
        )
        if last:
            return
        sequence += 1


def _encoded(message: wire.Message, dropped: int) -> bytes:
    return wire.encode(replace(message, dropped_samples=dropped))


def send(folder: Path, node: str, spool_folder: Path, spool_bytes: int, is_steady: bool) -> None:
    """After SIGTERM, send the rest and a closing message."""
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: threading.Thread(target=stop.set).start())
    tape, journal = read_tape(folder / f"{node}.tape"), Journal(folder / "journals", node)
    link = Link(load_settings(folder / "gpulens.toml").kafka, journal, folder / f"{node}.cut")
    with closing(link), closing(Spool(spool_folder)) as spool:
        backlog = Backlog(spool, spool_bytes)
        with closing(Courier(backlog, link, wire.node_key(tape[0].cluster, node))) as courier:
            logging.info("Sending.")
            for message in (steady if is_steady else rough)(folder, node, tape, stop):
                data, dropped = wire.encode(message), backlog.dropped_samples
                journal.write("made", data)
                samples = sum(block.rows for block in message.blocks)
                backlog.add(partial(_encoded, message), samples, partial(journal.write, "safe", data))
                courier.notify()
                if backlog.dropped_samples > dropped:
                    logging.info("Dropped samples.")
            stop.wait()
            while backlog:
                time.sleep(0.1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("node")
    parser.add_argument("spool_folder", type=Path)
    parser.add_argument("spool_bytes", type=int)
    parser.add_argument("--steady", dest="is_steady", action="store_true")
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    send(**vars(parser.parse_args()))
