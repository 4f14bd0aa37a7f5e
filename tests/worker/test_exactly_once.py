"""Killed and paused workers, with the real stages, leave the same store as an undisturbed one."""

import os
import signal
import subprocess
import sys
import threading
from contextlib import closing, contextmanager
from functools import partial

import msgspec
import psutil
import pytest
from polars.testing import assert_frame_equal

from gpulens_core import wire
from gpulens_core.settings import Settings
from gpulens_core.settings.pipeline import PipelineSettings
from gpulens_core.store.lane import stagings
from gpulens_core.store.layout import Store
from gpulens_core.tables import REVISED_TABLES, SCHEMAS
from gpulens_core.transport.base import Outgoing
from gpulens_core.transport.kafka import KafkaTransport
from gpulens_core.transport.local import LocalTransport
from gpulens_pipeline.worker import run_pipeline
from gpulens_producers.simulator import Fault, Scenario, Simulator
from support.file_transport import FileTransport
from support.subscriptions import publish_when_possible
from support.toy_stages import HASTY
from support.trapped_worker import Plan, Trap, killed_before, start
from support.workers import plain_glob, running, wait_until

FAULTS = (
    Fault("thermal_throttling", start_s=100, duration_s=300, strength=1),
    Fault("clock_slowdown", start_s=150, duration_s=None),
    Fault("hardware_fault", start_s=240),
)
# However long a test keeps its nodes waiting, they are not silent.
SETTINGS = Settings(worker=HASTY, pipeline=PipelineSettings(silence_s=3600, job_end_s=3600))
IDENTITY = ("id", "ts", "node", "gpu", "cgroup", "kind", "code")


@pytest.fixture(scope="module")
def ticks():
    """Twelve minutes of three nodes, as the messages of every five seconds."""
    simulator = Simulator(Scenario(gpus=24, faults=FAULTS))
    batches = [*(simulator.tick() for _ in range(144)), simulator.closing_messages()]
    return [[Outgoing(wire.encode(m), wire.node_key(m.cluster, m.node)) for m in batch] for batch in batches]


@pytest.fixture(scope="module")
def undisturbed(ticks, tmp_path_factory):
    store, transport = Store.create(str(tmp_path_factory.mktemp("undisturbed"))), LocalTransport()
    publish(transport, ticks)
    (stop := threading.Event()).set()
    run_pipeline(SETTINGS, transport, store, stop)
    tables = {table: contents(store, table) for table in SCHEMAS}
    assert tables["gpu_samples"].height == 24 * 720
    assert {fault.kind for fault in FAULTS} <= set(tables["findings"]["kind"])
    assert 0 < tables["findings"]["end"].null_count() < tables["findings"].height
    return tables


def publish(transport, ticks):
    transport.publish("samples", [message for tick in ticks for message in tick])


def contents(store, table):
    rows = plain_glob(store.root, table)
    if table in REVISED_TABLES:
        assert not rows.select("id", "revision").is_duplicated().any()
        rows = rows.sort("revision").unique("id", keep="last").drop("revision")
    return rows.sort([column for column in IDENTITY if column in rows.columns])


def assert_same(store, undisturbed):
    for table, rows in undisturbed.items():
        assert_frame_equal(contents(store, table), rows)
    assert not list(stagings(store.root))


def has_ticks(store, count):
    return plain_glob(store.root, "host_samples").height >= count * 5 * 3


def wait_for_the_end(store, undisturbed):
    """Each node's last summary brings its job up to date."""
    wait_until(lambda: contents(store, "features").height >= undisturbed["features"].height)
    total_s = undisturbed["jobs"]["gpu_time_s"].sum()
    wait_until(lambda: contents(store, "jobs")["gpu_time_s"].sum() > total_s - 1)


@contextmanager
def child_worker(plan, log_path):
    with log_path.open("w") as log, start(plan, stdout=log, stderr=log) as child:
        try:
            yield child
        finally:
            child.kill()


def test_a_kill_at_each_step_of_either_stage_changes_nothing(ticks, undisturbed, tmp_path):
    store, log = Store.create(str(tmp_path / "store")), FileTransport(tmp_path / "log")
    settings = msgspec.structs.replace(SETTINGS, store=str(store.root))
    steps = [("write", 2), ("link", 1), ("move", 1), ("move", 2), ("remove_folder", 1)]
    traps = [
        *(Trap("gpu_samples", *step, commit=3) for step in [*steps, ("publish", 1), ("done", 1)]),
        *(Trap("findings", *step) for step in steps),
    ]
    # The kills fall while incidents open, last and end.
    fed = 0
    for until, trap in zip(range(24, len(ticks), 6), traps, strict=False):
        publish(log, ticks[fed:until])
        per_poll, fed = (until - fed if trap.table == "gpu_samples" else 1000), until
        assert killed_before(Plan(settings, trap, log=str(log.folder), per_poll=per_poll)) == trap.operation
    publish(log, ticks[fed:])
    with running(partial(run_pipeline, settings, log, store)):
        wait_for_the_end(store, undisturbed)
    assert_same(store, undisturbed)


@pytest.fixture
def cluster(kafka_settings, tmp_path):
    kafka = msgspec.structs.replace(kafka_settings, partitions=2)
    settings = msgspec.structs.replace(SETTINGS, kafka=kafka, store=str(tmp_path / "store"))
    with closing(KafkaTransport(kafka)) as transport:
        yield settings, transport, Store.create(settings.store)


@pytest.mark.parametrize(
    ("table", "operation", "loses"),
    [("gpu_samples", "link", True), ("gpu_samples", "move", False), ("findings", "link", True)],
    ids=["node stage, before the record", "node stage, after the record", "cluster stage, before the record"],
)
def test_a_paused_worker_that_wakes_without_its_partitions_changes_nothing(
    ticks, undisturbed, cluster, tmp_path, table, operation, loses
):
    settings, transport, store = cluster
    log = tmp_path / "sleeper.log"
    trap = Trap(table, operation, commit=3 if table == "gpu_samples" else 1, signal=signal.SIGSTOP)
    with child_worker(Plan(settings, trap), log) as sleeper:
        for start_tick, end in ((0, 30), (30, 45), (45, 60)):
            publish(transport, ticks[start_tick:end])
            wait_until(lambda end=end: is_stopped(sleeper) or has_ticks(store, end))
        wait_until(lambda: is_stopped(sleeper))
        with running(partial(run_pipeline, settings, transport, store)):
            publish(transport, ticks[60:80])
            wait_until(lambda: has_ticks(store, 80))
            wait_until(lambda: "hardware_fault" in contents(store, "findings")["kind"])
            taken = log.read_text().count("Took samples")
            sleeper.send_signal(signal.SIGCONT)
            publish(transport, ticks[80:100])
            wait_until(lambda: log.read_text().count("Took samples") > taken)  # it has rejoined
            publish(transport, ticks[100:])
            wait_for_the_end(store, undisturbed)
            sleeper.terminate()
            assert sleeper.wait(60) == 0
    assert_same(store, undisturbed)
    if loses:
        assert "Another worker committed" in log.read_text()


def test_a_broker_that_loses_its_tail_in_a_power_cut_costs_no_later_sample(
    ticks, undisturbed, cluster, broker
):
    settings, transport, store = cluster
    publish(transport, ticks[:20])
    segments = (broker.log.parent / "data").glob(f"{settings.kafka.topic_prefix}.samples-*/*.log")
    synced = {segment: segment.stat().st_size for segment in segments}
    with running(partial(run_pipeline, settings, transport, store)):
        publish(transport, ticks[20:60])
        wait_until(lambda: has_ticks(store, 60))
        wait_until(lambda: "hardware_fault" in contents(store, "findings")["kind"])
        broker.stop(kill=True)
        for segment, size in synced.items():
            os.truncate(segment, size)
        broker.start()
        publish_when_possible(transport, [message for tick in ticks[60:] for message in tick])
        wait_until(lambda: has_ticks(store, 144))
    for table in ("gpu_samples", "host_samples"):
        assert_frame_equal(contents(store, table), undisturbed[table])
    assert not contents(store, "features").select("ts", "gpu_uuid").is_duplicated().any()


def is_stopped(child):
    return psutil.Process(child.pid).status() == psutil.STATUS_STOPPED


def test_the_command_takes_over_from_a_worker_killed_before_its_summary(
    ticks, undisturbed, cluster, tmp_path
):
    settings, transport, store = cluster
    publish(transport, ticks[:60])
    assert killed_before(Plan(settings, Trap("gpu_samples", "publish"))) == "publish"
    publish(transport, ticks[60:])
    config = tmp_path / "gpulens.toml"
    config.write_text(
        f'[kafka]\ntopic_prefix = "{settings.kafka.topic_prefix}"\ngroup = "{settings.kafka.group}"\n'
        "[pipeline]\nsilence_s = 3600\njob_end_s = 3600\n"
    )
    flags = ["--kafka", settings.kafka.bootstrap, "--store", store.root, "--config", config]
    command = [sys.executable, "-m", "gpulens", "pipeline", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as worker:
        try:
            wait_for_the_end(store, undisturbed)
        finally:
            worker.terminate()
        said = worker.communicate(timeout=60)[1]
    assert worker.returncode == 0, said
    assert "Took samples partition 0" in said
    assert_same(store, undisturbed)
