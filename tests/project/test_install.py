"""A wheel, a git URL and the agent alone, each installed outside the checkout, with no network."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
import zipfile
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


def install(folder, what, dependencies):
    """A new environment with gpulens and links to just these dependencies. Gives its `bin`."""
    venv.create(folder, symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    tops = {file.parts[0] for each in closure(dependencies).values() for file in each.files}
    for top in tops - {"..", "__pycache__"}:
        (site / top).symlink_to(SITE / top)
    pip = [sys.executable, "-m", "pip", "--python", folder, "install"]
    run(*pip, "--no-index", "--no-deps", "--no-build-isolation", "--no-compile", what, cwd=folder)
    return folder / "bin"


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
    programs = install(tmp_path / "env", wheel, PYPROJECT["project"]["dependencies"])
    rows = "".join(f"2026/01/01 00:00:{second:02}, 0, 90 %\n" for second in range(30))
    (tmp_path / "gpu.csv").write_text(f"timestamp, index, utilization.gpu [%]\n{rows}")
    flags = ["--json", "--html", "report.html", "--store", "store"]
    assert json.loads(run(programs / "gpulens", "analyze", "gpu.csv", *flags, cwd=tmp_path))["rows"] == 30
    assert "<html" in (tmp_path / "report.html").read_text()
    query = ["query", "select count(*) as n from gpu_samples", "--store", "store", "--json"]
    assert json.loads(run(programs / "gpulens", *query, cwd=tmp_path)) == [{"n": 30}]


def test_an_install_from_a_git_url_runs(source, tmp_path):
    if not shutil.which("git"):
        pytest.skip("Installing from a git URL needs git: apt-get install git")
    clone = shutil.copytree(source, tmp_path / "repository")
    for step in ("init", "add .", "-c user.name=test -c user.email= -c commit.gpgsign=false commit -m test"):
        run("git", *step.split(), cwd=clone)
    dependencies = ["hatchling", *requirements("requirements-agent.txt")]
    programs = install(tmp_path / "env", f"git+{clone.as_uri()}", dependencies)
    shutil.rmtree(clone)
    assert (
        run(programs / "gpulens", "--version", cwd=tmp_path) == f"gpulens {PYPROJECT['project']['version']}\n"
    )


@pytest.fixture(scope="module")
def agent_alone(wheel, tmp_path_factory):
    return (
        install(tmp_path_factory.mktemp("agent"), wheel, requirements("requirements-agent.txt")) / "gpulens"
    )


def test_the_agent_installed_alone_sends_gpu_samples(agent_alone, kafka_settings, tmp_path):
    env = FakeNvml(tmp_path, gpus=2).env | {
        "GPULENS_KAFKA__TOPIC_PREFIX": kafka_settings.topic_prefix,
        "GPULENS_AGENT__SPOOL_DIR": str(tmp_path / "spool"),
    }
    run(agent_alone, "agent", "--kafka", kafka_settings.bootstrap, "--duration", "6", cwd=tmp_path, env=env)
    transport = KafkaTransport(kafka_settings)
    subscription, messages = transport.subscribe("samples"), []
    while not (messages and messages[-1].closing):
        messages += [wire.decode(record.value) for record in read(subscription, 1)]
    transport.close()
    blocks = [block for message in messages for block in message.blocks if block.table == "gpu_samples"]
    assert {subject.gpu for block in blocks for subject in block.subjects} == {0, 1}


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
