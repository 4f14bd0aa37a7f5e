"""Whether a worker's memory stays flat through a simulated week, with jobs and nodes coming and going.

    .venv/bin/python -m benchmarks.scale.week [--gpus 256] [--days 7]

Both stages, the learned model and housekeeping run as in `gpulens up`, fed by another process's simulator.
Every twelve hours half the nodes leave for good, and as many with new names and new GPUs join.
"""

import argparse
import heapq
import statistics
import sys
import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from multiprocessing import get_context
from multiprocessing.connection import Connection
from pathlib import Path

from gpulens.runtime import tune_for_throughput

tune_for_throughput()  # as the command does, before Polars is imported
# ruff: noqa: E402

import polars as pl
import psutil

from gpulens_core import wire
from gpulens_core.settings import load_settings
from gpulens_core.store.lane import BOOKS
from gpulens_core.store.layout import Store
from gpulens_core.store.read import read, scan
from gpulens_core.transport.base import Outgoing, TransportUnavailable
from gpulens_core.transport.local import LocalTransport
from gpulens_pipeline.worker import run_pipeline
from gpulens_producers.simulator import Fault, Scenario, Simulator

DAY_S, INTERVAL_S = 86_400, 10
MOST_GROWTH = 1.1  # of the last day's median over the second's. The first is spent warming up
FAULTS = (Fault("thermal_throttling", start_s=7200), Fault("straggler", start_s=21_600))
# Their clock is the real one, on which the week takes minutes. A fit may outlast so short a grace, and warn.
HASTENED = {
    "housekeeping.interval_s": 20,
    "housekeeping.grace_s": 20,
    "detectors.anomaly.refit_s": 30,
    "detectors.anomaly.history_s": 30 * DAY_S,
    "worker.gather_s": 0,
    "worker.commit_interval_s": 5,
}
QUEUE_BYTES = 4 * 2**20  # and so a step's size. Larger steps would hide a leak among their own frames

Readings = dict[int, list[int]]  # bytes, by day
Tick = tuple[int, int, list[bytes]]  # when it arrives, its GPU samples, and its messages


def half(number: int, gpus: int, start: datetime, days: int) -> Iterator[Tick]:
    """One of two clusters. Its nodes are replaced daily, twelve hours after the other's."""
    changes_s = sorted({0, *range(number * DAY_S // 2, days * DAY_S, DAY_S), days * DAY_S})
    for generation, (first_s, last_s) in enumerate(pairwise(changes_s)):
        began = start + timedelta(seconds=first_s)
        scenario = Scenario(2 * generation + number, gpus, FAULTS, began, f"sim{number}", INTERVAL_S)
        simulator = Simulator(scenario)
        while simulator.elapsed_s < last_s - first_s:
            yield _sent(simulator, generation, simulator.tick(), last=False)
        yield _sent(simulator, generation, simulator.closing_messages(), last=True)


def _sent(simulator: Simulator, generation: int, messages: list[wire.Message], *, last: bool) -> Tick:
    rows = sum(block.rows for each in messages for block in each.blocks if block.table == "gpu_samples")
    # A name of the same length leaves the encoding valid, wherever a node is named.
    name = f"{generation:03}-node".encode()
    payloads = (*messages, *simulator.rosters(last=last))
    return simulator.now_us, rows, [wire.encode(each).replace(b"sim-node", name) for each in payloads]


def simulate(pipe: Connection, gpus: int, start: datetime, days: int) -> None:
    for tick in heapq.merge(*(half(number, gpus // 2, start, days) for number in (0, 1))):
        pipe.send(tick)
    pipe.send(None)


def play(folder: Path, gpus: int, days: int) -> tuple[int, Readings, Readings]:
    """The GPU samples sent, and readings of resident memory and of the saved state's size."""
    start = datetime.now(UTC).replace(minute=0, second=0, microsecond=0) - timedelta(days=days)
    start_us = now_us = round(start.timestamp() * 1e6)
    ours, theirs = get_context("spawn").Pipe(duplex=False)
    get_context("spawn").Process(target=simulate, args=(theirs, gpus, start, days), daemon=True).start()
    theirs.close()
    transport = LocalTransport(lambda: now_us, QUEUE_BYTES)
    stop, process = threading.Event(), psutil.Process()
    sent, resident, state = 0, defaultdict(list), defaultdict(list)
    with ThreadPoolExecutor(1) as pool:
        settings = load_settings(None, HASTENED)
        worker = pool.submit(run_pipeline, settings, transport, Store.create(str(folder)), stop)
        try:
            for count, (now_us, rows, values) in enumerate(iter(ours.recv, None)):
                _publish(transport, values, worker.done)
                sent += rows
                if count % 20 == 0:
                    day = (now_us - start_us - 1) // (DAY_S * 10**6) + 1
                    resident[day].append(process.memory_info().rss)
                    with suppress(FileNotFoundError):  # a commit has just replaced it
                        state[day].append(_state_bytes(folder))
        finally:
            stop.set()
        worker.result()
    return sent, resident, state


def _publish(transport: LocalTransport, values: list[bytes], has_stopped: Callable[[], bool]) -> None:
    while not has_stopped():
        with suppress(TransportUnavailable):
            transport.publish("samples", [Outgoing(value) for value in values])
            return


def _state_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in (folder / BOOKS).glob("lanes/*/snapshots/*"))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--gpus", type=int, default=256)
    parser.add_argument("--days", type=int, default=7)
    options = parser.parse_args()
    if options.days < 3:
        parser.error("Growth shows only over three days or more.")
    with tempfile.TemporaryDirectory() as scratch:
        sent, resident, state = play(Path(scratch), options.gpus, options.days)
        store = Store.open(scratch)
        samples = scan(store, "gpu_samples").select(pl.len(), pl.struct("cluster", "node").n_unique())
        stored, nodes = samples.collect(engine="streaming").row(0)
        jobs, findings = read(store, "jobs").height, read(store, "findings").height
    print(f"{stored:,} of {sent:,} GPU samples stored, of {nodes} nodes; {jobs:,} jobs, {findings} findings.")
    print("| Day | Median MiB | Peak MiB | Saved state, KiB |\n|---|---|---|---|")
    medians = {day: statistics.median(readings) for day, readings in resident.items()}
    for day, readings in resident.items():
        figures = (day, medians[day] / 2**20, max(readings) / 2**20, statistics.median(state[day]) / 1024)
        print("| " + " | ".join(f"{figure:,.0f}" for figure in figures) + " |")
    growth = medians[options.days] / medians[2]
    print(f"The last day's median is {growth:.2f} times the second's. Flat is at most {MOST_GROWTH}.")
    return int(stored != sent or growth > MOST_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
