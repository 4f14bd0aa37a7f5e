"""The real `gpulens dashboard`, and Debian's Chromium to read it with."""

import os
import shutil
import socket
import subprocess
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from support.results import GPULENS

_PATIENCE_MS = 90_000
_QUIET = [
    *("--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--disable-gpu",  # or it emulates one
]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def dashboard(store, port, *flags, stderr=None, **environ):
    command = [*GPULENS, "dashboard", "--store", store, "--port", str(port), *flags]
    pipes = {"stdout": subprocess.PIPE, "stderr": stderr, "text": True}
    with subprocess.Popen(command, env=os.environ | environ, **pipes) as process:
        try:
            assert "Dashboard: http" in process.stdout.readline()
            yield process
        finally:
            process.terminate()


@contextmanager
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        pytest.skip("Install Chromium (on Debian: apt-get install chromium)")
    expect.set_options(timeout=_PATIENCE_MS)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program, args=_QUIET) as it,
    ):
        yield it


@contextmanager
def tab(browser, *ports):
    """It fails if the page meets an error, or asks for anything but those ports, even if that is blocked."""
    faults, origins = [], {f"127.0.0.1:{port}" for port in ports}

    def check(request):
        url = urlsplit(request.url)
        if url.scheme not in ("blob", "data") and url.netloc not in origins:
            faults.append(request.url)

    # The browser's zone is not the page's, so that a chart drawn in it shows.
    look = {"viewport": {"width": 1280, "height": 900}, "reduced_motion": "reduce"}
    with browser.new_context(timezone_id="Asia/Tokyo", **look) as context:
        page = context.new_page()
        page.set_default_timeout(_PATIENCE_MS)
        page.on("request", check)
        page.on("websocket", check)
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        yield page
    assert faults == []


def settle(page, title):
    """Waits until the page of that title is drawn whole."""
    failed = page.get_by_text("This page failed")
    expect(page.locator(f".st-key-page-{title.replace(' ', '-')}").or_(failed).first).to_be_attached()
    expect(page.locator('.stApp[data-test-script-state="notRunning"]')).to_be_attached()
    assert failed.count() == 0
