"""One [[alerts.receivers]] entry: see docs/receivers.md."""

from typing import Annotated, Literal

import msgspec

from gpulens_core.settings.model import Section

ReceiverType = Literal["webhook", "slack", "pagerduty", "alertmanager", "apprise"]
# It goes into logs, labels and file names, and the pattern also keeps a misplaced URL out of them.
ReceiverName = Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,63}\Z")]


class ReceiverSettings(Section, frozen=True):
    """`url` and `secret` hold the value itself, or say where it is: "env:NAME" or "file:PATH"."""

    name: ReceiverName
    type: ReceiverType | None = None  # told from the URL
    url: str | None = None
    secret: str | None = None  # the signing secret, PagerDuty's routing key or Alertmanager's bearer token
    timeout_s: Annotated[float, msgspec.Meta(ge=0.1, le=60)] = 10.0

    def __rich_repr__(self) -> list[tuple[str, object]]:
        hidden = {"url": self.url and "<hidden>", "secret": self.secret and "<hidden>"}
        return list((msgspec.structs.asdict(self) | hidden).items())

    def __repr__(self) -> str:
        return f"ReceiverSettings({', '.join(f'{name}={value!r}' for name, value in self.__rich_repr__())})"
