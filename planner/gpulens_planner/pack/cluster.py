"""What is free on each node, as arrays with a row for each."""

from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gpulens_planner.fragmentation import NODE, is_wanted

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]

WHOLE = 1_000_000  # a GPU, in units small enough for seven sevenths and exact in sums
ROUNDING = 1e-9
# A row for each node, in the order that breaks ties. A null amount is unknown, and stops no pod.
MACHINE = pl.Schema(
    {
        "cpus": pl.Float64(),
        "memory_bytes": pl.Float64(),
        "gpus": pl.Int64(),
        "gpu_model": pl.String(),
        "gpus_per_link": pl.Int64(),  # neighbours by index that share NVLink or a PCIe switch
    }
)


class Pod(NamedTuple):
    gpus: int
    share: int  # of each of them, up to WHOLE
    cpus: float
    memory_bytes: float
    models: tuple[str, ...]  # any of these; none for any


def pods_of(needs: pl.DataFrame) -> list[Pod]:
    rows = needs.select("gpus", "gpu_share", "cpus", "memory_bytes", "gpu_models").iter_rows()
    return [
        Pod(gpus, max(1, int(share * WHOLE + 1e-3)), cpus or 0, memory or 0, tuple(models or ()))
        for gpus, share, cpus, memory, models in rows
    ]


class Cluster:
    def __init__(self, machines: pl.DataFrame) -> None:
        self.machines = machines
        self.gpus: Ints = machines["gpus"].to_numpy()
        self.group_size: Ints = machines["gpus_per_link"].to_numpy()
        slots = np.arange(self.gpus.max())
        # A node with fewer GPUs than the largest has the rest taken from the start.
        self.free: Ints = np.where(slots < self.gpus[:, None], WHOLE, 0)
        self.cpus: Floats = machines["cpus"].fill_null(np.inf).to_numpy(writable=True)
        self.memory: Floats = machines["memory_bytes"].fill_null(np.inf).to_numpy(writable=True)
        self.group: Ints = slots // self.group_size[:, None]
        self._group_start = self.group * self.group_size[:, None]
        self._group_end = np.minimum(self._group_start + self.group_size[:, None], len(slots))
        self._of_models: dict[tuple[str, ...], Flags] = {}

    def of_models(self, models: tuple[str, ...]) -> Flags:
        if models not in self._of_models:
            have = self.machines["gpu_model"]
            wanted = [model for model in have.unique().drop_nulls() if is_wanted(model, models)]
            self._of_models[models] = have.is_in(wanted).fill_null(True).to_numpy()
        return self._of_models[models]

    def fitting(self, pod: Pod, nodes: Ints) -> Ints:
        """Those of `nodes` that have room for it."""
        fits: Flags = (
            (self.cpus[nodes] + ROUNDING >= pod.cpus)
            & (self.memory[nodes] >= pod.memory_bytes)
            & ((self.free[nodes] >= pod.share).sum(axis=1) >= pod.gpus)
            & self.of_models(pod.models)[nodes]
        )
        fitting: Ints = nodes[fits]
        return fitting

    def group_sums(self, nodes: Ints, values: Ints | Flags) -> Ints:
        """For each GPU, the sum of `values` over its group."""
        running = np.zeros((len(nodes), values.shape[1] + 1), np.int64)
        values.cumsum(axis=1, out=running[:, 1:])
        rows = np.arange(len(nodes))[:, None]
        sums: Ints = running[rows, self._group_end[nodes]] - running[rows, self._group_start[nodes]]
        return sums

    def groups_spanned(self, nodes: Ints, taken: Flags) -> Ints:
        is_first = self._group_start[nodes] == np.arange(taken.shape[1])
        spanned: Ints = (is_first & (self.group_sums(nodes, taken) > 0)).sum(axis=1)
        return spanned

    def take(self, pod: Pod, node: int, taken: Flags) -> None:
        self.free[node, taken] -= pod.share
        self.cpus[node] -= pod.cpus
        self.memory[node] -= pod.memory_bytes

    def state(self) -> pl.DataFrame:
        """As the measure of fragmentation takes it."""
        return self.machines.select(
            weight=1,
            schedulable=True,
            partitions=None,
            gpu_model="gpu_model",
            gpus_free=pl.Series(self.free / WHOLE),
            cpus_free=pl.Series(self.cpus),
            memory_free_bytes=pl.Series(self.memory),
        ).cast(NODE)
