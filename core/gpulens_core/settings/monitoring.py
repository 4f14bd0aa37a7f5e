"""The [monitoring] section: see docs/monitoring.md."""

import re

from gpulens_core.settings.model import Section

_HOST = r"\[(?P<v6>[0-9A-Fa-f:.]+)\]|(?P<host>[A-Za-z0-9_-]+(\.[A-Za-z0-9_-]+)*)"
_ADDRESS = re.compile(rf"(({_HOST}):)?(?P<port>[0-9]{{1,5}})")


class MonitoringSettings(Section, frozen=True):
    listen: int | str | None = None

    def __post_init__(self) -> None:
        self.address()

    def address(self) -> tuple[str, int] | None:
        if self.listen is None:
            return None
        match = _ADDRESS.fullmatch(str(self.listen))
        if not match or not 0 < int(match["port"]) < 2**16:
            raise ValueError("`listen` (--metrics) must be PORT or HOST:PORT, such as 9410 or 0.0.0.0:9410")
        return match["v6"] or match["host"] or "127.0.0.1", int(match["port"])
