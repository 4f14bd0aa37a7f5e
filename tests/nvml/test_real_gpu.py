"""On a real card: `pytest -m gpu`. They take about nine minutes, and need one GPU to themselves."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta

import pytest

from gpulens_producers.collectors.nvml import NvmlCollector
from gpulens_producers.collectors.system import System
from gpulens_producers.collectors.topology import TopologyCollector
from gpulens_producers.collectors.topology.kernel import parse_ids
from gpulens_producers.kernel_messages import normal_pci
from support import cuda_load
from support.nvml_sampling import Sampler

pytestmark = pytest.mark.gpu

MIB = 2**20
# metric: (nvidia-smi's field, its unit in ours, by how much the two may differ in nvidia-smi's unit)
COMPARED = {
    "utilization_pct": ("utilization.gpu", 1, 10),
    "memory_busy_pct": ("utilization.memory", 1, 10),
    "memory_used_bytes": ("memory.used", MIB, 16),
    "memory_free_bytes": ("memory.free", MIB, 16),
    "memory_total_bytes": ("memory.total", MIB, 1),
    "temperature_c": ("temperature.gpu", 1, 3),
    "memory_temperature_c": ("temperature.memory", 1, 3),
    "sm_clock_mhz": ("clocks.sm", 1, 150),
    "sm_clock_max_mhz": ("clocks.max.sm", 1, 0),
    "memory_clock_mhz": ("clocks.mem", 1, 1),
    "clock_reasons_known": ("clocks_throttle_reasons.supported", 1, 0),
    "power_w": ("power.draw", 1, 25),
    "power_limit_w": ("enforced.power.limit", 1, 0.01),
    "fan_pct": ("fan.speed", 1, 20),
    "pcie_generation": ("pcie.link.gen.current", 1, 0),
    "pcie_generation_max": ("pcie.link.gen.max", 1, 0),
    "pcie_lanes": ("pcie.link.width.current", 1, 0),
    "pcie_lanes_max": ("pcie.link.width.max", 1, 0),
    "ecc_corrected_count": ("ecc.errors.corrected.volatile.total", 1, 0),
    "ecc_uncorrected_count": ("ecc.errors.uncorrected.volatile.total", 1, 0),
}


def smi(query, *options):
    command = ["nvidia-smi", query, "--format=csv,noheader,nounits", *options]
    output = subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout
    return [line.split(", ") for line in output.splitlines()]


def smi_number(cell):
    return None if "N/A" in cell or cell.startswith("[") else int(cell, 16) if "x" in cell else float(cell)


def gpulens(*arguments):
    done = subprocess.run(
        [sys.executable, "-m", "gpulens", *map(str, arguments)], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def card():
    """The UUID of a whole GPU that nothing else uses."""
    if not shutil.which("nvidia-smi") or subprocess.run(["nvidia-smi", "-L"], capture_output=True).returncode:
        pytest.skip("needs an NVIDIA GPU, its driver and nvidia-smi")
    in_use = {uuid for (uuid,) in smi("--query-compute-apps=gpu_uuid")}
    for uuid, mig, mode in smi("--query-gpu=uuid,mig.mode.current,compute_mode"):
        if uuid not in in_use and mig != "Enabled" and mode == "Default":
            return uuid
    pytest.skip("needs an NVIDIA GPU that is free, without MIG and in the default compute mode")


@pytest.fixture
def start(card, tmp_path):
    """Starts a load under a command's name, and checks that it lasts until the test ends."""
    loads = []
    with ExitStack() as running:

        def start_load(command, load):
            process = subprocess.Popen(
                [sys.executable, shutil.copy(cuda_load.__file__, tmp_path / command), load],
                env=os.environ | {"CUDA_VISIBLE_DEVICES": card},
                stdout=subprocess.PIPE,
            )
            running.enter_context(process)
            running.callback(process.kill)
            assert process.stdout.readline(), "the load did not start"
            loads.append(process)

        yield start_load
        assert [process.poll() for process in loads] == [None] * len(loads)


@pytest.fixture
def watch(card, tmp_path):
    """Runs gpulens for some seconds, and gives the kinds that it found on the card meanwhile."""

    def kinds_found(seconds):
        store, began = tmp_path / "store", datetime.now(UTC)
        gpulens("up", "--no-dashboard", "--duration", seconds, "--store", store)
        sql = f"SELECT count(*) AS n, max(utilization_pct) AS peak FROM gpu_samples WHERE gpu_uuid = '{card}'"
        (seen,) = json.loads(gpulens("query", sql, "--json", "--store", store))
        assert seen["n"] >= seconds / 2, "no finding would mean nothing"
        assert seen["peak"] >= 50
        findings = json.loads(gpulens("findings", "--json", "--store", store))
        # The kernel log may hold older Xids. An onset is rounded down to its window.
        since = began - timedelta(seconds=10)
        recent = [finding for finding in findings if datetime.fromisoformat(finding["start"]) >= since]
        return {finding["kind"] for finding in recent if finding["gpu_uuid"] == card}

    return kinds_found


def test_readings_agree_with_nvidia_smi(card, start):
    start("train.py", "steady")
    time.sleep(3)  # for clocks and power to settle
    with closing(NvmlCollector()) as collector:
        sampler = Sampler(collector)

        def read():
            time.sleep(1)
            reading = sampler.until(lambda now: any(gpu.subject.gpu_uuid == card for gpu in now.gpus))
            return next(gpu for gpu in reading.gpus if gpu.subject.gpu_uuid == card)

        before, before_s = read(), time.monotonic()
        (cells,) = smi("--query-gpu=" + ",".join(field for field, _, _ in COMPARED.values()), "-i", card)
        after, after_s = read(), time.monotonic()

    for (metric, (_, unit, slack)), cell in zip(COMPARED.items(), cells, strict=True):
        theirs = smi_number(cell)
        ours = [gpu.values[metric] / unit for gpu in (before, after) if metric in gpu.values]
        if theirs is None:
            assert not ours, metric
        else:
            assert ours, metric
            assert min(ours) - slack <= theirs <= max(ours) + slack, metric

    ((index, model, pci),) = smi("--query-gpu=index,name,pci.bus_id", "-i", card)
    subject = after.subject
    assert (subject.gpu, subject.gpu_model, subject.pci_bus_id) == (int(index), model, normal_pci(pci))
    pids = {int(pid) for (pid,) in smi("--query-compute-apps=pid", "-i", card)}
    assert {process.pid for process in after.processes} == pids
    # nvidia-smi has no field for these two, so they are checked against what it has.
    if "energy_j" in after.values:
        mean_power_w = (after.values["energy_j"] - before.values["energy_j"]) / (after_s - before_s)
        assert mean_power_w == pytest.approx(after.values["power_w"], rel=0.3)
    if "sm_active_pct" in after.values:
        assert 50 <= after.values["sm_active_pct"] <= 100


def topology_matrix():
    """`nvidia-smi topo -m`, as each GPU's cells by heading. Its columns are parted by one or more tabs."""
    output = subprocess.run(["nvidia-smi", "topo", "-m"], capture_output=True, text=True, check=True).stdout
    lines = re.sub(r"\x1b\[\d+m", "", output).splitlines()
    headings, *rows = ([cell.strip() for cell in line.split("\t") if cell.strip()] for line in lines if line)
    return {
        int(row[0][3:]): dict(zip(headings, row[1:], strict=False))
        for row in rows
        if re.fullmatch(r"GPU\d+", row[0])
    }


def test_the_layout_agrees_with_nvidia_smi(card):
    report = subprocess.run(["nvidia-smi", "-q"], capture_output=True, text=True, check=True).stdout
    uuids, minors = (
        re.findall(rf"^ +{key} +: (\S+)", report, re.MULTILINE) for key in ("GPU UUID", "Minor Number")
    )
    listed = dict(enumerate(zip(uuids, map(int, minors), strict=True)))
    topology = TopologyCollector(System())
    with closing(NvmlCollector()) as collector:
        reading = Sampler(collector).until(lambda now: {gpu.subject.gpu for gpu in now.gpus} == listed.keys())
    cards = [gpu for gpu in reading.gpus if not gpu.subject.parent_uuid]
    assert {gpu.subject.gpu: (gpu.subject.gpu_uuid, gpu.minor) for gpu in cards} == listed
    topology.with_placement([], reading.gpus, {})
    places, matrix = topology.collect(0).topology, topology_matrix()
    assert [place.gpu for place in places] == sorted(matrix)
    for place in places:
        cells = matrix[place.gpu]
        linked = {listed[other][0] for other in listed if cells[f"GPU{other}"].startswith("NV")}
        assert set(place.nvlink_peers) == linked
        assert place.pcie_path[0].startswith("pci")
        if place.numa_node is None:  # nvidia-smi then gives no node, or takes the machine for one
            assert cells.get("NUMA Affinity", "N/A") in ("N/A", "0") or "-" in cells["NUMA Affinity"]
        else:
            assert cells["NUMA Affinity"] == str(place.numa_node)
            # Inside a cpuset, nvidia-smi may name only the CPUs that it is allowed.
            assert parse_ids(cells["CPU Affinity"]) <= parse_ids(place.local_cpus)


def test_a_healthy_run_raises_nothing(start, watch):
    start("train.py", "steady")
    assert watch(40) == set()


def test_a_leak_is_found(start, watch):
    start("train.py", "leak")
    assert watch(180) == {"gpu_memory_pressure"}


def test_a_starved_loader_is_found(start, watch):
    start("train.py", "starved")
    assert watch(180) == {"gpu_starvation"}


def test_two_tenants_are_found(start, watch):
    start("train.py", "steady")
    start("evaluate.py", "steady")
    assert watch(100) == {"gpu_contention"}
