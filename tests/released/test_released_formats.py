"""What users stored with any release opens whole in this one: the store, its state, the spool, the wire."""

import shutil
import threading
from contextlib import closing
from pathlib import Path

import pytest

import gpulens
from gpulens_core.settings import Settings
from gpulens_core.store.layout import Store
from gpulens_core.transport.base import Outgoing
from gpulens_core.transport.local import LocalTransport
from gpulens_pipeline.worker import run_pipeline
from gpulens_producers.agent.spool import Spool


def incidents(store):
    return gpulens.open(store).findings.select("kind", "id", "start", "end").sort("kind").collect()


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_recorded_store_opens_and_carries_on_from_a_recorded_spool(version, tmp_path):
    folder = shutil.copytree(Path(__file__).parent / version, tmp_path / version)
    store = folder / "store"
    before = incidents(store)
    assert before.select("kind", "end").rows() == [("hardware_fault", None), ("thermal_throttling", None)]
    assert gpulens.open(store).gpu_samples.collect()["temperature_c"].to_list() == [88] * 65

    transport, stop = LocalTransport(), threading.Event()
    with closing(Spool(folder / "agent")) as spool:
        transport.publish("samples", [Outgoing(spool.read(label)) for label, _ in spool.recover()])
    stop.set()
    run_pipeline(Settings(), transport, Store.open(str(store)), stop)

    tables = gpulens.open(store)
    assert tables.gpu_samples.collect().height == 95  # the spool's first message is a repeat
    assert tables.features.collect()["sampled_s"].to_list() == [10] * 9
    assert incidents(store).equals(before)
    assert '"observed_s":90' in tables.findings.filter(kind="thermal_throttling").collect()["evidence"].item()
