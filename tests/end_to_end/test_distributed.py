"""`gpulens agent` → a real Kafka → `gpulens pipeline` → Parquet, as separate processes.

The GPUs are the stand-in NVML library's. The store is read as anyone may read it: by DuckDB, with a glob.
"""

import json
import os
import subprocess
import sys
import time
from contextlib import closing
from itertools import pairwise

import duckdb
import pytest
from msgspec.structs import replace

from gpulens_core import wire
from gpulens_core.transport.kafka import KafkaTransport
from support.fake_nvml import FakeNvml, gpu_uuid
from support.subscriptions import read, until

CONFIG = """
store = "store"

[kafka]
topic_prefix = "{kafka.topic_prefix}"
group = "{kafka.group}"
partitions = 2
timeout_s = 5
session_timeout_s = 6

[agent]
interval_s = 0.5
send_interval_s = 1

[worker]
gather_s = 0.5
commit_interval_s = 1
tick_interval_s = 0.5

[pipeline]
window_s = 2

[detectors.thermal]
hold_s = 4
clear_s = 4
"""


class Site:
    """The processes of a small cluster, all in one folder."""

    def __init__(self, folder, kafka):
        self.folder, self.kafka = folder, kafka
        self.running = {}
        (folder / "gpulens.toml").write_text(CONFIG.format(kafka=kafka))

    def start_agent(self, node, nvml):
        self._start(node, ["agent", "--node", node], nvml.env | {"GPULENS_AGENT__SPOOL_DIR": f"spool-{node}"})

    def start_pipeline(self, silence_s=60):
        self._start("pipeline", ["pipeline"], {"GPULENS_PIPELINE__SILENCE_S": str(silence_s)})

    def gpus(self, node):
        return FakeNvml(self.folder / node, gpus=2)

    def stop(self, name):
        self.running[name].terminate()
        assert self.running[name].wait(60) == 0
        del self.running[name]
        assert "Traceback" not in self.log(name)

    def kill(self, name):
        with self.running.pop(name) as process:
            process.kill()

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def sql(self, table, query):
        """`query` names the table `t`. Before its first file, the answer is no rows."""
        if not any((self.folder / "store" / table).rglob("*.parquet")):
            return []
        with duckdb.connect() as connection:
            connection.read_parquet(f"{self.folder}/store/{table}/**/*.parquet").create_view("t")
            return connection.sql(query).fetchall()

    def findings(self, kind):
        """The latest revision of each, as (node, gpu, whether it is open)."""
        latest = "qualify row_number() over (partition by id order by revision desc) = 1"
        return self.sql(
            "findings", f"""select node, gpu, "end" is null from t where kind = '{kind}' {latest}"""
        )

    def await_samples(self, node, after_us=0):
        query = f"select 1 from t where node = '{node}' and epoch_us(ts) > {after_us} limit 1"
        self.wait_until(lambda: self.sql("gpu_samples", query), f"samples of {node}")

    def await_stop_notice(self, node):
        query = f"select 1 from t where node = '{node}' and kind = 'node_stopped'"
        self.wait_until(lambda: self.sql("events", query), f"the last message of {node}")

    def wait_until(self, done, what):
        for _ in until(done, what):
            assert [name for name, process in self.running.items() if process.poll() is not None] == []
            time.sleep(0.5)

    def _start(self, name, arguments, env):
        flags = ["--kafka", self.kafka.bootstrap, "--config", "gpulens.toml"]
        with (self.folder / f"{name}.log").open("a") as log:
            self.running[name] = subprocess.Popen(
                [sys.executable, "-m", "gpulens", *arguments, *flags],
                cwd=self.folder,
                env=os.environ | env,
                stderr=log,
            )


@pytest.fixture
def site(tmp_path, kafka_settings):
    made = Site(tmp_path, kafka_settings)
    yield made
    for name in list(made.running):
        made.kill(name)
    for log in tmp_path.glob("*.log"):
        print(f"--- {log.name}\n{log.read_text()}")  # pytest shows it if the test failed


def test_a_throttling_gpu_becomes_one_finding_that_resolves_when_it_cools(site):
    gpus = site.gpus("hot")
    site.start_agent("hot", gpus)
    site.start_agent("cool", site.gpus("cool"))
    site.start_pipeline()
    site.await_samples("hot")
    site.await_samples("cool")
    assert site.findings("thermal_throttling") == []

    gpus.set(1, temperature=88, margin=-1, sm_clock=1200, reasons=0x20)
    site.wait_until(lambda: site.findings("thermal_throttling"), "the finding")
    assert site.findings("thermal_throttling") == [("hot", 1, True)]
    command = [sys.executable, "-m", "gpulens", "findings", "--store", site.folder / "store", "--json"]
    listed = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    (finding,) = [each for each in listed if each["kind"] == "thermal_throttling"]
    assert finding["gpu_uuid"] == gpu_uuid(1)
    assert finding["lost_gpu_seconds"] > 0
    assert "88" in finding["summary"]

    gpus.set(1, temperature=61, margin=26, sm_clock=1965, reasons=0)
    site.wait_until(lambda: site.findings("thermal_throttling") == [("hot", 1, False)], "it to resolve")
    for name in ("hot", "cool", "pipeline"):
        site.stop(name)
    assert site.sql(
        "gpu_samples", "select node, gpu, max(temperature_c) from t group by all order by all"
    ) == [
        ("cool", 0, 61),
        ("cool", 1, 61),
        ("hot", 0, 61),
        ("hot", 1, 88),
    ]
    joined = "select distinct node, gpu from t where host_cpu_busy_pct is not null order by all"
    assert site.sql("features", joined) == [("cool", 0), ("cool", 1), ("hot", 0), ("hot", 1)]


def test_a_killed_agent_is_a_gap_until_it_returns_and_a_stopped_one_is_none(site):
    gpus = site.gpus("killed")
    site.start_agent("killed", gpus)
    site.start_agent("stopped", site.gpus("stopped"))
    site.start_pipeline(silence_s=8)
    site.await_samples("killed")
    site.await_samples("stopped")

    site.stop("stopped")  # first, so that a false gap for it would come before the true one
    site.await_stop_notice("stopped")
    site.kill("killed")
    site.wait_until(lambda: site.findings("telemetry_gap"), "the gap")
    assert site.findings("telemetry_gap") == [("killed", None, True)]

    site.start_agent("killed", gpus)
    site.wait_until(lambda: site.findings("telemetry_gap") == [("killed", None, False)], "it to resolve")


def messages_of_one_run(kafka):
    """What Kafka holds, by sequence number, read with no help from the pipeline."""
    reader, messages = replace(kafka, group=f"{kafka.group}-checker"), {}
    with closing(KafkaTransport(reader)) as transport:
        subscription = transport.subscribe("samples")
        while not any(message.closing for message in messages.values()):
            decoded = (wire.decode(record.value) for record in read(subscription, 1))
            messages |= {each.sequence: each for each in decoded if isinstance(each, wire.Message)}
    return messages


def test_a_broker_outage_is_spooled_and_caught_up_exactly_and_is_no_gap(site, broker):
    silence_s = 25  # longer than the agent's longest pause between tries, and shorter than the outage
    site.start_agent("node", site.gpus("node"))
    site.start_pipeline(silence_s)
    site.await_samples("node")

    broker.stop(kill=True)
    try:
        time.sleep(silence_s)
        spooled = sum(path.is_file() for path in (site.folder / "spool-node").rglob("*"))
    finally:
        broker.start()
    assert spooled > 10
    site.await_samples("node", after_us=time.time_ns() // 1000)
    site.stop("node")
    site.await_stop_notice("node")
    site.stop("pipeline")

    messages = messages_of_one_run(site.kafka)
    assert sorted(messages) == list(range(min(messages), max(messages) + 1))
    sent = sorted(
        (ts, block.subjects[index].gpu)
        for message in messages.values()
        for block in message.blocks
        if block.table == "gpu_samples"
        for ts, index in zip(
            memoryview(block.ts).cast("q"), memoryview(block.subject_index).cast("H"), strict=True
        )
    )
    assert site.sql("gpu_samples", "select epoch_us(ts), gpu from t order by all") == sent
    assert len(set(sent)) == len(sent)
    longest_pause_s = max(later - earlier for (earlier, _), (later, _) in pairwise(sent)) / 1e6
    assert longest_pause_s < silence_s / 2  # it sampled right through the outage
    assert site.sql("gpu_samples", "select count(*) from t where late") == [(0,)]
    assert site.findings("telemetry_gap") == []
