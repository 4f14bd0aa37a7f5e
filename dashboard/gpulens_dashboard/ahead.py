"""Starts a page's reads when its address is asked for, a second before the browser is ready to show it.

A page's module may have a `read_ahead(view, query)` for its slowest ones.
"""

import logging
from datetime import UTC, datetime, timedelta
from importlib import import_module
from threading import Lock, Thread
from urllib.parse import parse_qs

import polars as pl
from starlette.types import ASGIApp, Receive, Scope, Send

from gpulens_core.settings import Settings
from gpulens_dashboard.filters import Filters
from gpulens_dashboard.navigation import page_at
from gpulens_dashboard.view import View

log = logging.getLogger(__name__)

Query = dict[str, list[str]]

_GOOD_FOR = timedelta(seconds=10)
_busy = Lock()  # one at a time, however many ask
_begun: dict[str, View] = {}  # only the latest


class ReadAhead:
    """Not under OIDC, where anyone can ask for an address before signing in."""

    def __init__(self, app: ASGIApp, settings: Settings, base_path: str) -> None:
        self._app, self._settings, self._base_path = app, settings, base_path

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_page = scope["type"] == "http" and scope["path"].rstrip("/") == self._base_path
        if is_page and not self._settings.dashboard.oidc_issuer and _busy.acquire(blocking=False):
            query = parse_qs(scope["query_string"].decode(errors="replace"))
            Thread(target=_read, args=(self._settings, query), daemon=True).start()
        await self._app(scope, receive, send)


def _read(settings: Settings, query: Query) -> None:
    try:
        last = {name: values[-1] for name, values in query.items()}
        page = page_at(last)
        view = View(settings, Filters.parse(query), usual_period=page.period)
        _begun.clear()
        _begun[_key(query)] = view
        if page.needs_data and view.newest:
            view.findings  # noqa: B018 (every such page needs them)
            if more := getattr(import_module(f"gpulens_dashboard.{page.module}"), "read_ahead", None):
                more(view, last)
    except (Exception, pl.exceptions.PanicException):
        log.debug("A read ahead failed. The page will try again, and say why.", exc_info=True)
    finally:
        _busy.release()


def claim(query: Query) -> View | None:
    """The view whose reads were begun for this address just now. A refresh gets none, and reads anew."""
    view = _begun.pop(_key(query), None)
    return view if view and datetime.now(UTC) - view.now < _GOOD_FOR else None


def _key(query: Query) -> str:
    return repr(sorted(query.items()))
