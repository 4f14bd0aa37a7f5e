from pathlib import Path

import pytest

from support.fake_system import FakeSystem


@pytest.fixture
def fake(tmp_path: Path) -> FakeSystem:
    return FakeSystem(tmp_path)


@pytest.fixture(autouse=True)
def private_state(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    """Keep the agents of these tests away from this machine's own spool."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
