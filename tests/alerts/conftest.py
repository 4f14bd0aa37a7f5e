import pytest

from gpulens_core.store.layout import Store
from support.http_server import HttpServer


@pytest.fixture
def store(tmp_path):
    return Store.create(str(tmp_path / "store"))


@pytest.fixture
def server():
    with HttpServer() as running:
        yield running
