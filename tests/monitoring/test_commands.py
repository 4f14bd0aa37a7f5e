"""Each long-running command serves what promtool accepts and the manual describes."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from support.broker import free_port
from support.http_server import HttpServer
from support.scrapes import get, promtool
from support.workers import wait_until

MANUAL = (Path(__file__).parents[2] / "docs/monitoring.md").read_text(encoding="utf-8")
DOCUMENTED = set(re.findall(r"gpulens_(?!poller_)\w+", MANUAL))  # with no scheduler there is no poller


@contextmanager
def serving(*arguments, folder):
    port = free_port()
    command = [sys.executable, "-m", "gpulens", *arguments, "--metrics", str(port)]
    with subprocess.Popen(command, cwd=folder, env=os.environ | {"XDG_STATE_HOME": str(folder)}) as process:
        try:
            wait_until(lambda: process.poll() is not None or get(port, "/healthz")[0] == 200)
            assert process.returncode is None
            yield port
        finally:
            process.kill()


def served(port):
    return set(re.findall(r"^gpulens_\w+", get(port, "/metrics")[1], re.MULTILINE))


@pytest.mark.parametrize(
    ("command", "sign"),
    [
        ("agent", "gpulens_agent_collector_state"),
        ("pipeline", "gpulens_pipeline_waiting"),
        ("alerts", "gpulens_open_findings"),
    ],
)
def test_a_command_is_healthy_and_scraped_while_the_broker_is_away(command, sign, tmp_path):
    nowhere = f"127.0.0.1:{free_port()}"
    flags = ["--webhook", f"http://{nowhere}"] if command == "alerts" else ["--kafka", nowhere]
    with serving(command, *flags, folder=tmp_path) as port:
        wait_until(lambda: sign in served(port))
        promtool("check", "metrics", text=get(port, "/metrics")[1])


def test_up_serves_just_what_the_manual_lists(tmp_path):
    with (
        HttpServer() as hook,
        serving("up", "--no-dashboard", "--webhook", hook.url, folder=tmp_path) as port,
    ):
        last_to_come = {
            "gpulens_pipeline_lag_seconds",
            "gpulens_agent_collector_state",
            "gpulens_open_findings",
        }
        wait_until(lambda: last_to_come <= served(port))
        assert served(port) == DOCUMENTED
        promtool("check", "metrics", text=get(port, "/metrics")[1])


def test_an_agent_that_serves_nothing_does_not_load_the_library():
    code = "import sys, gpulens.cli, gpulens_producers.agent; sys.exit('prometheus_client' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
