"""The [agent] section."""

from gpulens_core.settings.model import Positive, Section


class AgentSettings(Section, frozen=True):
    node: str | None = None
    interval_s: Positive = 1.0
    send_interval_s: Positive = 5.0
