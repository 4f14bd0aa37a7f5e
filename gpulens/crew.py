"""A worker's node stage in several processes, each a member of the consumer group. They end together."""

import multiprocessing
import os
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from multiprocessing.connection import Connection, wait

from gpulens import options
from gpulens.runtime import start_logging, tune_for_throughput
from gpulens_core import monitoring
from gpulens_core.errors import UserError
from gpulens_core.settings import Settings

_REPORT_S = 0.25


def run_crew(settings: Settings, stopping: Callable[[], bool]) -> None:
    """Run until `stopping`, or until one of them ends. The others make their last commits first."""
    import polars as pl

    threads = max(1, pl.thread_pool_size() // settings.worker.processes)  # Polars knows a container's quota
    context = multiprocessing.get_context("spawn")
    members = {}
    try:
        for _ in range(settings.worker.processes):
            ours, theirs = context.Pipe()
            with theirs:
                process = context.Process(target=_member, args=(settings, threads, theirs))
                process.start()
            members[ours] = process
        _listen(list(members), stopping)
    finally:
        for pipe in members:
            pipe.close()  # which stops its process, as the death of this one would
        for process in members.values():
            process.join()
    if failed := [process.exitcode for process in members.values() if process.exitcode]:
        raise UserError(f"One of the worker's processes ended with status {failed[0]}, so all have stopped.")


def _listen(pipes: list[Connection], stopping: Callable[[], bool]) -> None:
    with suppress(EOFError, ConnectionError):
        while not stopping():
            ready = wait(pipes, _REPORT_S)
            for number, word in ((number, pipe.recv()) for number, pipe in enumerate(pipes) if pipe in ready):
                if isinstance(word, UserError):
                    raise word
                monitoring.adopt(number, word)


def _member(settings: Settings, threads: int, parent: Connection) -> None:
    stop = options.stop_signal(None)  # Ctrl-C and service managers signal every process
    start_logging()
    tune_for_throughput()
    os.environ["POLARS_MAX_THREADS"] = str(threads)  # read at its import
    from gpulens_core.store.layout import Store
    from gpulens_core.transport.kafka import KafkaTransport
    from gpulens_pipeline.worker import run_node_stage

    reporter = threading.Thread(target=_report, args=(parent, stop), daemon=True)
    reporter.start()
    try:
        with closing(KafkaTransport(settings.kafka)) as transport:
            run_node_stage(settings, transport, Store.open(settings.store), stop.is_set)
    except UserError as error:
        stop.set()
        reporter.join()
        with suppress(ConnectionError):
            parent.send(error)
        raise SystemExit(2) from None


def _report(parent: Connection, stop: threading.Event) -> None:
    """The parent never writes, so a pipe that can be read has been closed."""
    with suppress(ConnectionError):
        while not (stop.is_set() or parent.poll(_REPORT_S)):
            parent.send(monitoring.report())
    stop.set()
