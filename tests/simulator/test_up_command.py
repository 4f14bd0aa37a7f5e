"""`gpulens up`, as a user runs it."""

import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from datetime import timedelta
from urllib.request import ProxyHandler, build_opener

import polars as pl
import psutil
import pytest

from gpulens.parts import Part
from gpulens_core.errors import UserError
from gpulens_core.store.layout import Store
from gpulens_core.store.read import read
from gpulens_dashboard.server import is_listening
from support.alerting import live, publish
from support.http_server import HttpServer

UP = (sys.executable, "-m", "gpulens", "up")


def run_up(folder, *arguments):
    return subprocess.run([*UP, *arguments], cwd=folder, capture_output=True, text=True, timeout=200)


@contextmanager
def started(folder, *arguments):
    """It is running once it has introduced itself."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*UP, *arguments], cwd=folder, **pipes) as process:
        try:
            yield process, read_until(process, "Ctrl-C")
        finally:
            process.kill()


def read_until(process, text: str) -> str:
    output = ""
    while text not in output:
        line = process.stdout.readline()
        assert line, output + process.stderr.read()
        output += line
    return output


def wait_for(condition) -> None:
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def table(folder, name: str) -> pl.DataFrame:
    return read(Store.open(str(folder / "gpulens-store")), name)


@pytest.fixture
def port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture
def server():
    with HttpServer() as running:
        yield running


def test_the_shortest_demo_stores_its_whole_history_and_a_second_is_another_cluster(tmp_path, server):
    (tmp_path / "patient.toml").write_text("[alerts]\nbacklog_wait_s = 600\n")  # for a slow machine
    flags = ("--no-dashboard", "--duration", "0", "--webhook", server.url, "--config", "patient.toml")
    first, second = (run_up(tmp_path, "--demo", *flags) for _ in range(2))
    assert (first.returncode, second.returncode) == (0, 0), first.stderr + second.stderr
    assert 'as cluster "demo-2"' in second.stdout
    history = pl.col("ts") < pl.col("ts").min().over("cluster") + timedelta(minutes=30)
    samples = table(tmp_path, "gpu_samples").filter(history, simulated=True)
    assert samples.group_by("cluster").len().sort("cluster").rows() == [
        ("demo", 64 * 1800),
        ("demo-2", 64 * 1800),
    ]
    findings = table(tmp_path, "findings").filter(simulated=True)
    assert findings.height == 10
    for cluster, finding_id in findings.select("cluster", "id").rows():
        assert (finding_id in first.stdout, finding_id in second.stdout) == (
            cluster == "demo",
            cluster == "demo-2",
        )
    alerts = [request.json["data"] for request in server.accepted if request.json["data"]["simulated"]]
    still_open = findings.filter(pl.col("end").is_null(), pl.col("severity") != "info")
    assert 0 < still_open.height < findings.height
    assert sorted(each["id"] for alert in alerts for each in alert["findings"]) == sorted(still_open["id"])
    assert all(alert["title"].endswith("(simulated)") for alert in alerts)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_the_demo_goes_on_live_beside_this_machine_and_stops_cleanly(tmp_path, port, stop):
    (tmp_path / "brisk.toml").write_text("[worker]\ncommit_interval_s = 2\n")
    with started(tmp_path, "--demo", "--port", str(port), "--config", "brisk.toml") as (
        process,
        introduction,
    ):
        assert f"http://127.0.0.1:{port}" in introduction
        assert f"gpulens findings --store {tmp_path / 'gpulens-store'}" in introduction
        assert "(simulated)" in read_until(process, "thermal_throttling")
        wait_for(lambda: is_listening("127.0.0.1", port))
        with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}") as page:
            assert page.status == 200
        wait_for(lambda: table(tmp_path, "host_samples").filter(cluster="demo").height > 8 * 1800)
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(stop)
        output, errors = process.communicate(timeout=120)
    assert process.returncode == 0, errors
    assert "Stopped." in output
    assert children
    assert not [child for child in children if child.is_running()]
    assert table(tmp_path, "host_samples").filter(simulated=False)["memory_total_bytes"].max() > 0
    assert table(tmp_path, "events").filter(kind="node_stopped").height == 8 + 1


def test_a_second_up_on_a_store_is_refused_and_the_first_goes_on_counting_findings(tmp_path, port):
    def metrics():
        with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/metrics") as page:
            return page.read().decode()

    with started(tmp_path, "--no-dashboard", "--metrics", str(port)) as (process, _):
        second = run_up(tmp_path, "--demo", "--no-dashboard", "--duration", "1")
        assert (second.returncode, second.stdout) == (2, "")
        assert "Another `gpulens up`" in second.stderr
        publish(Store.open(str(tmp_path / "gpulens-store")), [live("a", 0, kind="hang")])
        wait_for(lambda: 'findings{kind="hang",severity="warning",simulated="false"} 1' in metrics())
        assert process.poll() is None
    assert not (
        tmp_path / "gpulens-store/_gpulens/alerts"
    ).exists()  # or it would keep `gpulens alerts` waiting


def test_a_port_in_use_is_refused(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = run_up(tmp_path, "--demo", "--port", str(taken.getsockname()[1]))
    assert (done.returncode, done.stdout) == (2, "")
    assert "--port" in done.stderr
    assert table(tmp_path, "host_samples").is_empty()


def test_a_dashboard_that_dies_ends_it_with_everything_committed(tmp_path, port, server):
    publish(Store.create(str(tmp_path / "gpulens-store")), [live("a", 0)])
    with started(tmp_path, "--port", str(port), "--webhook", server.url) as (process, _):
        assert server.wait_for(1)[0].json["data"]["url"] == f"http://127.0.0.1:{port}/?finding=a"
        children = psutil.Process(process.pid).children()
        (dashboard,) = (child for child in children if "gpulens_dashboard.child" in child.cmdline())
        dashboard.kill()
        _, errors = process.communicate(timeout=120)
    assert process.returncode == 2
    assert "The dashboard stopped" in errors
    assert "Traceback" not in errors
    assert table(tmp_path, "events").filter(kind="node_stopped").height == 1


def test_ctrl_c_aborts_no_query():
    script = """
import os, signal, threading
from gpulens.parts import stop_signal_for_polars
stop = stop_signal_for_polars()
import polars as pl
threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
while not stop.is_set():
    pl.LazyFrame().select(pl.int_range(2_000_000).shuffle().sort()).collect()
"""
    assert subprocess.run([sys.executable, "-c", script], timeout=120).returncode == 0


def test_parts_stop_in_reverse_and_a_failure_is_named():
    stopped = []

    def pipeline(stop: threading.Event) -> None:
        stop.wait()
        stopped.append("pipeline")

    def agent(stop: threading.Event) -> None:
        stopped.append("agent")
        raise OSError("No more files.")

    with (
        pytest.raises(UserError, match=r"The agent stopped\. No more files\."),
        Part("pipeline", pipeline),
        Part("agent", agent) as failing,
    ):
        wait_for(lambda: not failing.is_running())
    assert stopped == ["agent", "pipeline"]
