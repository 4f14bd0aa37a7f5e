"""The cluster's hardware, and how it is shared out among jobs and faults."""

import itertools
import uuid
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gpulens_core.records import Subject
from gpulens_producers.simulator.arrays import Groups
from gpulens_producers.simulator.causes import Cause, Storage, find_cause
from gpulens_producers.simulator.scenario import GPUS_PER_NODE, Fault, Scenario
from gpulens_producers.simulator.workloads import LAYOUTS

MODEL = "NVIDIA H100 80GB HBM3"
_PCI_BUSES = ("18", "2a", "3a", "5d", "9a", "ab", "ba", "db")
_STORAGES: tuple[Storage, ...] = ("disk", "disk", "nfs", "lustre")


@dataclass(frozen=True)
class Slot:
    """Adjacent GPUs that run one job after another."""

    gpus: range
    workload: str


@dataclass(frozen=True)
class Target:
    """Where a fault strikes."""

    fault: Fault
    cause: Cause
    node: int
    slot: int
    gpus: range
    neighbour_slot: int | None


class Layout:
    def __init__(self, scenario: Scenario, rng: np.random.Generator) -> None:
        self._scenario = scenario
        firsts = range(0, scenario.gpus, GPUS_PER_NODE)
        self.nodes = Groups([min(GPUS_PER_NODE, scenario.gpus - first) for first in firsts])
        digits = max(2, len(str(len(self.nodes))))
        self.node_names = [f"sim-node{node + 1:0{digits}}" for node in range(len(self.nodes))]
        self.identities = [self._identity(gpu) for gpu in range(scenario.gpus)]
        self.storage = np.array(_STORAGES)[rng.integers(len(_STORAGES), size=len(self.nodes))]
        self.has_psi = scenario.psi & ((self.storage == "disk") | (rng.random(len(self.nodes)) < 0.5))
        self.slots: list[Slot] = []
        self.targets: list[Target] = []
        self._share_out(rng)

    def stable_id(self, *parts: object) -> uuid.UUID:
        """The same in every run of a scenario, and shared with no other cluster or seed."""
        return uuid.uuid5(uuid.NAMESPACE_OID, repr((self._scenario.cluster, self._scenario.seed, *parts)))

    def _identity(self, gpu: int) -> Subject:
        index = gpu % GPUS_PER_NODE
        return Subject(
            gpu=index,
            gpu_uuid=f"GPU-{self.stable_id('gpu', gpu)}",
            gpu_model=MODEL,
            pci_bus_id=f"0000:{_PCI_BUSES[index]}:00",
        )

    def _share_out(self, rng: np.random.Generator) -> None:
        faults = dict(zip(rng.permutation(len(self.nodes)).tolist(), self._scenario.faults, strict=False))
        layouts = itertools.cycle(LAYOUTS)
        for faulty, run in itertools.groupby(range(len(self.nodes)), key=faults.__contains__):
            nodes = list(run)
            if faulty:
                for node in nodes:
                    self._add_target(node, faults[node], rng)
            else:
                self._fill(self.nodes.gpus(nodes[0]).start, self.nodes.gpus(nodes[-1]).stop, layouts)

    def _fill(self, first: int, stop: int, layouts: Iterator[tuple[tuple[int, str], ...]]) -> None:
        while first < stop:
            for size, workload in next(layouts):
                if gpus := range(first, min(first + size, stop)):
                    self.slots.append(Slot(gpus, workload))
                first += size

    def _add_target(self, node: int, fault: Fault, rng: np.random.Generator) -> None:
        cause = find_cause(fault.kind, fault.cause)
        gpus, slot, neighbour_slot = self.nodes.gpus(node), len(self.slots), None
        # With no GPU to spare, the neighbour is a process that the agent does not see.
        if cause.neighbour and len(gpus) > 1:
            self.slots += [Slot(gpus[:-1], cause.workload), Slot(gpus[-1:], "idle")]
            gpus, neighbour_slot = gpus[:-1], slot + 1
        else:
            self.slots.append(Slot(gpus, cause.workload))
        if cause.strikes == "gpu":
            gpus = gpus[rng.integers(len(gpus)) :][:1]
        if cause.storage:
            self.storage[node] = cause.storage
            self.has_psi[node] = self._scenario.psi and cause.storage == "disk"
        self.targets.append(Target(fault, cause, node, slot, gpus, neighbour_slot))
