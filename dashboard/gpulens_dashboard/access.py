"""Who may read the dashboard, and who may also acknowledge, silence and upload."""

import hmac
import math
import os
import pwd
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, NamedTuple, Self
from urllib.parse import urlsplit

from msgspec.structs import replace

from gpulens_core.errors import UserError
from gpulens_core.settings.dashboard import SECRETS, DashboardSettings
from gpulens_core.settings.secrets import look_up

LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")
PROXY_SECRET_HEADER = "X-Gpulens-Proxy-Secret"
SIGN_IN_LASTS_S = 12 * 3600  # Streamlit's cookie lasts a month, whatever becomes of the account
_SHORTEST_SECRET = 16
_OIDC_KEYS = ("oidc_issuer", "oidc_client_id", "oidc_client_secret")
_PROXY_KEYS = ("proxy_user_header", "proxy_secret")
_OPEN = "This dashboard is open to the network with no sign-in, so it is read-only. Anyone there can read it."


class Viewer(NamedTuple):
    name: str
    may_write: bool
    signed_in: bool = False
    warning: str | None = None
    until_s: float = math.inf


class Refused(UserError):
    """The visitor is not let in."""


@dataclass(frozen=True)
class Access:
    """`settings` holds the secrets themselves."""

    settings: DashboardSettings
    on_loopback: bool

    @classmethod
    def of(cls, settings: DashboardSettings, *, on_loopback: bool) -> Self:
        """Checked here and not on loading, since other parts read the same file without the secrets."""
        try:
            settings = replace(settings, **{key: look_up(key, getattr(settings, key)) for key in SECRETS})
            _check(settings)
        except UserError as error:
            raise UserError(f"Bad setting in [dashboard]: {error} See docs/dashboard.md.") from None
        return cls(settings, on_loopback)

    @property
    def is_local(self) -> bool:
        return self.on_loopback and _is_loopback(self.settings.url or "http://localhost")

    def warning(self) -> str | None:
        if self.is_local or self.settings.oidc_issuer or self.settings.proxy_secret:
            return None
        rights = "read it, silence alerts and upload" if self.settings.anonymous_writes else "read it"
        return (
            f"The dashboard has no sign-in: whoever can reach it can {rights}. "
            f"{'' if self.settings.anonymous_writes else 'It is read-only. '}See docs/dashboard.md."
        )

    def anonymous(self, origin: str | None) -> Viewer:
        """`origin` is the address in the browser, which tells of a proxy that the settings do not name."""
        local = self.is_local and _is_loopback(origin or "")
        may_write = local if self.settings.anonymous_writes is None else self.settings.anonymous_writes
        name = _own_name() if local else "anonymous"
        return Viewer(name, may_write, warning=None if local or may_write else _OPEN)

    def is_from_proxy(self, secrets: Sequence[str]) -> bool:
        """Whoever can reach the port can send any user's name, even on loopback. They lack the secret."""
        expected = (self.settings.proxy_secret or "").encode()
        return len(secrets) == 1 and hmac.compare_digest(secrets[0].encode(), expected)

    def behind_proxy(self, names: Sequence[str]) -> Viewer:
        """Two names mean that the proxy added its own to one that the visitor made up."""
        if len(names) != 1 or not names[0].strip() or "," in names[0]:
            raise Refused(f"The proxy must send one user's name in {self.settings.proxy_user_header}.")
        return self._admit(names[0].strip(), (), self.settings.readers or ("*",))

    def signed_in(self, claims: Mapping[str, Any], now_s: float) -> Viewer | None:
        """None for one who has yet to sign in. Some providers let users give any address, unverified."""
        if not claims.get("is_logged_in") or now_s - claims["iat"] > SIGN_IN_LASTS_S:
            return None
        verified = claims.get("email_verified") in (True, "true") and claims.get("email")
        groups = claims.get("groups") or ()
        groups = [groups] if isinstance(groups, str) else groups
        viewer = self._admit(verified or f"sub:{claims['sub']}", groups, self.settings.readers)
        return viewer._replace(until_s=claims["iat"] + SIGN_IN_LASTS_S)

    def _admit(self, name: str, groups: Sequence[str], readers: Sequence[str]) -> Viewer:
        may_write = _is_listed(name, groups, self.settings.writers)
        if not may_write and not _is_listed(name, groups, readers):
            raise Refused(f"{name} is not among this dashboard's readers. Ask whoever runs it.")
        return Viewer(name, may_write, signed_in=True)


def _check(settings: DashboardSettings) -> None:
    ways = [keys for keys in (_OIDC_KEYS, _PROXY_KEYS) if any(getattr(settings, key) for key in keys)]
    listed = settings.readers or settings.writers
    if not ways:
        if listed:
            raise UserError("`readers` and `writers` need a sign-in: OIDC or a proxy.")
        return
    if len(ways) > 1:
        raise UserError("choose OIDC or a proxy, not both.")
    if missing := [f"`{key}`" for key in (*ways[0], "url") if not getattr(settings, key)]:
        raise UserError(f"the sign-in also needs {' and '.join(missing)}.")
    if settings.anonymous_writes:
        raise UserError("with a sign-in no one is anonymous. Remove `anonymous_writes`, and list `writers`.")
    if settings.oidc_issuer and not listed:
        raise UserError("list `readers` or `writers`: a provider may sign in anyone in the world.")
    if settings.proxy_secret and len(settings.proxy_secret) < _SHORTEST_SECRET:
        raise UserError(f"`proxy_secret` must have at least {_SHORTEST_SECRET} characters.")


def _is_listed(name: str, groups: Sequence[str], patterns: Iterable[str]) -> bool:
    def matches(pattern: str) -> bool:
        if pattern.startswith("group:"):
            return pattern.removeprefix("group:") in groups
        if name.startswith("sub:"):  # it may look like an address, but no one has verified that
            return pattern in (name, "*")
        # Only ASCII is folded: the Kelvin sign, for one, would turn into another user's "k".
        return fnmatchcase(name.encode().lower(), pattern.encode().lower())

    return any(matches(pattern.strip()) for pattern in patterns)


def _is_loopback(url: str) -> bool:
    return urlsplit(url).hostname in LOOPBACK_NAMES


def _own_name() -> str:
    with suppress(KeyError):  # a container's user may have none
        return pwd.getpwuid(os.getuid()).pw_name
    return "anonymous"
