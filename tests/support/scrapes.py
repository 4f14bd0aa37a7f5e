"""Reading a process's /metrics and /healthz on loopback."""

import shutil
import subprocess
from http.client import HTTPConnection

import pytest
from prometheus_client.parser import text_string_to_metric_families


def get(port, path):
    """The status and the text, or None and "" while nothing listens."""
    connection = HTTPConnection("127.0.0.1", port, timeout=30)
    try:
        connection.request("GET", path)
        answer = connection.getresponse()
        return answer.status, answer.read().decode()
    except ConnectionRefusedError:
        return None, ""
    finally:
        connection.close()


def value(port, name, **labels):
    """The sum of the series that have these labels, or None if there is none."""
    families = text_string_to_metric_families(get(port, "/metrics")[1])
    samples = [sample for family in families for sample in family.samples if sample.name == name]
    values = [sample.value for sample in samples if labels.items() <= sample.labels.items()]
    return sum(values) if values else None


def promtool(*arguments, text=None):
    if not shutil.which("promtool"):
        pytest.skip("Install promtool: apt-get install prometheus")
    done = subprocess.run(["promtool", *arguments], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
