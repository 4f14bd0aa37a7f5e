from pathlib import Path

import pytest

from support.fake_system import FakeSystem


@pytest.fixture
def fake(tmp_path: Path) -> FakeSystem:
    return FakeSystem(tmp_path)


@pytest.fixture(autouse=True)
def private_state(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    """Each of these tests has a spool of its own, and chooses its kernel log."""
    monkeypatch.delenv("GPULENS_AGENT__KMSG_PATH")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
