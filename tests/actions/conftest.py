import pytest

from gpulens_core.store.layout import Store
from support.acting import Acting, Cluster


@pytest.fixture
def store(tmp_path):
    return Store.create(str(tmp_path / "store"))


@pytest.fixture
def cluster():
    return Cluster()


@pytest.fixture
def start(store, cluster):
    """Starts alerting with these [actions] settings. The one before it is killed."""
    started = []

    def start(scheduler_in_use=cluster, **actions):
        if started:
            started[-1].close()
        seconds = started[-1].seconds + 1 if started else 0
        started.append(Acting(store, scheduler_in_use, seconds, **actions))
        return started[-1]

    yield start
    if started:
        started[-1].close()
