"""The compose file and the Dockerfile, as far as they can be checked with no Docker engine."""

import json
import os
import re
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest

from support.deployed import settings_of

ROOT = Path(__file__).parents[2]
DOCKERFILE = (ROOT / "deploy/Dockerfile").read_text()


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    if not shutil.which("docker-compose"):
        pytest.skip("docker-compose is not on PATH: micromamba install -c conda-forge docker-compose")
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path_factory.mktemp("home"))}
    env["GPULENS_ALERTS__WEBHOOK"] = "https://example.org/hook"
    command = [
        "docker-compose",
        "--file",
        ROOT / "deploy/compose.yaml",
        "--profile=*",
        "config",
        "--format=json",
    ]
    return json.loads(subprocess.check_output(command, env=env))["services"]


def test_ports_are_published_on_loopback_only(services):
    assert {port["host_ip"] for each in services.values() for port in each.get("ports", [])} == {"127.0.0.1"}


def test_each_service_loads_its_settings_and_finds_the_broker(services):
    ours = {name: each for name, each in services.items() if "build" in each}
    settings = {
        name: settings_of(each["command"], each.get("environment", {})) for name, each in ours.items()
    }
    assert settings.keys() == {"agent", "pipeline", "alerts", "dashboard"}
    advertised = re.findall(r"://([^,]+)", services["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"])
    assert [settings[name].kafka.bootstrap for name in ("agent", "pipeline")] == advertised
    assert settings["alerts"].alerts.webhook == "https://example.org/hook"
    assert settings["pipeline"].housekeeping.keep_days.gpu_samples == 14
    for name, service in ours.items():
        assert f"AS {service['build']['target']}\n" in DOCKERFILE
        if address := settings[name].monitoring.address():
            assert "http://{}:{}/healthz".format(*address) in service["healthcheck"]["test"][-1]


def test_the_dashboard_can_keep_silences(services):
    dashboard = services["dashboard"]
    assert settings_of(dashboard["command"], dashboard["environment"]).dashboard.anonymous_writes
    assert [each.get("read_only", False) for each in dashboard["volumes"]] == [False]


def test_the_build_context_holds_all_that_the_wheel_is_made_of():
    admitted = re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    pyproject = tomllib.loads((ROOT / "pyproject.toml").read_text())
    packages = [ROOT / each for each in pyproject["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]]
    links = [each.resolve() for package in packages for each in package.rglob("*") if each.is_symlink()]
    copied = " ".join(re.findall(r"^COPY ([a-z].*) /", DOCKERFILE, re.MULTILINE)).split()
    needed = [
        *packages,
        *links,
        *(ROOT / each for each in ["pyproject.toml", pyproject["project"]["readme"], *copied]),
    ]
    assert [path for path in needed if not any(path.is_relative_to(ROOT / each) for each in admitted)] == []
