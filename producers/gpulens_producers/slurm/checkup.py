"""What `gpulens doctor` says of Slurm: whether each thing that attribution needs is in place."""

from gpulens_core.settings.slurm import SlurmSettings
from gpulens_producers.collectors.base import Unavailable
from gpulens_producers.collectors.system import System
from gpulens_producers.slurm.cgroups import JobCgroups
from gpulens_producers.slurm.client import SlurmClient
from gpulens_producers.slurm.devices import NodeGpus
from gpulens_producers.slurm.naming import slurm_node_name
from gpulens_producers.slurm.sinfo import describe_node


def check_slurm(settings: SlurmSettings, system: System, reported: str, is_root: bool) -> list[str]:
    """Notes on what works. Raises Unavailable for the first thing that keeps jobs from being found."""
    client, node = SlurmClient(settings), slurm_node_name(settings, system, reported)
    lines = (line.partition("=") for line in client.run("scontrol", "show", "config").splitlines())
    config = {name.strip(): value.strip() for name, _, value in lines}
    describe_node(client, node)
    if not any("cgroup" in config.get(name, "") for name in ("ProctrackType", "TaskPlugin")):
        raise Unavailable(
            "Slurm does not put jobs in cgroups", "Set ProctrackType=proctrack/cgroup in slurm.conf."
        )
    if "jobs" in config.get("PrivateData", "") and not is_root:
        raise Unavailable("PrivateData hides other users' jobs", "Run the agent as root.")
    gpus = NodeGpus(client, system, node)
    devices = gpus.devices()
    if gpus.trouble:
        raise gpus.trouble
    notes = [
        f"Slurm {config.get('SLURM_VERSION')}, node {node}",
        f"GPUs and slices that it hands out: {sum(map(bool, devices))}",
        f"jobs with a cgroup here: {len(JobCgroups(system, node).scan())}",
    ]
    if node != reported:
        notes.append(f"agent.node is {reported}: drains and the nodes table need it to be {node}")
    if "contain" not in config.get("PrologFlags", "").lower():
        notes.append("without PrologFlags=Contain, a job that runs no step is found only after minutes")
    if "gres/gpu" not in config.get("AccountingStorageTRES", ""):
        notes.append("without gres/gpu in AccountingStorageTRES, a job's GPUs are counted from its request")
    return notes
