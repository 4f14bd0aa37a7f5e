"""The [kubernetes] section."""

from gpulens_core.settings.model import Section


class KubernetesSettings(Section, frozen=True):
    pass
