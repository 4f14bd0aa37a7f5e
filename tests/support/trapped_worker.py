"""A worker in a process of its own, which sends itself a signal at a chosen step of a commit."""

import logging
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from functools import partial, wraps
from pathlib import Path
from typing import Any

import msgspec

from gpulens import options
from gpulens_core.settings import Settings
from gpulens_core.store import disk
from gpulens_core.store.layout import Store
from gpulens_core.transport.kafka import KafkaTransport
from gpulens_core.transport.local import LocalTransport
from gpulens_pipeline import consumer, partition, worker
from gpulens_pipeline.cadence import Cadence
from support.file_transport import FileTransport
from support.toy_stages import numbers, toy_roles

_NO_SUCH_STEP = 3


class Trap(msgspec.Struct, frozen=True):
    """Springs in the `commit`th commit with rows of `table`, just before its `count`th `operation`."""

    table: str
    operation: str  # one that `_set` wraps, or "done"
    count: int = 1
    commit: int = 1
    signal: int = signal.SIGKILL


class Plan(msgspec.Struct, frozen=True):
    settings: Settings
    trap: Trap | None = None
    toy: bool = False
    log: str | None = None  # a FileTransport's folder
    per_poll: int = 10_000
    queued: tuple[int, ...] = ()  # numbers for the in-process transport. With neither, Kafka.


def start(plan: Plan, **popen: Any) -> subprocess.Popen[str]:
    command = [sys.executable, "-m", "support.trapped_worker", msgspec.json.encode(plan).decode()]
    return subprocess.Popen(command, cwd=Path(__file__).parents[1], text=True, **popen)


def killed_before(plan: Plan) -> str | None:
    """The operation that the worker was about to do, or None if the commit had no such step."""
    with start(plan, stdout=subprocess.PIPE) as child:
        try:
            operation = child.communicate(timeout=120)[0].strip()
        finally:
            child.kill()
    assert child.returncode == (-signal.SIGKILL if operation else _NO_SUCH_STEP)
    return operation or None


def _before(owner: object, name: str, hook: Callable[..., None]) -> None:
    original = getattr(owner, name)

    @wraps(original)
    def wrapper(*arguments: object) -> object:
        hook(*arguments)
        return original(*arguments)

    setattr(owner, name, wrapper)


class _Watch:
    def __init__(self, trap: Trap) -> None:
        self.trap = trap
        self.commits = self.steps = 0
        self.thread: threading.Thread | None = None  # the one that makes the trapped commit

    def begin(self, _draft: object, tables: dict[str, Any]) -> None:
        if len(tables.get(self.trap.table, ())):
            self.commits += 1
            if self.commits == self.trap.commit:
                self.thread = threading.current_thread()

    def step(self, operation: str, *_: object) -> None:
        if threading.current_thread() is not self.thread:
            return
        self.steps += operation == self.trap.operation
        if self.steps == self.trap.count:
            print(operation, flush=True)
            self.thread = None
            signal.raise_signal(self.trap.signal)
        elif operation == "done":
            os._exit(_NO_SUCH_STEP)


def _set(trap: Trap, transport: object) -> None:
    watch, flush = _Watch(trap), partition.Partition.flush
    _before(partition, "add_tables", watch.begin)
    for owner, names in ((disk, "write move remove remove_folder"), (os, "link"), (transport, "publish")):
        for name in names.split():
            _before(owner, name, partial(watch.step, name))
    partition.Partition.flush = lambda self: (flush(self), watch.step("done"))
    # The commit before the trapped one saves no state, so there is work to replay. The trapped one does.
    if trap.commit > 2:
        Cadence.snapshot_due = lambda *_: watch.commits in (0, trap.commit - 1)


def main(plan: Plan) -> None:
    stop = options.stop_signal(None)
    if plan.log:
        transport = FileTransport(Path(plan.log), per_poll=plan.per_poll)
        consumer.has_room = lambda *_: False  # a commit for each poll, so that a trap can count on them
    elif plan.queued:
        transport = LocalTransport()
        transport.publish("samples", numbers(plan.queued))
    else:
        transport = KafkaTransport(plan.settings.kafka)
    store = Store.create(plan.settings.store)
    if plan.trap:
        _set(plan.trap, transport)
    if plan.toy:
        worker.run_stages(*toy_roles(plan.settings.worker), transport, store, stop)
    else:
        worker.run_pipeline(plan.settings, transport, store, stop)
    transport.close()


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO)
    main(msgspec.json.decode(sys.argv[1], type=Plan))
