"""The [kafka] section."""

from gpulens_core.settings.model import Section


class KafkaSettings(Section, frozen=True):
    bootstrap: str | None = None
