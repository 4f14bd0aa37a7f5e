"""The room that a GPU takes in Kafka's log, for sizing its retention.

    .venv/bin/python benchmarks/kafka_bytes.py [--seconds 120]

Agents, their job's processes, the pipeline and the broker are real, and the sizes are those of the broker's
files. The driver is the tests' stand-in. Its readings get fresh noise for every sample, as steady ones would
compress better than a real card's. The last row is simulated: there a summary's fixed part hardly counts.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.broker import Broker
from support.fake_nvml import H100, FakeNvml, Process
from support.gpu_jobs import gpu_job

NODES = [(8, "zstd"), (4, "zstd"), (1, "zstd"), (8, "none")]
READ = (8, "zstd")  # one more, for a pipeline, whose ticks would add to the others' figures
WHOLE = ("utilization", "memory_utilization", "memory_used", "temperature", "memory_temperature", "margin")
WHOLE += ("sm_clock", "power_mw")
FRACTIONAL = [name for name in H100 if name.startswith("gpm_")]
WARM_UP_S = 20
SIMULATED_GPUS, SIMULATED_S = 256, 600
DAY_S = 86_400


def gpulens(broker: Broker, topics: str, *arguments: object, env: dict[str, str]) -> subprocess.Popen[bytes]:
    own = {"KAFKA__TOPIC_PREFIX": topics, "KAFKA__GROUP": topics, "AGENT__SCHEDULER": "none"}
    env = os.environ | {f"GPULENS_{key}": value for key, value in own.items()} | env
    command = [sys.executable, "-m", "gpulens", *map(str, arguments), "--kafka", broker.bootstrap]
    return subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def shake(nvml: FakeNvml, gpu: int, noise: random.Random) -> None:
    values = {name: H100[name] * noise.uniform(0.9, 1) for name in (*WHOLE, *FRACTIONAL)}
    nvml.set(gpu, **values | {name: round(values[name]) for name in WHOLE})


def log_bytes(folder: Path, topic: str) -> int:
    return sum(segment.stat().st_size for segment in folder.glob(f"data/{topic}-*/*.log"))


def show(what: str, gpus: int, size: int, seconds: float) -> None:
    if not size:
        sys.exit(f"Nothing reached the broker for: {what}.")
    rate = size / seconds
    print(f"{what:<48}{rate:>10,.0f}{rate / gpus:>10,.0f}{rate / gpus * DAY_S / 1e6:>14.1f}", flush=True)


def measure_agents(broker: Broker, folder: Path, seconds: float) -> None:
    with ExitStack() as running:
        drivers, processes, names = [], [], [f"{gpus}-{compression}" for gpus, compression in NODES]
        job = running.enter_context(gpu_job(folder, ranks=8, loaders=0))
        for name, (gpus, compression) in zip([*names, "read"], [*NODES, READ], strict=True):
            drivers.append((nvml := FakeNvml(folder / name, gpus), gpus))
            for gpu in range(gpus):
                nvml.set_processes(gpu, [Process(job.pids[gpu])])
            env = nvml.env | {"GPULENS_KAFKA__COMPRESSION": compression, "XDG_STATE_HOME": str(folder / name)}
            processes.append(gpulens(broker, name, "agent", env=env))
        processes.append(gpulens(broker, "read", "pipeline", "--store", folder / "live", env={}))
        for process in processes:
            running.enter_context(process)
            running.callback(process.terminate)

        topics = [*(f"{name}.samples" for name in names), "read.samples", "read.summaries"]
        noise, sizes = random.Random(0), []
        for length_s in (WARM_UP_S, seconds):
            end_s = time.monotonic() + length_s
            while time.monotonic() < end_s:
                for nvml, gpus in drivers:
                    for gpu in range(gpus):
                        shake(nvml, gpu, noise)
                time.sleep(0.5)
            sizes.append([log_bytes(folder, topic) for topic in topics])
    labels = [f"samples, a node of {gpus}, compression {compression}" for gpus, compression in NODES]
    labels += ["samples, a node of 8, with a pipeline's ticks", "summaries, a node of 8"]
    rows = zip(labels, [*NODES, READ, READ], *sizes, strict=True)
    for label, (gpus, _), before, after in rows:
        show(label, gpus, after - before, seconds)


def measure_summaries(broker: Broker, folder: Path) -> None:
    gpulens(broker, "many", "simulate", "--gpus", SIMULATED_GPUS, "--duration", SIMULATED_S, env={}).wait()
    gpulens(broker, "many", "pipeline", "--store", folder / "many", "--duration", 60, env={}).wait()
    size = log_bytes(folder, "many.summaries")
    show(f"summaries, {SIMULATED_GPUS} simulated GPUs", SIMULATED_GPUS, size, SIMULATED_S)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seconds", type=float, default=120)
    length_s = parser.parse_args().seconds
    with tempfile.TemporaryDirectory() as scratch, Broker(Path(scratch)) as started:
        print(f"{'':<48}{'bytes/s':>10}{'a GPU':>10}{'MB/GPU-day':>14}")
        measure_agents(started, Path(scratch), length_s)
        measure_summaries(started, Path(scratch))
