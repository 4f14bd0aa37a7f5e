import os

import pytest

from gpulens_core.store import damage, layout
from gpulens_core.store.layout import Store


@pytest.fixture(autouse=True)
def quick_disk(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    monkeypatch.setattr(layout, "_MOVE_WAIT_S", 0)
    damage.report_damaged.cache_clear()


@pytest.fixture
def store(tmp_path):
    return Store.create(str(tmp_path / "store"))
