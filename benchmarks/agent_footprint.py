"""Memory and CPU of `gpulens agent` and its NVML reader for eight busy GPUs. Targets: 100 MiB, 1% of a core.

    .venv/bin/python benchmarks/agent_footprint.py [--seconds 120]

The agent, the broker and the job's processes are real. The driver is the tests' stand-in, so the time that a
real driver spends inside its calls, and the memory of its library, are not in these figures.
"""

import argparse
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from gpulens_core import wire
from gpulens_core.metrics import METRICS
from gpulens_core.settings.kafka import KafkaSettings
from gpulens_core.transport.kafka import KafkaTransport
from support.broker import Broker
from support.fake_nvml import FakeNvml, Process
from support.gpu_jobs import gpu_job

GPUS = 8
LOADERS_PER_GPU = 4
WARM_UP_S = 15
MIB = 2**20


def family(agent: psutil.Process) -> list[psutil.Process]:
    return [agent, *agent.children(recursive=True)]


def cpu_s(agent: psutil.Process) -> float:
    """User and system time of all threads, and of the children that have ended."""
    return sum(sum(process.cpu_times()[:4]) for process in family(agent))


def peak_rss_bytes(process: psutil.Process) -> int:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])


def measure(phase: str, agent: psutil.Process, wait: Callable[[], None]) -> None:
    start_s, start_cpu_s = time.monotonic(), cpu_s(agent)
    wait()
    seconds = time.monotonic() - start_s
    share = (cpu_s(agent) - start_cpu_s) / seconds
    # The sum of each process's peak since it started. Shared libraries count once for each.
    peak = sum(map(peak_rss_bytes, family(agent)))
    print(f"{phase:<14}{seconds:>9.0f}{peak / MIB:>16.1f}{share:>15.2%}", flush=True)


def read_back(bootstrap: str) -> list[wire.Message]:
    with closing(KafkaTransport(KafkaSettings(bootstrap=bootstrap))) as transport:
        subscription = transport.subscribe("samples")
        messages: dict[int, wire.Message] = {}
        deadline_s = time.monotonic() + 60
        while not any(message.closing for message in messages.values()):
            if time.monotonic() > deadline_s:
                sys.exit("The agent's closing message did not reach the broker.")
            for record in subscription.poll(0.5):
                message = wire.decode(record.value)
                messages[message.sequence] = message
            for partition in subscription.awaiting_seek():
                subscription.seek(partition, 0)
    return list(messages.values())


def check_work(messages: list[wire.Message], seconds: float) -> None:
    """A cheap agent that sampled nothing would prove nothing."""
    blocks = [block for message in messages for block in message.blocks]
    gpu_blocks = [block for block in blocks if block.table == "gpu_samples"]
    rows = {table: sum(block.rows for block in blocks if block.table == table) for table in METRICS}
    jobs = {subject.job for block in gpu_blocks for subject in block.subjects}
    missing = max(message.sequence for message in messages) + 1 - len(messages)
    print(f"\nIn {seconds:.0f} s: rows {rows}, {len(gpu_blocks[-1].fields)} metrics a GPU, jobs {jobs}.")
    print(f"Median message: {statistics.median(len(wire.encode(each)) for each in messages):,.0f} bytes.")
    print(f"Messages missing: {missing}. Samples dropped: {messages[-1].dropped_samples}.")
    if missing or rows["gpu_samples"] < 0.95 * GPUS * seconds or not rows["cgroup_samples"]:
        sys.exit("The agent did not do its whole job, so the figures do not count.")


def main(seconds: float, folder: Path) -> None:
    nvml = FakeNvml(folder, GPUS)
    with Broker(folder) as broker, gpu_job(folder, ranks=GPUS, loaders=LOADERS_PER_GPU) as job:
        for gpu, pid in enumerate(job.pids):
            nvml.set_processes(gpu, [Process(pid)])
        command = [sys.executable, "-m", "gpulens", "agent", "--kafka", broker.bootstrap]
        environment = os.environ | nvml.env | {"GPULENS_AGENT__SPOOL_DIR": str(folder / "spool")}
        start_s = time.monotonic()
        agent = psutil.Popen(command, env=environment, stderr=subprocess.DEVNULL)
        try:
            print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}")
            print(f"{GPUS} GPUs, one job of {GPUS} ranks with {LOADERS_PER_GPU} loaders each\n")
            print(f"{'phase':<14}{'seconds':>9}{'peak RSS, MiB':>16}{'of one core':>15}")
            time.sleep(WARM_UP_S)
            measure("broker up", agent, partial(time.sleep, seconds))
            broker.stop(kill=True)
            measure("broker down", agent, partial(time.sleep, seconds))
            broker.start()
            measure("catching up", agent, partial(time.sleep, max(seconds / 2, 30)))
        finally:
            ran_s = time.monotonic() - start_s
            agent.terminate()
            agent.wait()
        check_work(read_back(broker.bootstrap), ran_s)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seconds", type=float, default=120, help="with the broker up, and again down")
    with tempfile.TemporaryDirectory() as scratch:
        main(parser.parse_args().seconds, Path(scratch))
