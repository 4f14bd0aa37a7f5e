from contextlib import closing

import pytest

from support.exporter import Scraping
from support.http_server import HttpServer


@pytest.fixture
def server():
    with HttpServer() as server:
        yield server


@pytest.fixture
def scraping(server, tmp_path):
    scraping = Scraping(server, tmp_path)
    with closing(scraping.collector):
        yield scraping
