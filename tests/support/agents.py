"""Running an agent in a test, and hearing what it says."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from gpulens_core import wire
from gpulens_core.records import Event, Subject
from gpulens_core.settings import Settings
from gpulens_core.transport.base import Outgoing, Transport, TransportUnavailable
from gpulens_producers.agent import run_agent


def eventually(condition: Callable[[], object], timeout_s: float = 60):
    deadline_s = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline_s, "it did not happen in time"
        time.sleep(0.05)
    return result


class Listener:
    """A transport that keeps what it is sent, and that a test can take down or freeze."""

    def __init__(self, *, up: bool = True) -> None:
        self.messages: list[wire.Message] = []
        self.up = up
        self.attempts = 0
        self.thawed = threading.Event()
        self.thawed.set()

    def publish(self, topic: str, messages: Sequence[Outgoing]) -> None:
        self.attempts += 1
        self.thawed.wait()
        if not self.up:
            raise TransportUnavailable("The test took the broker down.")
        self.messages += [wire.decode(message.value) for message in messages]

    def events(self, kind: str) -> list[Event]:
        return [event for message in self.messages for event in message.events if event.kind == kind]

    def subjects(self, table: str) -> set[Subject]:
        blocks = (block for message in self.messages for block in message.blocks)
        return {subject for block in blocks if block.table == table for subject in block.subjects}


@contextmanager
def running(function: Callable[[threading.Event], None]) -> Iterator[None]:
    """Run something that stops at an event, and raise what it raised."""
    stop = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        outcome = pool.submit(function, stop)
        try:
            yield
        finally:
            stop.set()
            outcome.result()


def running_agent(settings: Settings, transport: Transport | Listener, *, spool: bool = True):
    return running(lambda stop: run_agent(settings, transport, stop, spool=spool))
