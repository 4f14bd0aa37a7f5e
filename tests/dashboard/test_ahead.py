"""Reads that begin with the request for a page's address."""

import asyncio
from datetime import timedelta
from urllib.parse import urlencode

import polars as pl
import pytest

from gpulens_core.settings import Settings
from gpulens_core.settings.dashboard import DashboardSettings
from gpulens_core.store.read import read
from gpulens_dashboard import ahead
from support.pages import READER, open_page, text_of
from support.results import commit, features


@pytest.fixture(autouse=True)
def nothing_begun(monkeypatch):
    monkeypatch.setattr(ahead, "_begun", {})


def ask(store, path="/lens/", dashboard=None, **query):
    """Returns when the reads have ended."""
    passed_on = []

    async def app(scope, receive, send):
        passed_on.append(scope)

    settings = Settings(store=str(store.root), dashboard=dashboard or DashboardSettings())
    scope = {"type": "http", "path": path, "query_string": urlencode(query).encode()}
    asyncio.run(ahead.ReadAhead(app, settings, "/lens")(scope, None, None))
    with ahead._busy:
        assert passed_on == [scope]


@pytest.mark.parametrize("page", ["fleet", "incident", "node", "nodes", "job", "jobs", "explore"])
def test_a_page_shows_what_was_read_ahead_without_reading_it_again(demo_store, monkeypatch, page):
    (hot,) = read(demo_store, "findings", pl.col("kind") == "thermal_throttling").to_dicts()
    query = {
        "fleet": {"page": "fleet", "metric": "power_w"},
        "jobs": {"page": "job"},
        "explore": {"page": "explore"},
        "incident": {"finding": hot["id"]},
        "node": {"page": "node", "node": hot["node"]},
        "nodes": {"page": "node"},
        "job": {"page": "job", "job": f"demo/{hot['run_id']}"},
    }[page]
    usual = text_of(open_page(demo_store, READER, **query))
    ask(demo_store, **query)
    monkeypatch.setattr(pl, "scan_parquet", lambda *_, **__: 1 / 0)
    assert text_of(open_page(demo_store, READER, **query)) == usual


def test_only_the_first_showing_of_that_address_gets_it_and_only_soon(store, monkeypatch):
    commit(store, features=features([0]))
    ask(store, page="fleet")
    commit(store, features=features([0], "n2"))
    assert "on 2 nodes" in text_of(open_page(store, page="fleet", tz="UTC"))
    assert "on 1 node" in text_of(open_page(store, page="fleet"))
    assert "on 2 nodes" in text_of(open_page(store, page="fleet"))
    monkeypatch.setattr(ahead, "_GOOD_FOR", timedelta(0))
    ask(store)
    assert ahead.claim({}) is None


def test_a_bad_address_is_still_explained(store):
    commit(store, features=features([0]))
    ask(store, since="whenever")
    assert "whenever" in text_of(open_page(store, since="whenever"))


def test_nothing_is_read_for_a_script_or_before_a_sign_in(store):
    ask(store, "/lens/static/index.js")
    oidc = {"oidc_issuer": "https://id.example.org", "oidc_client_id": "a", "oidc_client_secret": "b"}
    ask(store, dashboard=DashboardSettings(url="https://gpus.example.org/lens", **oidc))
    assert ahead.claim({}) is None
