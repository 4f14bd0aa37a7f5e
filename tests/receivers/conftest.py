import pytest

from gpulens_alerts.receivers import pagerduty, slack
from support.http_server import HttpServer


@pytest.fixture
def server():
    with HttpServer() as running:
        yield running


@pytest.fixture(autouse=True)
def unpaced(monkeypatch):
    for module in (pagerduty, slack):
        monkeypatch.setattr(module, "_GAP_S", 0)
