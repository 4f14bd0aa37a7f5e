"""Fixtures that several areas share, and the rule that CI skips nothing."""

import os
import sys
import uuid
from collections.abc import Iterator
from pathlib import Path

import pytest

from gpulens_core.settings.kafka import KafkaSettings
from support.broker import Broker, MissingTool, find_jars, find_java

pytest_plugins = ["support.apiserver", "support.no_skips", "support.object_store"]

_SLOW_AREAS = {"end_to_end", "engine", "transport", "worker"}


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """Long files go first, so that no process is left to run one alone at the end."""
    items.sort(key=lambda item: item.path.parent.name not in _SLOW_AREAS)


@pytest.fixture(scope="session", autouse=True)
def private_machine(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    """Keep agents away from this machine's spool and scheduler, and from other tests' OOM kills."""
    folder = tmp_path_factory.mktemp("machine")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(folder))
        patch.setenv("GPULENS_AGENT__KMSG_PATH", str(folder / "no-kernel-log"))
        patch.setenv("GPULENS_AGENT__SCHEDULER", "none")
        yield


@pytest.fixture(autouse=True)
def own_main_module() -> Iterator[None]:
    """Streamlit leaves its script in that place, and a later test's spawned process would run it."""
    main = sys.modules["__main__"]
    yield
    sys.modules["__main__"] = main


@pytest.fixture(scope="session")
def kafka_installed() -> None:
    """For tests that start a broker of their own."""
    try:
        find_java()
        find_jars()
    except MissingTool as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def broker(kafka_installed: None, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Broker]:
    """One real broker for the whole run. A test that stops it starts it again."""
    with Broker(tmp_path_factory.mktemp("kafka")) as running:
        yield running


@pytest.fixture
def kafka_settings(broker: Broker) -> KafkaSettings:
    """Settings for that broker, with topics and a group that no other test uses."""
    name = f"test-{uuid.uuid4().hex[:12]}"
    return KafkaSettings(bootstrap=broker.bootstrap, topic_prefix=name, group=name, session_timeout_s=6)


@pytest.fixture(scope="session")
def corpus() -> Path:
    """The folder of public recordings, which the project does not ship."""
    folder = os.environ.get("TEST_CORPUS")
    if not folder or not Path(folder).is_dir():
        pytest.skip("Set TEST_CORPUS to the folder of public recordings: see docs/development.md")
    return Path(folder).resolve()
