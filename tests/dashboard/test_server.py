"""The real command, with no browser."""

import http.client
import socket
import time
from contextlib import suppress

import psutil
import pytest

from support.browser import dashboard, free_port
from support.results import gpulens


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
        port = free_port()
        with dashboard(store.root, port, http_proxy=via, https_proxy=via, no_proxy="") as parent:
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
    with dashboard(store.root, free_port()) as parent:
        (child,) = psutil.Process(parent.pid).children()
    assert parent.returncode == 0
    assert not child.is_running()


def test_a_taken_port_is_refused(store):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = gpulens("dashboard", "--store", store.root, "--port", taken.getsockname()[1])
    assert (done.returncode, done.stdout, "in use" in done.stderr) == (2, "", True)


def test_a_missing_store_is_refused(tmp_path):
    done = gpulens("dashboard", "--store", tmp_path / "absent")
    assert done.returncode == 2
    assert "no gpulens store" in done.stderr
