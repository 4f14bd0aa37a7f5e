"""The cluster's hardware, and how it is shared out among jobs and faults."""

import itertools
import uuid
from dataclasses import dataclass

import numpy as np

from gpulens_core.records import Subject
from gpulens_producers.simulator.arrays import Groups
from gpulens_producers.simulator.causes import Cause, Storage, find_cause
from gpulens_producers.simulator.scenario import GPUS_PER_NODE, Fault, Scenario
from gpulens_producers.simulator.sharing import layouts_for
from gpulens_producers.simulator.workloads import LAYOUTS, WORKLOADS, Shares

MODEL = "NVIDIA H100 80GB HBM3"
_PCI_BUSES = ("18", "2a", "3a", "5d", "9a", "ab", "ba", "db")
_STORAGES: tuple[Storage, ...] = ("disk", "disk", "nfs", "lustre")
_INFINIBAND_SHARE = 0.7


@dataclass(frozen=True)
class Slot:
    """Adjacent GPUs that run one job after another."""

    gpus: range
    workload: str
    is_queued_for: bool = False  # it takes the scenario's submissions of its size


@dataclass(frozen=True)
class Target:
    """Where a fault strikes."""

    fault: Fault
    cause: Cause
    slots: tuple[int, ...]  # of the struck jobs
    gpus: range  # at fault or directly struck
    odd_gpu: int  # one of them, for a cause that singles one out
    neighbour_slot: int | None


class Layout:
    """The cluster is a row of blocks of nodes. A block has one fault, or one of the healthy layouts."""

    def __init__(self, scenario: Scenario, rng: np.random.Generator) -> None:
        self._scenario = scenario
        self._rng = rng
        firsts = range(0, scenario.gpus, GPUS_PER_NODE)
        self.nodes = Groups([min(GPUS_PER_NODE, scenario.gpus - first) for first in firsts])
        digits = max(2, len(str(len(self.nodes))))
        self.node_names = [f"sim-node{node + 1:0{digits}}" for node in range(len(self.nodes))]
        self.identities = [self._identity(gpu) for gpu in range(scenario.gpus)]
        self.storage = np.full(len(self.nodes), "lustre")
        self.infiniband = np.zeros(len(self.nodes), dtype=bool)  # otherwise Ethernet
        self.has_psi = np.zeros(len(self.nodes), dtype=bool)
        self.slots: list[Slot] = []
        self.targets: list[Target] = []
        causes = [find_cause(fault.kind, fault.cause) for fault in scenario.faults]
        self._struck_servers = {c.storage for c in causes if c.storage and c.strikes == "shared"}
        self._without_bystander = sorted(self._struck_servers)
        first = 0
        for nodes, block in self._blocks():
            gpus = range(first, min(first + nodes * GPUS_PER_NODE, scenario.gpus))
            if isinstance(block, Fault):
                self._add_target(gpus, block)
            else:
                self._add_healthy(gpus, block)
            first = gpus.stop

    def stable_id(self, *parts: object) -> uuid.UUID:
        """The same in every run of a scenario, and shared with no other cluster or seed."""
        return uuid.uuid5(uuid.NAMESPACE_OID, repr((self._scenario.cluster, self._scenario.seed, *parts)))

    def nodes_of(self, gpus: range) -> range:
        return range(gpus.start // GPUS_PER_NODE, (gpus.stop - 1) // GPUS_PER_NODE + 1)

    def readers_of(self, server: Storage) -> list[int]:
        """The slots whose pace depends on a file server."""
        return [
            index
            for index, slot in enumerate(self.slots)
            if WORKLOADS[slot.workload].reads_much and self.storage[self.nodes_of(slot.gpus)[0]] == server
        ]

    def _identity(self, gpu: int) -> Subject:
        index = gpu % GPUS_PER_NODE
        return Subject(
            gpu=index,
            gpu_uuid=f"GPU-{self.stable_id('gpu', gpu)}",
            gpu_model=MODEL,
            pci_bus_id=f"0000:{_PCI_BUSES[index]}:00",
        )

    def _blocks(self) -> list[tuple[int, Fault | Shares]]:
        """Each with its number of nodes."""
        blocks: list[tuple[int, Fault | Shares]] = []
        free = len(self.nodes) - Scenario.nodes_needed(self._scenario.faults)
        scenario = self._scenario
        layouts = itertools.cycle(
            layouts_for(scenario.submissions, scenario.healthy_gpus) if scenario.submissions else LAYOUTS
        )
        while free:
            shares = next(layouts)
            nodes = min(free, sum(size for size, _ in shares) // GPUS_PER_NODE)
            blocks.append((nodes, shares))
            free -= nodes
        for fault in self._scenario.faults:
            at = len(blocks) if scenario.submissions else self._rng.integers(len(blocks) + 1)
            blocks.insert(at, (Scenario.nodes_needed([fault]), fault))
        return blocks

    def _add_slot(self, gpus: range, workload: str) -> int:
        self.slots.append(Slot(gpus, workload))
        return len(self.slots) - 1

    def _add_healthy(self, gpus: range, shares: Shares) -> None:
        reads_much = any(WORKLOADS[workload].reads_much for _, workload in shares)
        bystander = self._without_bystander and not reads_much
        self._equip(gpus, reads_much, self._without_bystander.pop() if bystander else None)
        for size, workload in shares:
            if gpus:
                self.slots.append(Slot(gpus[:size], workload, bool(self._scenario.submissions)))
            gpus = gpus[size:]

    def _add_target(self, block: range, fault: Fault) -> None:
        cause, rng = find_cause(fault.kind, fault.cause), self._rng
        self._equip(block, WORKLOADS[cause.workload].reads_much, cause.storage)
        nodes = self.nodes_of(block)
        if cause.fabric:
            self.infiniband[nodes] = cause.fabric == "infiniband"
        if cause.storage and cause.strikes != "shared":
            self.has_psi[nodes] &= cause.storage == "disk"
        node = self.nodes.gpus(nodes[-1] if cause.neighbour else nodes[rng.integers(len(nodes))])
        gpus = block[: (len(nodes) - cause.neighbour_nodes) * GPUS_PER_NODE]
        # With no GPU to spare, the neighbour is a process that the agent does not see.
        if cause.neighbour and not cause.neighbour_nodes and len(node) > 1:
            gpus, node = gpus[:-1], node[:-1]
        jobs = self._split(gpus, cause.job_nodes) if cause.strikes == "shared" else [gpus]
        slots = tuple(self._add_slot(job, cause.workload) for job in jobs)
        spare = block[len(gpus) :]
        brings = "all_to_all" if cause.fabric else "bulk_io" if cause.neighbour_nodes else "light"
        neighbour_slot = self._add_slot(spare, brings) if spare else None
        odd_gpu = node[rng.integers(len(node))]
        struck = {"gpu": range(odd_gpu, odd_gpu + 1), "node": node}.get(cause.strikes, gpus)
        self.targets.append(Target(fault, cause, slots, struck, odd_gpu, neighbour_slot))

    def _split(self, gpus: range, fewest_nodes: int) -> list[range]:
        """Into jobs: two or more, if there is room for them."""
        jobs: list[range] = []
        while (most := len(self.nodes_of(gpus)) - fewest_nodes) >= fewest_nodes:
            size = GPUS_PER_NODE * int(self._rng.integers(fewest_nodes, min(most, 4) + 1))
            jobs.append(gpus[:size])
            gpus = gpus[size:]
        return [*jobs, gpus]

    def _equip(self, gpus: range, reads_much: bool, storage: Storage | None) -> None:
        nodes, rng = self.nodes_of(gpus), self._rng
        # A file server's fault strikes as many nodes as it asks for, so other heavy readers keep off it.
        choices = [each for each in _STORAGES if not (reads_much and each in self._struck_servers)]
        storage = storage or choices[rng.integers(len(choices))]
        self.storage[nodes] = storage
        self.has_psi[nodes] = self._scenario.psi and (storage == "disk" or rng.random() < 0.5)
        self.infiniband[nodes] = rng.random() < _INFINIBAND_SHARE
