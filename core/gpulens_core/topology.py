"""Where a node's GPUs sit among its CPUs and each other."""

from enum import IntEnum

import msgspec

from gpulens_core.records import Label, SmallInt


class GpuPlace(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    gpu: SmallInt | None = None
    gpu_uuid: Label | None = None
    pci_bus_id: Label | None = None
    numa_node: SmallInt | None = None
    local_cpus: Label | None = None  # as the kernel lists them: 0-23,48-71
    pcie_path: tuple[Label, ...] = ()  # the root complex and each bridge above the GPU
    nvlink_peers: tuple[Label, ...] = ()  # the UUIDs of the GPUs that it reaches over NVLink


class Scatter(IntEnum):
    """`scatter_level`: how a job's GPUs on a node compare with the best set of as many there."""

    NONE = 0
    SOCKETS = 1
    NO_NVLINK = 2
