"""What every HTTP request passes before Streamlit sees it."""

from collections import deque

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from gpulens_dashboard.access import PROXY_SECRET_HEADER, Access

# The browser then fetches nothing from elsewhere, and no other site can frame the buttons.
_POLICY = "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:; frame-ancestors 'self'"
_UPLOADS = "/_stcore/upload_file/"


class Gate:
    """`uploaders` are the sessions that may write. Streamlit keeps a file from any, asked for or not."""

    def __init__(self, app: ASGIApp, access: Access, base_path: str, uploaders: deque[str]) -> None:
        self._app, self._access, self._uploaders = app, access, uploaders
        self._health = f"{base_path}/_stcore/health"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message)["Content-Security-Policy"] = _POLICY
            await send(message)

        app = self._app
        if scope["type"] != "lifespan" and (reason := self._objection(scope)):
            app = PlainTextResponse(reason, 403) if scope["type"] == "http" else WebSocketClose()
        await app(scope, receive, send_with_policy)

    def _objection(self, scope: Scope) -> str | None:
        path: str = scope["path"]
        guarded = self._access.settings.proxy_secret and path != self._health
        if guarded and not self._access.is_from_proxy(Headers(scope=scope).getlist(PROXY_SECRET_HEADER)):
            return f"Open this dashboard through its proxy, which must send {PROXY_SECRET_HEADER}."
        if _UPLOADS in path and path.partition(_UPLOADS)[2].partition("/")[0] not in self._uploaders:
            return "This session may not upload."
        return None
