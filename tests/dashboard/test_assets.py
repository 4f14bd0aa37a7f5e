"""Streamlit's own files, on the quick way."""

import asyncio
from pathlib import Path

from streamlit.file_util import get_static_dir

from gpulens_dashboard.assets import Assets


def fetch(path):
    sent = []

    async def send(message):
        sent.append(message)

    async def streamlit(scope, receive, send):
        await send("passed on")

    asyncio.run(Assets(streamlit, "/lens")({"type": "http", "method": "GET", "path": path}, None, send))
    return sent


def test_a_script_goes_in_one_piece_and_all_else_is_left_to_streamlit():
    script = max(Path(get_static_dir()).glob("static/js/index.*.js"), key=lambda file: file.stat().st_size)
    start, body = fetch(f"/lens/static/js/{script.name}")
    assert dict(start["headers"])[b"content-type"].startswith(b"text/javascript")
    assert body["body"] == script.read_bytes()
    for path in ("/lens/", "/lens/index.html", "/lens/static/js/absent.js", f"/static/js/{script.name}"):
        assert fetch(path) == ["passed on"]
