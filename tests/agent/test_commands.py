"""`gpulens agent` and `gpulens doctor`, as processes."""

import json
import os
import subprocess
import sys
from contextlib import closing
from itertools import takewhile

import pytest

from gpulens_core import wire
from gpulens_core.store.layout import Store
from gpulens_core.transport.kafka import KafkaTransport
from gpulens_producers.agent.spool import waiting_files
from support.agents import eventually
from support.broker import free_port
from support.fake_nvml import FakeNvml
from support.results import GPULENS, gpulens

HEAVY = {"polars", "pyarrow", "numpy", "duckdb", "streamlit", "sklearn", "pandas", "matplotlib", "obstore"}
LIST_MODULES_AT_EXIT = """
import atexit, sys
atexit.register(lambda: print(*sys.modules, file=sys.stderr))
from gpulens.cli import main
main()
"""


def environment(kafka_settings):
    return os.environ | {
        "GPULENS_KAFKA__BOOTSTRAP": kafka_settings.bootstrap,
        "GPULENS_KAFKA__TOPIC_PREFIX": kafka_settings.topic_prefix,
        "GPULENS_AGENT__INTERVAL_S": "0.2",
        "GPULENS_AGENT__SEND_INTERVAL_S": "0.4",
    }


@pytest.mark.parametrize("arguments", [["agent", "--duration", "3"], ["doctor"]])
def test_they_import_nothing_heavy(arguments, kafka_settings, tmp_path):
    command = [sys.executable, "-c", LIST_MODULES_AT_EXIT, *arguments]
    env = environment(kafka_settings) | FakeNvml(tmp_path).env
    run = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True, check=True)
    modules = set(run.stderr.splitlines()[-1].split())
    assert {"kafka", "gpulens_producers.agent.loop"} <= modules
    assert not modules & HEAVY


def test_what_a_killed_agent_spooled_in_an_outage_reaches_kafka_first(kafka_settings, tmp_path):
    spool = tmp_path / "spool"
    env = environment(kafka_settings) | {"GPULENS_AGENT__SPOOL_DIR": str(spool)}
    with subprocess.Popen([*GPULENS, "agent", "--kafka", f"127.0.0.1:{free_port()}"], env=env) as cut_off:
        try:
            eventually(lambda: waiting_files(spool) >= 3)
            second = gpulens("agent", env=env)
        finally:
            cut_off.kill()
    assert (second.returncode, "Another agent" in second.stderr) == (2, True)
    left = waiting_files(spool)

    messages = []
    with closing(KafkaTransport(kafka_settings)) as transport:
        subscription = transport.subscribe("samples")

        def read():
            messages.extend(wire.decode(record.value) for record in subscription.poll(0.2))
            for partition in subscription.awaiting_seek():
                subscription.seek(partition, 0)
            return messages

        with subprocess.Popen([*GPULENS, "agent"], env=env) as agent:
            try:
                eventually(lambda: len(read()) > left)
            finally:
                agent.terminate()
        eventually(lambda: read()[-1].closing)
    assert agent.returncode == 0
    assert [message.sequence for message in messages] == [*range(left), *range(len(messages) - left)]
    assert waiting_files(spool) == 0


@pytest.mark.parametrize(
    ("arguments", "words"),
    [(["--node", ""], "agent.node"), (["--node", "a\udcff"], "--node"), (["--cluster", "a\nb"], "--cluster")],
)
def test_bad_usage_is_one_message(arguments, words):
    run = gpulens("agent", "--kafka", f"127.0.0.1:{free_port()}", "--duration", "0", *arguments)
    assert (run.returncode, words in run.stderr, "Traceback" in run.stderr) == (2, True, False)


def test_a_duration_too_long_for_a_timer_is_for_ever():
    command = [*GPULENS, "agent", "--kafka", f"127.0.0.1:{free_port()}", "--duration", "inf"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as agent:
        said = [*takewhile(lambda line: "Cannot send" not in line, agent.stderr)]
        agent.terminate()
        said += agent.stderr
    assert (agent.returncode, "Traceback" in "".join(said)) == (0, False)


def test_an_agent_needs_a_broker():
    run = gpulens("agent")
    assert (run.returncode, "--kafka" in run.stderr) == (2, True)


def doctor(*arguments, **options):
    report = json.loads(gpulens("doctor", "--json", *arguments, check=True, **options).stdout)
    return report | {check["name"]: check for check in report["collectors"]}


def test_doctor_says_what_cannot_be_read_with_the_fix_and_creates_nothing(fake, tmp_path):
    fake.write("proc/meminfo", "MemTotal: 1000 kB\n")
    fake.write("proc/stat", "garbage")
    config = tmp_path / "settings.toml"
    config.write_text(f"[agent]\nproc_root = '{fake.system.proc}'\nkmsg_path = '{fake.system.kmsg}'\n")
    before = set(tmp_path.rglob("*"))
    report = doctor("--config", config, "--store", "not-utf8-\udcff", cwd=tmp_path)
    states = {"memory": "ok", "cpu": "failed", "pressure": "unavailable", "kernel_log": "unavailable"}
    states |= {"spool": "ok", "broker": "unavailable", "store": "unavailable"}
    assert {name: report[name]["state"] for name in states} == states
    assert all(report[name]["fix"] for name, state in states.items() if state != "ok")
    assert "Fix: Boot Linux 4.20 or later with psi=1" in gpulens("doctor", "--config", config).stdout
    assert set(tmp_path.rglob("*")) == before


def test_doctor_with_all_in_order(kafka_settings, tmp_path):
    Store.create(str(tmp_path / "store"))
    report = doctor("--store", tmp_path / "store", env=environment(kafka_settings) | FakeNvml(tmp_path).env)
    assert [report[name]["state"] for name in ("nvml", "broker", "store")] == ["ok"] * 3
    assert "GPUs that answer: 8" in report["nvml"]["detail"]
    with closing(KafkaTransport(kafka_settings)) as transport:
        assert transport.check().count("not there yet") == 2


@pytest.mark.parametrize("fault", [FakeNvml.lose, FakeNvml.hang])
def test_doctor_with_a_bad_gpu_a_dead_broker_and_a_folder_that_is_no_store(tmp_path, fault):
    nvml = FakeNvml(tmp_path, gpus=2)
    fault(nvml, 1)
    env = os.environ | nvml.env | {"GPULENS_KAFKA__TIMEOUT_S": "1"}
    report = doctor("--store", tmp_path, "--kafka", f"127.0.0.1:{free_port()}", env=env)
    assert [report[name]["state"] for name in ("nvml", "broker", "store")] == ["failed"] * 3
    assert "GPU 1" in report["nvml"]["detail"]
