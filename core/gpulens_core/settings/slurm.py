"""The [slurm] section."""

from gpulens_core.settings.model import Section


class SlurmSettings(Section, frozen=True):
    pass
