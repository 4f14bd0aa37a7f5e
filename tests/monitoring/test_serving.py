"""The server, its address and the health check."""

import re
import socket
import threading
import time
from copy import copy
from functools import partial
from pathlib import Path

import psutil
import pytest

from gpulens_core.errors import UserError
from gpulens_core.monitoring import Gauge, adopt, health, series, serve
from gpulens_core.settings import load_settings
from gpulens_core.settings.monitoring import MonitoringSettings
from gpulens_core.store.layout import Store
from gpulens_core.transport.local import LocalTransport
from gpulens_pipeline import consumer
from gpulens_pipeline.worker import run_stages
from support.scrapes import get, promtool, value
from support.toy_stages import ToyNode, numbers, toy_roles
from support.workers import running, wait_until

MANUAL = (Path(__file__).parents[2] / "docs/monitoring.md").read_text(encoding="utf-8")


def address(listen):
    return load_settings(flags={"monitoring.listen": listen}, environ={}).monitoring.address()


def test_it_is_off_by_default_and_on_loopback_unless_told_otherwise(port):
    assert address(None) is None
    assert address(9410) == address("9410") == ("127.0.0.1", 9410)
    assert (address("0.0.0.0:9410"), address("[::]:9410")) == (("0.0.0.0", 9410), ("::", 9410))
    listening = {each.laddr for each in psutil.Process().net_connections() if each.status == "LISTEN"}
    assert {host for host, number in listening if number == port} == {"127.0.0.1"}


@pytest.mark.parametrize(
    "listen", ["", "0", "65536", ":9410", "localhost", "http://localhost:9410", "a..b:9410"]
)
def test_a_bad_address_is_refused(listen):
    with pytest.raises(UserError, match="PORT or HOST:PORT"):
        address(listen)


def test_a_port_in_use_is_named(port):
    with pytest.raises(UserError, match=f"127.0.0.1:{port}: Address already in use"):
        serve(MonitoringSettings(port)).__enter__()


def test_a_client_that_says_nothing_holds_up_no_other(port):
    with socket.create_connection(("127.0.0.1", port)):
        assert (get(port, "/metrics?x=1")[0], get(port, "/")[0]) == (200, 404)


def test_replacing_one_part_of_a_gauge_leaves_the_rest(port):
    gauge = Gauge("test_lag_seconds", "For this test.", "topic", "partition")
    gauge.replace({("a", "0"): 1, ("a", "1"): 2, ("b", "0"): 4})
    gauge.replace({("a", "1"): 8}, "a")
    assert value(port, gauge.name) == 12


def test_the_health_check_fails_while_a_stage_is_stuck(port, tmp_path, monkeypatch):
    freed, transport = threading.Event(), LocalTransport()
    monkeypatch.setattr(consumer, "_STUCK_S", 0.5)
    monkeypatch.setattr(ToyNode, "consume", lambda *_: freed.wait())
    assert get(port, "/healthz") == (503, "starting or stopping\n")
    with running(partial(run_stages, *toy_roles(), transport, Store.create(str(tmp_path)))):
        try:
            wait_until(lambda: get(port, "/healthz") == (200, "ok\n"))
            transport.publish("samples", numbers([1]))
            wait_until(lambda: value(port, "gpulens_loop_stuck", loop="samples"))
            status, text = get(port, "/healthz")
            assert status == 503
            assert "samples: stuck for" in text
        finally:
            freed.set()
        wait_until(lambda: get(port, "/healthz")[0] == 200)


def test_the_manuals_rules_are_valid(tmp_path):
    (tmp_path / "rules.yml").write_text(re.search(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)[1])
    promtool("check", "rules", tmp_path / "rules.yml")


def test_a_childs_figures_and_loops_are_served_as_its_parents(port, monkeypatch):
    monkeypatch.setattr(series, "of_children", {})
    monkeypatch.setattr(health, "of_children", {})
    held, waiting = Gauge("test_held", "For this test."), Gauge("test_waiting", "For this test.", merge=max)
    held.set(1)
    for child, turned_s in enumerate([-1e9, time.monotonic()]):
        for count in (100, 2):  # the later report replaces the earlier
            adopt(
                child, ({copy(held): {(): count}, waiting: {(): 1}}, [health.Loop("samples", 240, turned_s)])
            )
    assert (value(port, "test_held"), value(port, "test_waiting")) == (5, 1)
    assert (get(port, "/healthz")[0], value(port, "gpulens_loop_stuck", loop="samples")) == (503, 1)
