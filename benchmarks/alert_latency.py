"""From a fault to the webhook, with default settings. Targets: 15 s for a hardware Xid, 45 s for throttling.

    .venv/bin/python benchmarks/alert_latency.py [--trials 5]

Kafka, the agents, `gpulens pipeline` and `gpulens alerts` are real, separate processes. The driver is the
tests' stand-in. Each trial has a node of its own, in a cluster of its own, so that no trial's alert is
grouped with another's or held back by it. The onsets are spread over the pipeline's windows and commits.
"""

import argparse
import math
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from gpulens_core.settings import Settings
from support.broker import Broker, free_port
from support.fake_nvml import FakeNvml, gpu_uuid
from support.http_server import HttpServer
from support.scrapes import get, value
from support.workers import plain_glob, wait_until

TARGETS_S = {"hardware_fault": 15, "thermal_throttling": 45}
HEALTHY_S = 30  # before the first fault
SPACING_S = 8.6  # shares no beat with the agent's 5 s, the windows' 10 s or the commits' 30 s
PATIENCE_S = 70


@dataclass
class Trial:
    kind: str
    cluster: str
    nvml: FakeNvml
    onset: float = 0.0

    def begin(self) -> None:
        self.onset = time.time()
        if self.kind == "hardware_fault":
            self.nvml.xid(3, 48)
        else:
            self.nvml.set(3, temperature=88, margin=-1, sm_clock=1200, power_mw=430_000, reasons=0x20)

    def arrival(self, webhook: HttpServer) -> float:
        for request in webhook.accepted:
            findings = request.json["data"]["findings"]
            if any((each["cluster"], each["kind"]) == (self.cluster, self.kind) for each in findings):
                return request.time
        return math.inf


@contextmanager
def gpulens(folder: Path, name: str, *arguments: str, env: dict[str, str] | None = None) -> Iterator[int]:
    """Runs a command, and gives the port of its metrics."""
    port = free_port()
    plain = {key: text for key, text in os.environ.items() if not key.startswith("GPULENS_")}
    command = [sys.executable, "-m", "gpulens", *arguments, "--metrics", str(port)]
    with (
        (folder / f"{name}.log").open("w") as log,
        subprocess.Popen(command, cwd=folder, env=plain | (env or {}), stdout=log, stderr=log) as process,
    ):
        try:
            wait_until(lambda: get(port, "/healthz")[0] == 200 or process.poll() is not None)
            if process.returncode is not None:
                sys.exit(f"`gpulens {arguments[0]}` stopped:\n{Path(log.name).read_text()}")
            yield port
        finally:
            process.terminate()


def start_node(running: ExitStack, folder: Path, kafka: str, kind: str, number: int) -> Trial:
    name = f"trial-{number}"
    nvml = FakeNvml(folder / name)
    for gpu in range(8):
        nvml.set(gpu, uuid=gpu_uuid(8 * number + gpu))
    # Only what keeps it away from this machine's own spool and kernel log.
    env = nvml.env | {"XDG_STATE_HOME": str(folder), "GPULENS_AGENT__KMSG_PATH": os.devnull}
    flags = ["--kafka", kafka, "--cluster", name, "--node", name]
    running.enter_context(gpulens(folder, name, "agent", *flags, env=env))
    return Trial(kind, name, nvml)


def report(trials: list[Trial], webhook: HttpServer, store: Path) -> bool:
    """Times are from the onset: to when the data sufficed, the finding's commit, and the webhook."""
    first = plain_glob(store, "findings").sort("revision").unique(["cluster", "kind"], keep="first")
    findings = {(row["cluster"], row["kind"]): row for row in first.to_dicts()}
    met = True
    for kind, target_s in TARGETS_S.items():
        print(f"{kind:<20}{'detected s':>12}{'stored s':>12}{'webhook s':>12}")
        seconds = []
        for trial in (each for each in trials if each.kind == kind):
            row = findings.pop((trial.cluster, kind), None)
            moments = (row["detected"].timestamp(), row["revision"] / 1e6) if row else (math.inf, math.inf)
            times = [moment - trial.onset for moment in (*moments, trial.arrival(webhook))]
            print(f"  {trial.cluster:<18}" + "".join(f"{each:>12.1f}" for each in times))
            seconds.append(times[-1])
        print(
            f"  median {statistics.median(seconds):.1f} s, worst {max(seconds):.1f} s, target {target_s} s\n"
        )
        met &= min(seconds) > 0 and max(seconds) <= target_s
    told = Counter(request.json["data"]["reason"] for request in webhook.accepted)
    print(f"Messages for {len(trials)} faults: {dict(told)}. Other findings: {sorted(findings) or 'none'}.")
    print(f"Targets {'met' if met else 'MISSED'}, at a load average of {os.getloadavg()[0]:.1f}.")
    return met


def main(count: int, folder: Path) -> bool:
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}\n", flush=True)
    with Broker(folder) as broker, HttpServer() as webhook, ExitStack() as running:
        kafka = ["--kafka", broker.bootstrap]
        pipeline = running.enter_context(gpulens(folder, "pipeline", "pipeline", *kafka))
        running.enter_context(gpulens(folder, "alerts", "alerts", *kafka, "--webhook", webhook.url))
        kinds = [*reversed(TARGETS_S)] * count
        trials = [start_node(running, folder, broker.bootstrap, kind, n) for n, kind in enumerate(kinds)]
        wait_until(lambda: value(pipeline, "gpulens_pipeline_rows_total", table="gpu_samples"))
        time.sleep(HEALTHY_S)
        for trial in trials:
            trial.begin()
            time.sleep(SPACING_S)
        deadline = time.time() + PATIENCE_S
        while time.time() < deadline and any(math.isinf(trial.arrival(webhook)) for trial in trials):
            time.sleep(0.5)
        return report(trials, webhook, folder / Settings().store)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--trials", type=int, default=5, help="of each fault")
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not main(parser.parse_args().trials, Path(scratch)))
