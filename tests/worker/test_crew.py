"""`gpulens pipeline --processes 2`, against a real broker."""

import os
import signal
import subprocess
import sys
from contextlib import closing, contextmanager

import httpx
import psutil
from msgspec.structs import replace

from gpulens_core import wire
from gpulens_core.records import Event, EventKind
from gpulens_core.transport.base import Outgoing
from gpulens_core.transport.kafka import KafkaTransport
from support.broker import free_port
from support.scrapes import value
from support.stages import message, micros
from support.workers import plain_glob, wait_until


@contextmanager
def crew(kafka, store):
    """The worker, its two members and its port, once it holds every partition."""
    port = free_port()
    flags = ["--kafka", kafka.bootstrap, "--store", store, "--metrics", str(port), "--processes", "2"]
    settings = {
        "KAFKA__TOPIC_PREFIX": kafka.topic_prefix,
        "KAFKA__GROUP": kafka.group,
        "WORKER__COMMIT_INTERVAL_S": "1",
    }
    with psutil.Popen(
        [sys.executable, "-m", "gpulens", "pipeline", *flags],
        env=os.environ | {f"GPULENS_{key}": text for key, text in settings.items()},
        stderr=subprocess.PIPE,
        text=True,
    ) as worker:
        try:
            wait_until(
                lambda: value(port, "gpulens_pipeline_partitions", topic="samples") == kafka.partitions
            )
            members = [child for child in worker.children() if "spawn_main" in " ".join(child.cmdline())]
            assert len(members) == 2
            yield worker, members, port
        finally:
            if worker.poll() is None:
                worker.kill()


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_its_processes_share_the_partitions_report_as_one_and_stop_together(kafka_settings, tmp_path):
    xid = Event(micros(5), EventKind.XID, code=79)
    sent = [replace(message(0, 5, events=[xid]), node=f"node{number}") for number in range(8)]
    rows = sum(block.rows for each in sent for block in each.blocks if block.table == "gpu_samples")
    with (
        crew(kafka_settings, tmp_path) as (worker, members, port),
        closing(KafkaTransport(kafka_settings)) as kafka,
    ):
        kafka.publish("samples", [Outgoing(wire.encode(each), partition=i) for i, each in enumerate(sent)])
        wait_until(lambda: value(port, "gpulens_pipeline_rows_total", table="gpu_samples") == rows)
        wait_until(lambda: value(port, "gpulens_pipeline_rows_total", table="findings") >= len(sent))
        assert httpx.get(f"http://127.0.0.1:{port}/healthz", trust_env=False).status_code == 200
        worker.terminate()
        assert worker.wait(120) == 0
        assert all(map(has_ended, members))
        assert "Traceback" not in worker.stderr.read()
    assert plain_glob(tmp_path, "gpu_samples").height == rows > 0


def test_the_death_of_one_process_stops_the_worker_with_an_error(kafka_settings, tmp_path):
    with crew(kafka_settings, tmp_path) as (worker, members, _):
        members[0].send_signal(signal.SIGKILL)
        assert worker.wait(120) == 2
        assert has_ended(members[1])
        assert "ended with status -9" in worker.stderr.read()


def test_no_process_outlives_a_killed_worker(kafka_settings, tmp_path):
    with crew(kafka_settings, tmp_path) as (worker, members, _):
        worker.kill()
        wait_until(lambda: all(map(has_ended, members)))
