"""How fast one worker drains a full topic, from real Kafka through every detector to Parquet.

    .venv/bin/python -m benchmarks.scale.worker [--gpus 100000] [--seconds 300] [--processes 2]

The target is 100,000 GPUs at 1 Hz on two cores, within 4 GiB. That takes 4 GB of scratch disk.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import msgspec
import polars as pl
import psutil

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))

from gpulens_core import wire
from gpulens_core.settings.kafka import KafkaSettings
from gpulens_core.store.layout import Store
from gpulens_core.store.read import read, scan
from gpulens_core.transport.base import Outgoing
from gpulens_core.transport.kafka import KafkaTransport
from gpulens_producers.simulator import Simulator, Truth
from support.broker import Broker, free_port
from support.scrapes import value

from . import load

PROCESSES = len(os.sched_getaffinity(0))
_AT_ONCE = 2000


class Filled(msgspec.Struct):
    gpus: int
    seconds: float
    gpu_rows: int
    values: int
    truth: list[Truth]


class Drained(msgspec.Struct):
    """From the worker's launch until its last sample is committed."""

    wall_s: float
    worker_cpu_s: float
    broker_cpu_s: float
    worker_peak_bytes: int  # the sum of its processes' peaks, whether or not they came together
    broker_bytes: int


def fill(broker: Broker, gpus: int, seconds: float) -> Filled:
    simulator, gpu_rows, values = Simulator(load.scenario(gpus)), 0, 0
    with closing(KafkaTransport(KafkaSettings(bootstrap=broker.bootstrap, timeout_s=120))) as kafka:

        def send(messages: list[wire.Message]) -> None:
            outgoing = [Outgoing(wire.encode(m), wire.node_key(m.cluster, m.node)) for m in messages]
            for first in range(0, len(outgoing), _AT_ONCE):
                kafka.publish("samples", outgoing[first : first + _AT_ONCE])

        partitions = kafka.partitions("samples")
        model = load.learned(partitions)
        kafka.publish("samples", [Outgoing(model, partition=index) for index in range(partitions)])
        for messages in load.ticks(simulator, seconds):
            send(messages)
            values += load.count_values(messages)
            gpu_rows += sum(b.rows for m in messages for b in m.blocks if b.table == "gpu_samples")
        send(simulator.closing_messages())
    return Filled(gpus, simulator.elapsed_s, gpu_rows, values, simulator.truth)


def drain(broker: Broker, store: Path, filled: Filled, processes: int) -> Drained:
    assert broker.process
    port, java = free_port(), psutil.Process(broker.process.pid)
    flags = ["--kafka", broker.bootstrap, "--store", str(store), "--metrics", str(port)]
    flags += ["--processes", str(processes)]
    began_s, broker_began_s = time.monotonic(), _cpu_s(java)
    with psutil.Popen(
        [sys.executable, "-m", "gpulens", "pipeline", *flags], stdin=subprocess.DEVNULL
    ) as worker:
        try:
            while (value(port, "gpulens_pipeline_rows_total", table="gpu_samples") or 0) < filled.gpu_rows:
                if worker.poll() is not None:
                    sys.exit("The worker stopped.")
                time.sleep(0.5)
            family = [worker, *worker.children(recursive=True)]
            drained = Drained(
                wall_s=time.monotonic() - began_s,
                worker_cpu_s=sum(map(_cpu_s, family)),
                broker_cpu_s=_cpu_s(java) - broker_began_s,
                worker_peak_bytes=sum(map(_peak_bytes, family)),
                broker_bytes=java.memory_info().rss,
            )
            time.sleep(5)  # for the last summaries
        finally:
            worker.terminate()
    return drained


def _cpu_s(process: psutil.Process) -> float:
    times = process.cpu_times()
    return times.user + times.system


def _peak_bytes(process: psutil.Process) -> int:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


def check(store: Path, filled: Filled) -> str:
    """A fast worker that lost rows or found nothing would prove nothing."""
    opened = Store.open(str(store))
    stored = scan(opened, "gpu_samples").select(pl.len()).collect().item()
    if stored != filled.gpu_rows:
        sys.exit(f"Kafka took {filled.gpu_rows:,} GPU samples, and the store has {stored:,}.")
    findings = read(opened, "findings").filter(pl.col("severity") != "info").to_dicts()

    def is_about(finding: dict, truth: Truth) -> bool:
        return finding["kind"] == truth.kind and not set(truth.nodes).isdisjoint(finding["nodes"])

    found = sum(any(is_about(finding, truth) for finding in findings) for truth in filled.truth)
    others = Counter(each["kind"] for each in findings if not any(is_about(each, t) for t in filled.truth))
    return f"All {stored:,} samples stored. {found} of {len(filled.truth)} faults found, and {dict(others)}."


def measure(
    folder: Path, gpus: int, seconds: float, processes: int = PROCESSES
) -> tuple[Filled, float, Drained]:
    """With the CPU time that the broker took to receive the load."""
    with Broker(folder, java_flags=("-Xmx1g",)) as broker:
        assert broker.process
        java = psutil.Process(broker.process.pid)
        idle_s = _cpu_s(java)
        filled = fill(broker, gpus, seconds)
        receiving_s = _cpu_s(java) - idle_s
        drained = drain(broker, folder / "store", filled, processes)
    print(check(folder / "store", filled))
    return filled, receiving_s, drained


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--gpus", type=int, nargs="+", default=[100_000])
    parser.add_argument("--seconds", type=float, default=300, help="of samples in the topic")
    parser.add_argument("--processes", type=int, default=PROCESSES, help="the worker's; default: one a core")
    options = parser.parse_args()
    lines = [
        "| GPUs | Wall s | Sustains, GPUs | Worker CPU s | Broker CPU s | Values per CPU s | Peak MiB |",
        "|---|---|---|---|---|---|---|",
    ]
    for gpus in options.gpus:
        with tempfile.TemporaryDirectory() as scratch:
            filled, receiving_s, drained = measure(Path(scratch), gpus, options.seconds, options.processes)
        broker_s = receiving_s + drained.broker_cpu_s
        figures = (
            *(gpus, drained.wall_s, gpus * filled.seconds / drained.wall_s, drained.worker_cpu_s, broker_s),
            *(filled.values / (drained.worker_cpu_s + broker_s), drained.worker_peak_bytes / 2**20),
        )
        lines.append("| " + " | ".join(f"{figure:,.0f}" for figure in figures) + " |")
    print(*lines, f"Load average: {os.getloadavg()[0]:.1f}", sep="\n")


if __name__ == "__main__":
    main()
