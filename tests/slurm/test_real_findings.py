"""Real Slurm jobs and a real disk, through the agent and the pipeline to findings. NVML is a stand-in."""

import json
import os
import shutil
import sys
import time
import uuid

import polars as pl
import pytest

from gpulens_core.settings import Settings
from gpulens_core.settings.agent import AgentSettings
from gpulens_core.settings.detectors import DetectorSettings, Idle
from gpulens_core.settings.pipeline import PipelineSettings
from gpulens_core.settings.slurm import SlurmSettings
from gpulens_core.settings.waiting import Contention
from gpulens_core.settings.worker import WorkerSettings
from gpulens_core.store.layout import Store
from gpulens_core.store.read import scan
from gpulens_core.transport.local import LocalTransport
from gpulens_pipeline.worker import run_pipeline
from gpulens_producers.slurm.survey import open_survey
from support.agents import eventually, running, running_agent
from support.fake_nvml import FakeNvml, Process

# It reads a batch past the page cache, "computes", and tells what share of the time it computed.
TRAIN = """
import mmap, os, sys, time
device, data, batch = open("nvidiactl", "w"), os.open(sys.argv[1], os.O_DIRECT), mmap.mmap(-1, 2**16)
while True:
    reading = 0
    for step in range(4):
        began = time.monotonic()
        for part in range(4):
            os.preadv(data, [batch], part * 2**20)
        reading += time.monotonic() - began
        time.sleep(0.05)
    with open("report.new", "w") as report:
        print(os.getpid(), round(100 * 0.2 / (0.2 + reading)), file=report)
    os.rename("report.new", "report")
"""
FLOOD = (
    "--name=flood --rw=randread --bs=1m --direct=1 --ioengine=libaio --iodepth=64 --time_based --runtime=200"
)
RESTING = {"utilization": 0, "memory_utilization": 0, "power_mw": 70_000, "memory_used": 0, "gpm": 0}


@pytest.fixture
def data_file(request):
    """In pytest's cache, because /tmp is often in memory."""
    folder = request.config.cache.mkdir(f"load-{uuid.uuid4().hex}")
    with (folder / "data").open("wb") as file:
        file.write(os.urandom(2**20) * 32)
        os.fsync(file)
    yield folder / "data"
    shutil.rmtree(folder)


def test_jobs_are_attributed_an_idle_one_is_found_and_one_that_floods_the_disk_is_blamed(
    slurm, data_file, tmp_path, monkeypatch
):
    fio = shutil.which("fio") or pytest.skip("This test needs fio: apt-get install fio")
    (tmp_path / "train.py").write_text(TRAIN)
    # Neither what the environment claims nor the script's name may count.
    train = f"cd {tmp_path}; SLURM_JOB_ID=999 SLURM_JOB_GPUS=3 {sys.executable} -S train.py {data_file}"
    slurm.wait_for(slurm.submit(train, "--job-name=resnet|v2", "--gres=gpu:1", "--account=vision"), "RUNNING")
    nobody = ["--uid=nobody", "--output=/dev/null", "--chdir=/"]
    slurm.submit("sleep 600", "--job-name=notebook", "--gres=gpu:1", *nobody)
    flood = f"until [ -e {tmp_path}/go ]; do sleep 0.2; done; exec {fio} {FLOOD} --filename={data_file}"
    slurm.submit(flood, "--job-name=unpack")

    # Slurm's first GPU is /dev/nvidia2, which is NVML's second; its second is /dev/nvidia0, NVML's fourth.
    nvml = FakeNvml(tmp_path, gpus=4)
    nvml.apply(monkeypatch)
    for gpu, minor in enumerate([3, 2, 1, 0]):
        nvml.set(gpu, minor=minor, energy_mj=None, **RESTING)

    def follow_the_job(stop):
        eventually((tmp_path / "report").exists)
        while not stop.wait(0.1):
            pid, busy_pct = map(int, (tmp_path / "report").read_text().split())
            nvml.set(1, utilization=busy_pct, power_mw=130_000 + 5000 * busy_pct, memory_used=2**35)
            nvml.set_processes(1, [Process(pid)])

    store, transport = Store.create(str(tmp_path / "store")), LocalTransport()
    settings = Settings(
        store=str(store.root),
        agent=AgentSettings(interval_s=0.25, send_interval_s=2),
        slurm=SlurmSettings(conf=str(slurm.conf), spread_s=0.5),
        pipeline=PipelineSettings(window_s=1, lateness_s=0),
        worker=WorkerSettings(gather_s=3, commit_interval_s=3),
        # Other tests compete for the CPUs.
        detectors=DetectorSettings(idle=Idle(hold_s=5), contention=Contention(hold_s=3, cpu_stall_pct=100)),
    )

    def table(name):
        return scan(store, name).collect()

    def warmed_up():
        time.sleep(0.5)  # reading the store is costly
        return table("features").filter(pl.col("utilization_pct") > 50)["sampled_s"].sum() >= 12

    def blamed():
        time.sleep(0.5)
        found = table("findings").filter(kind="io_contention").to_dicts()
        return next((each for each in found if "competing_job" in json.loads(each["evidence"])), None)

    with (
        running(follow_the_job),
        running(lambda stop: run_pipeline(settings, transport, store, stop)),
        running_agent(settings, transport, spool=False),
    ):
        eventually(warmed_up, 120)
        (tmp_path / "go").touch()
        stall = eventually(blamed, 120)
        run_ids = {job.job: job.run_id for job in open_survey(settings)().jobs}
        slurm.cancel_all()

    owners = table("gpu_samples").drop_nulls("run_id").select("node", "gpu", "job", "user", "run_id").unique()
    assert sorted(owners.rows()) == [
        (slurm.node, 1, "resnet|v2", "root", run_ids["resnet|v2"]),
        (slurm.node, 3, "notebook", "nobody", run_ids["notebook"]),
    ]
    assert (stall["job"], stall["gpu"], json.loads(stall["evidence"])["competing_job"]) == (
        "resnet|v2",
        1,
        "unpack",
    )
    idle = table("findings").filter(kind="idle_allocation").select("job", "user", "gpu").unique()
    assert idle.rows() == [("notebook", "nobody", 3)]
    assert table("jobs").filter(job="resnet|v2")["account"].to_list()[-1] == "vision"
    assert table("topology")["gpu"].unique().sort().to_list() == [0, 1, 2, 3]
