"""The Streamlit application: it finds out who is there, and shows them a page."""

import secrets
import time
from collections import deque
from typing import Any

import streamlit as st
from starlette.middleware import Middleware
from streamlit.runtime.scriptrunner import get_script_run_ctx

from gpulens_core.settings import Settings
from gpulens_core.settings.dashboard import DashboardSettings
from gpulens_dashboard import markup, ui
from gpulens_dashboard.access import Access, Refused, Viewer
from gpulens_dashboard.ahead import ReadAhead
from gpulens_dashboard.assets import Assets
from gpulens_dashboard.gate import Gate
from gpulens_dashboard.page import dress, show_page

_MOST_UPLOADERS = 10_000


def make_app(settings: Settings, access: Access, base_path: str) -> st.App:
    uploaders: deque[str] = deque(maxlen=_MOST_UPLOADERS)

    def script() -> None:
        dress()
        if (viewer := _let_in(access)) is None:
            return
        run = get_script_run_ctx()
        if run and viewer.may_write and run.session_id not in uploaders:
            uploaders.append(run.session_id)
        show_page(settings, viewer)

    gate = Middleware(Gate, access, base_path, uploaders)
    ahead = Middleware(ReadAhead, settings, base_path)
    return st.App(
        script, secrets=_oidc(access.settings), middleware=[gate, ahead, Middleware(Assets, base_path)]
    )


def _oidc(settings: DashboardSettings) -> dict[str, Any]:
    if not (settings.oidc_issuer and settings.url):
        return {}
    auth = {
        "server_metadata_url": f"{settings.oidc_issuer.rstrip('/')}/.well-known/openid-configuration",
        "client_id": settings.oidc_client_id,
        "client_secret": settings.oidc_client_secret,
        "redirect_uri": f"{settings.url.rstrip('/')}/oauth2callback",
        "cookie_secret": secrets.token_hex(),  # so a restart signs everyone out
    }
    return {"auth": auth}


def _let_in(access: Access) -> Viewer | None:
    headers = st.context.headers
    try:
        if access.settings.proxy_user_header:
            return access.behind_proxy(headers.get_all(access.settings.proxy_user_header))
        if not access.settings.oidc_issuer:
            return access.anonymous(headers.get("Origin"))
        if viewer := access.signed_in(st.user.to_dict(), time.time()):
            return viewer
        ui.html(markup.title("gpulens"))
    except Refused as refusal:
        ui.html(markup.title("gpulens"), markup.alarm(str(refusal)))
    if access.settings.oidc_issuer:
        st.button("Sign in", key="sign-in", type="primary", on_click=st.login)
    return None
