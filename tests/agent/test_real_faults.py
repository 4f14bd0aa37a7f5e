"""Real loads on this machine, through the agent and the pipeline to the store."""

import os
import shutil
import subprocess
import time
import uuid
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import polars as pl
import pytest

from gpulens_core.settings import Settings
from gpulens_core.settings.agent import AgentSettings
from gpulens_core.settings.pipeline import PipelineSettings
from gpulens_core.store.layout import Store
from gpulens_core.store.read import scan
from gpulens_core.transport.local import LocalTransport
from gpulens_pipeline.worker import run_pipeline
from gpulens_producers.collectors.cgroup_files import UNIFIED, parse_membership
from support.agents import eventually, running, running_agent
from support.fake_nvml import FakeNvml, Process
from support.gpu_jobs import gpu_job

MIB = 2**20
LIMIT_BYTES = 48 * MIB
LOAD_S = 4


def tool(name):
    return shutil.which(name) or pytest.skip(f"This test needs {name}: apt-get install {name}")


class Watch:
    def __init__(self, folder):
        self.store = Store.create(str(folder / "store"))

    @contextmanager
    def running(self, **agent):
        settings = Settings(
            store=str(self.store.root),
            agent=AgentSettings(interval_s=0.25, send_interval_s=0.5, **agent),
            pipeline=PipelineSettings(window_s=1),
        )
        transport = LocalTransport()
        with (
            running(lambda stop: run_pipeline(settings, transport, self.store, stop)),
            running_agent(settings, transport, spool=False),
        ):
            time.sleep(1.5)
            yield
            time.sleep(1)

    def load(self, *command):
        start = datetime.now(UTC)
        subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)
        self._span = (start - timedelta(seconds=1), datetime.now(UTC))

    def peaks(self):
        """The highest value of each feature under the load."""
        return (
            scan(self.store, "features")
            .filter(pl.col("ts").is_between(*self._span))
            .max()
            .collect()
            .row(0, named=True)
        )


@pytest.fixture
def watch(tmp_path):
    return Watch(tmp_path)


@pytest.fixture
def disk_folder(request):
    """In pytest's cache, because /tmp is often in memory."""
    folder = request.config.cache.mkdir(f"load-{uuid.uuid4().hex}")
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def small_cgroup():
    """A memory cgroup beneath this process's own, with no swap."""
    paths = parse_membership(Path("/proc/self/cgroup").read_text())
    if "memory" in paths:
        own, limits = f"/memory{paths['memory']}", {"memory.limit_in_bytes": LIMIT_BYTES}
        no_swap = {"memory.memsw.limit_in_bytes": LIMIT_BYTES}
    else:
        own, limits, no_swap = paths[UNIFIED], {"memory.max": LIMIT_BYTES}, {"memory.swap.max": 0}
    folder = Path(f"/sys/fs/cgroup{own}", f"gpulens-test-{uuid.uuid4().hex[:8]}")
    try:
        folder.mkdir()
        for name, value in (limits | {n: v for n, v in no_swap.items() if (folder / n).exists()}).items():
            (folder / name).write_text(str(value))
    except OSError as error:
        if folder.exists():
            folder.rmdir()
        pytest.skip(f"This test needs root, and a memory controller that it may subdivide: {error}")
    yield folder
    eventually(lambda: not (folder / "cgroup.procs").read_text())
    folder.rmdir()


def has_pressure():
    return Path("/proc/pressure/cpu").exists()


def test_a_disk_load_shows_in_the_host_features(watch, disk_folder):
    options = [
        "--name=load",
        "--size=32m",
        "--rw=randrw",
        "--bs=64k",
        "--direct=1",
        "--numjobs=2",
        "--rate=10m",
    ]
    with watch.running():
        watch.load(tool("fio"), *options, f"--directory={disk_folder}", "--time_based", f"--runtime={LOAD_S}")
    peaks = watch.peaks()
    assert min(peaks["host_disk_read_bytes_per_s"], peaks["host_disk_write_bytes_per_s"]) > 5 * MIB
    assert peaks["host_disk_ops_per_s"] > 150
    assert min(peaks["host_disk_latency_s"], peaks["host_disk_queue_length"]) > 0
    assert not has_pressure() or peaks["host_io_pressure_pct"] > 0


def test_a_cpu_load_shows_in_the_host_features_of_a_node_without_gpus(watch, tmp_path, monkeypatch):
    FakeNvml(tmp_path, gpus=0).apply(monkeypatch)
    cpus = len(os.sched_getaffinity(0))
    with watch.running():
        watch.load(tool("stress-ng"), "--cpu", 2 * cpus, "--timeout", LOAD_S, "--temp-path", tmp_path, "-q")
    peaks = watch.peaks()
    assert peaks["gpu"] is None
    assert peaks["host_cpu_busy_pct"] + peaks["host_cpu_steal_pct"] > 80 * cpus / peaks["host_cpu_count"]
    assert peaks["host_running_task_count"] > cpus
    assert not has_pressure() or peaks["host_cpu_pressure_pct"] > 30


def test_memory_pressure_in_a_cgroup_shows_in_the_host_features(watch, small_cgroup, disk_folder):
    # A mapped file that does not fit in the cgroup is evicted and faulted in, over and over.
    options = [
        "--name=load",
        "--size=128m",
        "--rw=randread",
        "--ioengine=mmap",
        "--invalidate=0",
        "--norandommap",
    ]
    enter = ["sh", "-c", 'echo $$ > "$0/cgroup.procs" && exec "$@"', small_cgroup]
    with watch.running():
        watch.load(
            *enter, tool("fio"), *options, f"--directory={disk_folder}", "--time_based", f"--runtime={LOAD_S}"
        )
    peaks = watch.peaks()
    assert peaks["host_major_faults_per_s"] > 100
    assert not has_pressure() or peaks["host_memory_pressure_pct"] > 0.5


@pytest.mark.parametrize("kmsg_path", ["/dev/kmsg", "/no/kernel/log"])
def test_a_real_oom_kill_raises_host_memory_pressure_on_its_job(
    watch, small_cgroup, tmp_path, monkeypatch, kmsg_path
):
    nvml = FakeNvml(tmp_path, gpus=1)
    nvml.apply(monkeypatch)
    with gpu_job(tmp_path, "hungry.py") as job:
        (small_cgroup / "cgroup.procs").write_text(str(job.pids[0]))
        nvml.set_processes(0, [Process(job.pids[0])])
        with watch.running(kmsg_path=kmsg_path):
            time.sleep(3)
            job.run(f"hoard = b'x' * {4 * LIMIT_BYTES}")
            assert job.process.wait(60) == -9
            nvml.set_processes(0, [])
    features = scan(watch.store, "features").filter(job="hungry.py").collect()
    assert features["job_memory_limit_bytes"].max() == LIMIT_BYTES
    run_id = features["run_id"][0]
    assert scan(watch.store, "events").filter(kind="oom_kill", run_id=run_id).collect().height == 1
    findings = scan(watch.store, "findings").filter(run_id=run_id).collect()
    assert findings.select("kind", "job").rows() == [("host_memory_pressure", "hungry.py")]
