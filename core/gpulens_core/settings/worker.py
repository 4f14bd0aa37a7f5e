"""The [worker] section: how often the pipeline computes, commits and saves its state."""

from gpulens_core.settings.model import Positive, Section


class WorkerSettings(Section, frozen=True):
    commit_interval_s: Positive = 30.0
    snapshot_interval_s: Positive = 300.0
