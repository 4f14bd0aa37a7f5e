"""The Makefile, the broker behind `make kafka`, and CI's rule about skips."""

import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from gpulens_core.settings.kafka import KafkaSettings
from gpulens_core.transport.kafka import KafkaTransport
from support import broker

ROOT = Path(__file__).parents[2]


def test_an_old_python_is_named_and_nothing_is_installed(tmp_path):
    if not shutil.which("make"):
        pytest.skip("Install make")
    for file in ("Makefile", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / file, tmp_path)
    old = tmp_path / "python3.9"
    old.write_text('#!/bin/sh\n[ "$1" = --version ] && echo Python 3.9.18\n')
    old.chmod(0o755)
    done = subprocess.run(["make", "demo", f"PYTHON={old}"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2
    assert f"needs Python 3.11 or later, but {old} gives: Python 3.9.18" in done.stderr
    assert not (tmp_path / ".venv").exists()


@pytest.mark.parametrize(
    ("code", "passes"),
    [
        ("@pytest.mark.gpu\ndef test_it(): pytest.skip('no card')", True),
        ("@pytest.mark.xfail\ndef test_it(): assert False", True),
        ("def test_it(): pytest.skip('no server')", False),
        ("@pytest.mark.skipif(True, reason='no server')\ndef test_it(): pass", False),
        ("pytest.skip('no server', allow_module_level=True)", False),
    ],
)
def test_ci_lets_only_gpu_tests_skip(tmp_path, code, passes):
    (tmp_path / "test_case.py").write_text(f"import pytest\n{code}\n")
    command = [sys.executable, "-m", "pytest", "-p", "support.no_skips", "--no-skips"]
    env = os.environ | {"PYTHONPATH": str(ROOT / "tests"), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert (done.returncode == 0) == passes, done.stdout
    assert ("Only `gpu` tests may skip" in done.stdout) != passes


def serve(folder, port):
    return [sys.executable, "-P", broker.__file__, "--port", str(port), "--folder", folder]


def test_the_foreground_broker_says_what_to_type_and_keeps_its_data(kafka_installed, tmp_path):
    port, streams = broker.free_port(), []
    for _ in range(2):
        with subprocess.Popen(serve(tmp_path / "café", port), stdout=subprocess.PIPE, text=True) as process:
            try:
                assert any(f"gpulens agent --kafka 127.0.0.1:{port}" in line for line in process.stdout)
                with closing(KafkaTransport(KafkaSettings(bootstrap=f"127.0.0.1:{port}"))) as transport:
                    streams.append(transport.stream_id("samples"))
            finally:
                process.send_signal(signal.SIGTERM)
        assert process.returncode == 0
        assert broker.is_free(port)
    assert streams[0] == streams[1]


def test_a_taken_port_and_a_missing_java_are_named(kafka_installed, tmp_path):
    with socket.create_server((broker.HOST, 0)) as taken:
        command = serve(tmp_path, taken.getsockname()[1])
        for env, cause in [(os.environ, "is taken"), ({"PATH": str(tmp_path)}, "needs Java 17")]:
            done = subprocess.run(command, env=env, capture_output=True, text=True)
            assert done.returncode == 1
            assert cause in done.stderr
            assert "Traceback" not in done.stderr
