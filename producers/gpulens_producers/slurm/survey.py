"""The whole cluster at a glance, for the poller. It needs no slurmdbd."""

from collections.abc import Callable

from gpulens_core.scheduling import Survey
from gpulens_core.settings import Settings
from gpulens_producers.slurm.client import SlurmClient, is_configured
from gpulens_producers.slurm.sinfo import list_nodes
from gpulens_producers.slurm.squeue import list_jobs


def is_present(settings: Settings) -> bool:
    return is_configured(settings.slurm)


def open_survey(settings: Settings) -> Callable[[], Survey]:
    client = SlurmClient(settings.slurm)

    def survey() -> Survey:
        jobs = [listed.job for listed in list_jobs(client) if not listed.is_between_runs]
        return Survey(jobs, list_nodes(client))

    return survey
