"""A wheel, a git URL and the agent alone, each installed outside the checkout, with no network."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import sysconfig
import tomllib
import venv
import zipfile
from contextlib import closing
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpulens_core import wire
from gpulens_core.transport.kafka import KafkaTransport
from support.fake_nvml import FakeNvml
from support.subscriptions import read

ROOT = Path(__file__).parents[2]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
PACKAGES = PYPROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
SITE = Path(sysconfig.get_path("purelib"))


def requirements(file):
    lines = (line.partition("#")[0].strip() for line in (ROOT / file).read_text().splitlines())
    return [line for line in lines if line]


def closure(wanted):
    """The installed distributions that these requirements bring."""
    found, todo = {}, [Requirement(text) for text in wanted]
    while todo:
        requirement = todo.pop()
        distribution = found[canonicalize_name(requirement.name)] = metadata.distribution(requirement.name)
        for each in map(Requirement, distribution.requires or []):
            extras = {"", *requirement.extras}
            if not each.marker or any(each.marker.evaluate({"extra": extra}) for extra in extras):
                todo.append(each)
    return found


def run(*command, cwd, env=None):
    done = subprocess.run(command, cwd=cwd, env=os.environ | (env or {}), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def environment(folder, dependencies):
    """A new one, with links to just these dependencies. Gives its site-packages."""
    venv.create(folder, symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    for top in top_names(dependencies):
        (site / top).symlink_to(SITE / top)
    return site


def top_names(dependencies):
    lines = (
        line for each in closure(dependencies).values() for line in each.read_text("RECORD").splitlines()
    )
    return {re.split("[/,]", line)[0] for line in lines} - {"..", "__pycache__"}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A copy of the working tree, with no more than a build needs."""
    folder = tmp_path_factory.mktemp("source")
    for package in PACKAGES:
        shutil.copytree(ROOT / package, folder / package, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / file, folder)
    return folder


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, cwd=source)  # by way of an sdist
    (built,) = folder.glob("*.whl")
    return built


def test_the_wheel_holds_every_file_of_every_package(wheel, source):
    assert sorted(PACKAGES) == sorted(
        ["gpulens", *(str(each.parent.relative_to(ROOT)) for each in ROOT.glob("*/gpulens_*/__init__.py"))]
    )
    folders = [source / package for package in PACKAGES]
    files = {
        str(file.relative_to(each.parent)) for each in folders for file in each.rglob("*") if file.is_file()
    }
    assert {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name} == files
    assert {f"{each.name}/py.typed" for each in folders} <= files


def test_the_wheel_diagnoses_a_log_with_only_the_declared_dependencies(wheel, tmp_path):
    zipfile.ZipFile(wheel).extractall(environment(tmp_path / "env", PYPROJECT["project"]["dependencies"]))
    gpulens = [tmp_path / "env/bin/python", "-m", "gpulens"]
    rows = "".join(f"2026/01/01 00:00:{second:02}, 0, 90 %\n" for second in range(30))
    (tmp_path / "gpu.csv").write_text(f"timestamp, index, utilization.gpu [%]\n{rows}")
    flags = ["--json", "--html", "report.html", "--store", "store"]
    assert json.loads(run(*gpulens, "analyze", "gpu.csv", *flags, cwd=tmp_path))["rows"] == 30
    assert "<html" in (tmp_path / "report.html").read_text()
    query = ["query", "select count(*) as n from gpu_samples", "--store", "store", "--json"]
    assert json.loads(run(*gpulens, *query, cwd=tmp_path)) == [{"n": 30}]


@pytest.fixture(scope="module")
def agent_alone(source, tmp_path_factory):
    """The program, as pip installs it from a git URL, with only the agent's requirements."""
    if not shutil.which("git"):
        pytest.skip("Installing from a git URL needs git: apt-get install git")
    folder = tmp_path_factory.mktemp("agent")
    clone = shutil.copytree(source, folder / "repository")
    for step in ("init", "add .", "-c user.name=test -c user.email= -c commit.gpgsign=false commit -m test"):
        run("git", *step.split(), cwd=clone)
    environment(folder / "env", requirements("requirements-agent.txt"))
    tools = environment(folder / "tools", ["pip", "hatchling"])
    pip = [folder / "env/bin/python", "-m", "pip", "install", "--no-index", "--no-deps", "--no-compile"]
    run(*pip, "--no-build-isolation", f"git+{clone.as_uri()}", cwd=folder, env={"PYTHONPATH": str(tools)})
    shutil.rmtree(clone)
    return folder / "env/bin/gpulens"


def test_an_install_from_a_git_url_runs(agent_alone, tmp_path):
    assert run(agent_alone, "--version", cwd=tmp_path) == f"gpulens {PYPROJECT['project']['version']}\n"


def test_the_agent_installed_alone_sends_gpu_samples(agent_alone, kafka_settings, tmp_path):
    env = FakeNvml(tmp_path, gpus=2).env | {
        "GPULENS_KAFKA__TOPIC_PREFIX": kafka_settings.topic_prefix,
        "GPULENS_AGENT__SPOOL_DIR": str(tmp_path / "spool"),
        "GPULENS_AGENT__SEND_INTERVAL_S": "0.5",
    }
    command, gpus = [agent_alone, "agent", "--kafka", kafka_settings.bootstrap], set()
    with closing(KafkaTransport(kafka_settings)) as transport:
        subscription = transport.subscribe("samples")
        with subprocess.Popen(command, cwd=tmp_path, env=os.environ | env) as agent:
            try:
                while gpus != {0, 1}:
                    blocks = [
                        block for each in read(subscription, 1) for block in wire.decode(each.value).blocks
                    ]
                    gpus |= {
                        each.gpu
                        for block in blocks
                        if block.table == "gpu_samples"
                        for each in block.subjects
                    }
            finally:
                agent.terminate()
    assert agent.returncode == 0


@pytest.fixture
def unanswered_kubernetes(tmp_path):
    """Settings that load the clients of both the kubelet and the API server, which need most libraries."""
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{refusing.getsockname()[1]}"
        yield {
            "GPULENS_AGENT__SCHEDULER": "kubernetes",
            "GPULENS_KUBERNETES__SERVER": f"http://{address}",
            "GPULENS_KUBERNETES__KUBELET_SOCKET": str(tmp_path / "kubelet.sock"),
            "GPULENS_KAFKA__BOOTSTRAP": address,
            "GPULENS_KAFKA__TIMEOUT_S": "1",
        }


def test_doctor_installed_alone_checks_the_scheduler(agent_alone, unanswered_kubernetes, tmp_path):
    report = json.loads(run(agent_alone, "doctor", "--json", cwd=tmp_path, env=unanswered_kubernetes))
    (check,) = [each for each in report["collectors"] if each["name"] == "scheduler"]
    assert unanswered_kubernetes["GPULENS_KUBERNETES__SERVER"] in check["detail"]


def test_the_poller_installed_alone_asks_the_scheduler(agent_alone, unanswered_kubernetes):
    env = os.environ | unanswered_kubernetes
    with subprocess.Popen([agent_alone, "poller"], env=env, stderr=subprocess.PIPE, text=True) as poller:
        try:
            assert any(
                "WARNING" in line and env["GPULENS_KUBERNETES__SERVER"] in line for line in poller.stderr
            )
        finally:
            poller.terminate()
    assert poller.returncode == 0


def test_a_command_that_the_agent_alone_cannot_run_says_so(agent_alone, tmp_path):
    done = subprocess.run([agent_alone, "findings"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "only the agent is installed" in done.stderr


def test_the_agents_requirements_are_the_projects_own_and_bring_nothing_heavy():
    listed = requirements("requirements-agent.txt")
    assert set(listed) <= set(PYPROJECT["project"]["dependencies"])
    assert not closure(listed).keys() & {"duckdb", "numpy", "pandas", "polars", "pyarrow", "streamlit"}


def test_every_dependency_is_pinned_to_a_version_that_the_project_accepts():
    pins = {canonicalize_name(pin.name): pin for pin in map(Requirement, requirements("constraints.txt"))}
    project = PYPROJECT["project"]
    declared = [*project["dependencies"], *project["optional-dependencies"]["dev"]]
    assert closure(declared).keys() <= pins.keys(), "run `make constraints`"
    for requirement in map(Requirement, declared):
        (pinned,) = pins[canonicalize_name(requirement.name)].specifier
        assert pinned.operator == "=="
        assert pinned.version in requirement.specifier
