"""What Slurm calls this node, which need not be its host name."""

import re
import socket
from contextlib import suppress

from msgspec.structs import replace

from gpulens_core.settings.slurm import SlurmSettings
from gpulens_producers.attribution.processes import read_process, read_stat
from gpulens_producers.collectors.base import Unavailable
from gpulens_producers.collectors.system import System, entries
from gpulens_producers.slurm.client import SlurmClient

_TIMEOUT_S = 10.0  # the agent's start waits for this; it reads slurm.conf, and asks no server
_NAME_OPTION = re.compile(r"\0-[A-Za-z]*?N\0?([^\0]+)")


def slurm_node_name(settings: SlurmSettings, system: System, given: str | None) -> str:
    """`given` stands, unless Slurm is known to have another name for this host."""
    names = _aliases(settings) or _names_of_slurmd(system.proc)
    if given and (given in names or len(names) != 1):
        return given
    return names[0] if len(names) == 1 else socket.gethostname().partition(".")[0]


def _aliases(settings: SlurmSettings) -> list[str]:
    with suppress(Unavailable):
        return SlurmClient(replace(settings, timeout_s=_TIMEOUT_S)).run("scontrol", "show", "aliases").split()
    return []


def _names_of_slurmd(proc: str) -> list[str]:
    """Cloud and dynamic nodes are told their name by `slurmd -N`."""
    pids = (int(name) for name in entries(proc) if name.isdecimal())
    daemons = (read_process(proc, pid) for pid in pids if (s := read_stat(proc, pid)) and s.name == "slurmd")
    commands = ("\0".join(daemon.argv) for daemon in daemons if daemon and daemon.uid == 0)
    return sorted({found[1] for command in commands if (found := _NAME_OPTION.search(command))})
