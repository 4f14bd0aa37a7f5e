"""Finds allocations in which no step runs, as after salloc. They have no cgroup to give them away."""

import random

from gpulens_producers.attribution.allocations import Minor
from gpulens_producers.collectors.base import Unavailable
from gpulens_producers.slurm.client import SlurmClient
from gpulens_producers.slurm.devices import NodeGpus
from gpulens_producers.slurm.squeue import Listed, list_jobs

_MOST_SWEEPS = 6


class Sweeper:
    """Asking what is in use here is cheap. Asking by whom makes slurmctld send its whole queue."""

    def __init__(self, client: SlurmClient, gpus: NodeGpus, node: str) -> None:
        self.trouble: Unavailable | None = None
        self._client = client
        self._gpus = gpus
        self._node = node
        self._unexplained: frozenset[Minor] = frozenset()
        self._sweeps_left = 0  # until it asks who has those; it does not ask twice

    def sweep(self, held: frozenset[Minor]) -> list[Listed]:
        """The node's jobs, if GPUs other than `held` have stayed in use."""
        try:
            jobs, self.trouble = self._search(held), None
        except Unavailable as error:  # a site may hide its nodes, which must not delay other questions
            jobs, self.trouble = [], error
        return jobs

    def _search(self, held: frozenset[Minor]) -> list[Listed]:
        devices = frozenset(filter(None, self._gpus.devices()))
        found = self._gpus.in_use() - held if devices - held else frozenset()
        if found != self._unexplained:
            # A prolog or an epilog is over by the next sweep. Whoever has the whole node may have thousands.
            self._unexplained = found
            self._sweeps_left = random.randint(1, _MOST_SWEEPS if found == devices else 1) if found else 0
            return []
        jobs = list_jobs(self._client, f"--nodelist={self._node}") if self._sweeps_left == 1 else []
        self._sweeps_left = max(self._sweeps_left - 1, 0)
        return jobs
