"""`gpulens simulate`, as a user runs it."""

import json
import subprocess
import sys

import polars as pl
import pytest

from gpulens.commands.simulate import _duration_s, _scenario
from gpulens_core import wire
from gpulens_core.store.layout import Store
from gpulens_core.store.read import read
from gpulens_core.transport.kafka import KafkaTransport
from gpulens_producers.simulator.causes import CAUSES

SMALL = ("--gpus", "10", "--duration", "600", "--start", "2026-03-01T12:00:00+01:00")


def simulate(folder, *arguments):
    command = [sys.executable, "-m", "gpulens", "simulate", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=200)


def result_of(folder, *arguments):
    done = simulate(folder, "--json", *arguments)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_a_run_is_stored_with_its_truth_and_can_be_repeated(tmp_path):
    faults = ("--fault", "telemetry_gap", "--fault", "io_contention:lustre", "--truth", "truth.json")
    result = result_of(tmp_path, *SMALL, *faults, "--store", "first")
    assert (result["start"], result["end"]) == ("2026-03-01T11:00:00Z", "2026-03-01T11:10:00Z")
    assert json.loads((tmp_path / "truth.json").read_text()) == result["truth"]
    assert {(each["kind"], each["node"]) for each in result["findings"]} == {
        (each["kind"], each["node"]) for each in result["truth"]
    }
    (gap,) = (each for each in result["truth"] if each["cause"] == "agent_killed")
    assert (gap["start"], gap["end"]) == ("2026-03-01T11:02:30Z", "2026-03-01T11:07:30Z")
    store = Store.open(str(tmp_path / "first"))
    assert read(store, "gpu_samples").height == 10 * 600 - 300 * len(gap["gpus"])
    for table in ("gpu_samples", "host_samples", "cgroup_samples", "events", "features", "findings", "jobs"):
        assert read(store, table)["simulated"].unique().to_list() == [True], table

    again = result_of(tmp_path, *SMALL, *faults, "--store", "second")
    assert again["truth"] == result["truth"]
    assert [each["id"] for each in again["findings"]] == [each["id"] for each in result["findings"]]


def test_a_second_run_into_a_store_is_another_cluster(tmp_path):
    assert result_of(tmp_path, *SMALL)["cluster"] == "sim"
    done = simulate(tmp_path, *SMALL, "--fault", "application_fault", "--fault", "telemetry_gap")
    assert 'Simulated 10 min of 10 GPUs on 2 nodes, as cluster "sim-2"' in done.stdout
    assert "illegal_address" in done.stdout
    assert "(simulated)" in done.stdout
    store = Store.open(str(tmp_path / "gpulens-store"))
    # The gap is found although the store has already heard all of that time.
    assert sorted(read(store, "findings")["kind"]) == ["application_fault", "telemetry_gap"]
    samples = read(store, "host_samples")
    assert samples.group_by("cluster").agg(pl.len(), pl.col("late").sum()).sort("cluster").rows() == [
        ("sim", 2 * 600, 0),
        ("sim-2", 2 * 600 - 300, 0),
    ]


def test_the_cluster_and_the_duration_grow_to_what_the_faults_need():
    def defaults(*faults):
        duration_s = _duration_s(None, faults)
        scenario = _scenario(0, None, None, duration_s, faults, None)
        return scenario.nodes, duration_s, scenario.interval_s

    assert defaults() == defaults("hang") == (8, 1800, 1)
    assert defaults("network_contention", "io_contention:shared_nfs") == (11, 1800, 1)
    assert defaults("idle_allocation") == (8, 7200, 1)
    assert defaults("hardware_fault:cooling_decay") == (8, 6 * 86_400, 60)
    assert defaults(*(f"{cause.kind}:{cause.name}" for cause in CAUSES))[0] > len(CAUSES)


def test_it_feeds_a_real_broker(tmp_path, kafka_settings):
    (tmp_path / "settings.toml").write_text(f'[kafka]\ntopic_prefix = "{kafka_settings.topic_prefix}"\n')
    flags = ("--kafka", kafka_settings.bootstrap, "--config", "settings.toml")
    result = result_of(tmp_path, "--nodes", "2", "--duration", "30", *flags)
    assert result["findings"] is None
    transport = KafkaTransport(kafka_settings)
    subscription, messages = transport.subscribe("samples"), []
    for _ in range(300):
        messages += [wire.decode(record.value) for record in subscription.poll(0.2)]
        for partition in subscription.awaiting_seek():
            subscription.seek(partition, 0)
        closed = sum(getattr(message, "closing", False) for message in messages)
        if closed == 2 and wire.Roster in map(type, messages):
            break
    subscription.close()
    transport.close()
    assert sum(isinstance(message, wire.Message) for message in messages) == 2 * (6 + 1)
    assert any(isinstance(message, wire.Roster) for message in messages)
    assert {(message.cluster, message.simulated) for message in messages} == {(result["cluster"], True)}
    assert not (tmp_path / "gpulens-store").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--fault", "fire"), "Choose from: thermal_throttling"),
        (("--fault", "hang", "--nodes", "1"), "these need 2 nodes"),
        (("--gpus", "8", "--nodes", "1"), "--gpus or --nodes"),
        (("--kafka", "HOST:PORT", "--store", "here"), "--kafka or --store"),
        (("--duration", "nan"), "--duration must be"),
        (("--start", "noon"), "is not a time"),
        (("--truth", "absent/truth.json"), "Cannot write absent/truth.json"),
    ],
)
def test_bad_usage_is_refused_before_anything_is_written(tmp_path, arguments, message):
    done = simulate(tmp_path, *arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert "Traceback" not in done.stderr
    assert list(tmp_path.iterdir()) == []
