import fcntl
import os
import threading
from datetime import timedelta

import pytest

from gpulens import simulation
from gpulens_core.settings import Settings
from gpulens_core.store.layout import Store
from gpulens_producers.simulator.demo import HISTORY_S, demo_scenario
from support.results import T0


@pytest.fixture
def store(tmp_path):
    # The name is awkward for SQL and for globs.
    return Store.create(str(tmp_path / "it's [a] store*"))


@pytest.fixture(scope="session")
def demo_store(tmp_path_factory):
    """The demo's half hour from T0, played once for all of a run's processes. Never write to it."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    settings = Settings(store=str(shared / "demo-store"))
    with (shared / "demo-store.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (shared / "demo-store").exists():
            scenario = demo_scenario("demo", T0 + timedelta(seconds=HISTORY_S))
            simulation.into_store(settings, scenario, HISTORY_S, threading.Event())
    return Store.open(settings.store)
