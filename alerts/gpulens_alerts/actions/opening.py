"""Which scheduler an action is for."""

from gpulens_alerts.actions.kubernetes import KubernetesScheduler
from gpulens_alerts.actions.scheduler import Scheduler
from gpulens_alerts.actions.slurm import SlurmScheduler
from gpulens_alerts.routing import check_match
from gpulens_core.errors import UserError
from gpulens_core.settings import Settings
from gpulens_core.settings.actions import SchedulerName
from gpulens_core.settings.alerts import Match


def open_scheduler(name: SchedulerName, settings: Settings) -> Scheduler:
    return SlurmScheduler(settings.slurm) if name == "slurm" else KubernetesScheduler(settings.kubernetes)


def scheduler_to_act_on(settings: Settings) -> Scheduler | None:
    """None while actions are off. It refuses bad settings, and asks the scheduler nothing."""
    actions = settings.actions
    if actions.mode == "off":
        return None
    if actions.scheduler is None:
        raise UserError('Actions need actions.scheduler: "slurm" or "kubernetes". See docs/actions.md.')
    check_match(Match(nodes=actions.exclude_nodes))
    return open_scheduler(actions.scheduler, settings)
