"""Streamlit's scripts, styles and fonts, each sent at one go.

Its own way goes to another thread and back for every 64 kB, each time behind a page that is being read.
"""

from pathlib import Path

from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send
from streamlit.file_util import get_static_dir

_TYPES = {".js": "text/javascript", ".css": "text/css", ".woff2": "font/woff2"}
_HEADERS = {"Cache-Control": "public, immutable, max-age=31536000"}  # a name has a hash of the contents


class Assets:
    def __init__(self, app: ASGIApp, base_path: str) -> None:
        root = Path(get_static_dir())
        files = (file for file in root.glob("static/*/*") if file.suffix in _TYPES)
        self._app = app
        self._files = {f"{base_path}/{file.relative_to(root)}": file for file in files}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http" and scope["method"] == "GET" and (file := self._files.get(scope["path"])):
            app = Response(file.read_bytes(), headers=_HEADERS, media_type=_TYPES[file.suffix])
        await app(scope, receive, send)
