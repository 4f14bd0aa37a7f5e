"""Which scheduler this node belongs to, and the node's name there."""

from gpulens_core.settings import Settings
from gpulens_producers.agent.node import node_name, system_of
from gpulens_producers.agent.state import state_folder
from gpulens_producers.attribution.allocations import LocalScheduler
from gpulens_producers.kubernetes import local as kubernetes
from gpulens_producers.slurm import local as slurm
from gpulens_producers.slurm.client import is_configured
from gpulens_producers.slurm.naming import slurm_node_name


def reported_name(settings: Settings) -> str:
    """On Slurm it is the NodeName, so that samples, capacity and drains all mean the same node."""
    choice = settings.agent.scheduler
    if settings.agent.node or not (choice == "slurm" or (choice == "auto" and is_configured(settings.slurm))):
        return node_name(settings.agent)
    return slurm_node_name(settings.slurm, system_of(settings.agent), None)


def find_scheduler(settings: Settings, node: str) -> LocalScheduler | None:
    """Slurm goes first: where it runs in pods, its jobs are what users know."""
    choice, system = settings.agent.scheduler, system_of(settings.agent)
    found = (
        slurm.open_local(settings, system, node, state_folder(settings))
        if choice in ("auto", "slurm")
        else None
    )
    if found is None and choice in ("auto", "kubernetes"):
        found = kubernetes.open_local(settings, system, node)
    return found
