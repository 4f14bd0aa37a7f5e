"""The dashboard's pages, run in this process with no browser."""

import json
import re
import zlib
from base64 import b64decode
from html import unescape
from typing import NamedTuple

from streamlit.testing.v1 import AppTest

from gpulens_core.settings import Settings
from gpulens_dashboard.access import Viewer

OPERATOR = Viewer("operator", may_write=True)
READER = Viewer("anonymous", may_write=False)


def _script(settings, viewer):
    from gpulens_dashboard.page import show_page

    show_page(settings, viewer)


def open_page(store, viewer=OPERATOR, **query):
    """The page at `?query`. `store` is a Store, or Settings that name one."""
    settings = store if isinstance(store, Settings) else Settings(store=str(store.root))
    app = AppTest.from_function(_script, args=(settings, viewer), default_timeout=120)
    app.query_params.update(query)
    app.run()
    html_of(app)
    return app


def _as_sent(app):
    return "\n".join(element.proto.body for element in app.get("html"))


def html_of(app):
    """Without styles and charts' marks. Fails if the page did."""
    html = _as_sent(app)
    assert not app.exception, app.exception
    assert "This page failed" not in html, html
    return re.sub(
        r'<style>.*?</style>|<img alt="" src="data:image/svg\+xml;base64,[\w+/=]*">', "", html, flags=re.S
    )


def text_of(app):
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", html_of(app))).split())


class Drawn(NamedTuple):
    svg: str
    hints: list  # each is left, right, top, bottom and words


def charts_of(app):
    """By title."""
    found = re.findall(r'<figcaption><b>(.*?)</b>(.*?);base64,(.*?)"', _as_sent(app))
    return {unescape(title): Drawn(b64decode(svg).decode(), hints_in(html)) for title, html, svg in found}


def hints_in(chart):
    return json.loads(zlib.decompress(b64decode(re.search('data-hints="([A-Za-z0-9+/=]*)"', chart)[1])))


def links_of(app):
    return [unescape(address) for address in re.findall(r'href="([^"]*)"', html_of(app))]
