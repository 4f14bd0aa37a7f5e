"""The real command, in a real browser."""

import http.client
import os
import re
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager, suppress

import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

from gpulens_core.store.layout import Store
from support.results import GPULENS, HOSTILE, at, commit, features, finding, gpulens, table

PATIENCE_MS = 60_000
QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def dashboard(store, **environ):
    port = free_port()
    command = [*GPULENS, "dashboard", "--store", store, "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | environ) as process:
        try:
            assert f"http://127.0.0.1:{port}" in process.stdout.readline()
            yield process, port
        finally:
            process.terminate()


@pytest.fixture
def page():
    """It fails the test if the page asks for anything but the dashboard, or meets an error."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("Install Chromium (on Debian: apt-get install chromium)")
    faults = []

    def refuse(route):
        faults.append(route.request.url)
        route.abort()

    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        page = browser.new_page(viewport={"width": 1280, "height": 900}, timezone_id="Asia/Tokyo")
        page.route(re.compile(r"^https?://(?!127\.0\.0\.1:)"), refuse)
        page.on("pageerror", faults.append)
        yield page
        browser.close()
    assert faults == []


def test_a_reader_goes_from_an_empty_folder_to_a_findings_evidence(tmp_path, page):
    with dashboard(tmp_path) as (_, port):
        page.goto(f"http://127.0.0.1:{port}")
        expect(page.get_by_text("How to get data in")).to_be_visible()
        expect(page.get_by_text("Deploy")).to_have_count(0)

        store = Store.create(str(tmp_path))
        commit(store, features=features(range(0, 1200, 10), temperature_max_c=87.0, power_w=300.0))
        expect(page.get_by_text("What is being watched")).to_be_visible()
        expect(page.get_by_role("cell", name="n1")).to_be_visible()
        expect(page.get_by_text("Nothing is known of the time since")).to_be_visible()
        charts = page.get_by_test_id("stVegaLiteChart")
        expect(charts).to_contain_text(["12:10", "12:10"])
        assert charts.locator(".mark-line path").first.bounding_box()["width"] > 1000

        findings = [
            finding("hot", end=at(900), lost_gpu_seconds=7200.0, job=HOSTILE, simulated=True),
            finding("xid", kind="hardware_fault", severity="critical", node="n2", summary=HOSTILE),
        ]
        commit(store, findings=table("findings", findings))
        page.reload()
        verdict = page.locator(".gl-verdict")
        expect(verdict).to_contain_text(HOSTILE.replace("\x1b", r"\x1b"))
        expect(page.get_by_text("No chart")).to_be_visible()
        expect(page).to_have_url(re.compile("finding=xid"))

        page.get_by_role("button", name="Show finding 2").click()
        expect(page).to_have_url(re.compile("finding=hot"))
        page.reload()
        for words in (
            "Summary of hot.",
            "2.0 GPU-hours",
            "Check the fans.",
            "simulated",
            "**bold** [link](x)",
        ):
            expect(verdict).to_contain_text(words)
        expect(page.locator(".gl-figures")).to_contain_text("87 °C")
        expect(charts).to_contain_text(["Temperature (°C)", "Power (W)"])
        expect(charts).to_contain_text(["12:10", "12:10"])
        shades = [shade.bounding_box() for shade in charts.locator(".mark-rect path").all()]
        assert [shade["height"] > 80 for shade in shades] == [True, True]
        assert len({(round(shade["x"]), round(shade["width"])) for shade in shades}) == 1
        expect(page.locator("img, a[href=x]")).to_have_count(0)

        page.get_by_role("link", name="Runbook").click()
        expect(page).to_have_url(re.compile("runbook=thermal_throttling"))
        expect(page.get_by_role("heading", name="What to do")).to_be_visible()

        page.goto(f"http://127.0.0.1:{port}/?finding=<b>gone")
        expect(page.get_by_text("no finding with the id <b>gone")).to_be_visible()


def handshake_status(port, host, origin):
    headers = {
        "Host": host,
        "Origin": origin,
        "Connection": "Upgrade",
        "Upgrade": "websocket",
        "Sec-WebSocket-Version": "13",
        "Sec-WebSocket-Key": "A" * 22 + "==",
    }
    connection = http.client.HTTPConnection("127.0.0.1", port)
    connection.request("GET", "/_stcore/stream", headers=headers)
    status = connection.getresponse().status
    connection.close()
    return status


def test_the_server_keeps_to_loopback_and_dies_with_its_parent(store):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        proxy.setblocking(False)
        via = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        with dashboard(store.root, http_proxy=via, https_proxy=via, no_proxy="") as (parent, port):
            (child,) = psutil.Process(parent.pid).children()
            assert [tuple(c.laddr) for c in child.net_connections() if c.status == "LISTEN"] == [
                ("127.0.0.1", port)
            ]

            assert handshake_status(port, f"localhost:{port}", f"http://localhost:{port}") == 101
            assert handshake_status(port, f"localhost:{port}", "http://other.invalid") == 403
            assert handshake_status(port, f"other.invalid:{port}", f"http://other.invalid:{port}") == 403
            with pytest.raises(BlockingIOError):
                proxy.accept()

            parent.kill()
            wait_for_exit(child)


def wait_for_exit(process):
    """An orphan stays a zombie where the container's first process reaps none."""
    with suppress(psutil.NoSuchProcess):
        while process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.05)


def test_stopping_the_command_stops_the_server(store):
    with dashboard(store.root) as (parent, _):
        (child,) = psutil.Process(parent.pid).children()
    assert parent.returncode == 0
    assert not child.is_running()


def test_a_taken_port_is_refused(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "in use" in cli.refused("dashboard", "--port", str(taken.getsockname()[1]))


def test_a_missing_store_is_refused(tmp_path):
    done = gpulens("dashboard", "--store", tmp_path / "absent")
    assert done.returncode == 2
    assert "no gpulens store" in done.stderr
