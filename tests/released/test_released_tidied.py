"""A store of format 2, with swaps under way and state of version 3, opens whole and carries on."""

import shutil
import threading
from pathlib import Path

import pytest

import gpulens
from gpulens_core.settings import Settings
from gpulens_core.settings.housekeeping import HousekeepingSettings
from gpulens_core.store.layout import Store
from gpulens_core.transport.base import Outgoing
from gpulens_core.transport.local import LocalTransport
from gpulens_pipeline.housekeeping.tidying import Tidying
from gpulens_pipeline.worker import run_pipeline
from support.workers import plain_glob

YEAR_2100_S = 4_102_444_800


def told(store):
    tables = gpulens.open(store)
    return {
        "samples": tables.gpu_samples.collect()["temperature_c"].to_list(),
        "sampled_s": [each.collect()["sampled_s"].sum() for each in (tables.features, tables.gpu_hourly)],
        "findings": tables.findings.select("kind", "end").collect().rows(),
        "jobs": sorted(tables.jobs.select("job_id", "state", "gpu_time_s", "wait_s").collect().rows()),
        "cpus_allocated": tables.nodes.sort("ts").collect()["cpus_allocated"].to_list(),
        "numa_node": tables.topology.sort("ts").collect()["numa_node"].to_list(),
    }


@pytest.mark.parametrize("version", ["v3"])
def test_a_tidied_store_opens_and_carries_on_from_recorded_messages(version, tmp_path):
    folder = shutil.copytree(Path(__file__).parent / version, tmp_path / version)
    root = folder / "store"
    assert told(root) == {
        "samples": [88] * 90,
        "sampled_s": [80, 80],
        "findings": [("thermal_throttling", None)],
        "jobs": [("7", "running", 80, 30), ("8", "queued", None, None)],
        "cpus_allocated": [8, 8, 8],
        "numa_node": [0, 0, 0],
    }

    store, transport, stop = Store.open(str(root)), LocalTransport(), threading.Event()
    transport.publish("samples", [Outgoing(path.read_bytes()) for path in sorted(folder.glob("wire/*.msg"))])
    stop.set()
    run_pipeline(Settings(), transport, store, stop)
    for _ in range(2):  # the first finishes the recorded swaps
        assert Tidying(store, HousekeepingSettings(grace_s=0), lambda: YEAR_2100_S).run().problems == []

    assert told(root) == {
        "samples": [88] * 120,
        "sampled_s": [110, 110],
        "findings": [("thermal_throttling", None)],
        "jobs": [("7", "completed", 110, 30), ("8", "running", None, 150)],
        "cpus_allocated": [8, 8, 8, 4],
        "numa_node": [0, 0, 0, 1],
    }
    assert (len(store.files("gpu_samples")), plain_glob(root, "gpu_samples").height) == (1, 120)
