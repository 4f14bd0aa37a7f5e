"""The [dashboard] section: see docs/dashboard.md."""

import re
from typing import Annotated

import msgspec

from gpulens_core.settings.model import Section

_URL = re.compile(r"https?://([\w.-]+|\[[0-9A-Fa-f:]+\])(:[0-9]{1,5})?(/[\w~-][\w.~-]*)*/?", re.ASCII)
_PRIVATE_ISSUER = re.compile(r"https://[^@\s]+|http://(localhost|127\.0\.0\.1)(:[0-9]+)?(/\S*)?")
SECRETS = ("oidc_client_secret", "proxy_secret")


class DashboardSettings(Section, frozen=True):
    url: str | None = None
    readers: tuple[str, ...] = ()
    writers: tuple[str, ...] = ()
    anonymous_writes: bool | None = None  # by default, on loopback alone
    oidc_issuer: str | None = None
    oidc_client_id: str | None = None
    oidc_client_secret: str | None = None
    proxy_user_header: Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9-]+\Z")] | None = None
    proxy_secret: str | None = None

    def __post_init__(self) -> None:
        if self.url is not None and not _URL.fullmatch(self.url):
            raise ValueError("`url` must be such as https://example.org/gpulens, with no password")
        if self.oidc_issuer is not None and not _PRIVATE_ISSUER.fullmatch(self.oidc_issuer):
            raise ValueError("`oidc_issuer` must be such as https://login.example.org")

    def __rich_repr__(self) -> list[tuple[str, object]]:
        hidden = {key: getattr(self, key) and "<hidden>" for key in SECRETS}
        return list((msgspec.structs.asdict(self) | hidden).items())

    def __repr__(self) -> str:
        return f"DashboardSettings({', '.join(f'{name}={value!r}' for name, value in self.__rich_repr__())})"
