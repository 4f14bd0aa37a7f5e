"""The experiment: offer a cluster more pods than it can hold, and see what is left unusable."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import polars as pl

from gpulens_core.errors import UserError
from gpulens_planner.fragmentation import NEED, commonest, unusable
from gpulens_planner.pack.cluster import WHOLE, Cluster, Pod, pods_of
from gpulens_planner.pack.placing import place
from gpulens_planner.pack.policies import POLICIES

MOST_PODS = 300_000
MOST_DEMAND = 10
_MOST_TYPICAL = 200
# Why a pod cannot use what is free on a node. The first that applies is given.
OBSTACLES = {
    "model": "wrong model",
    "no_gpu_wanted": "it wants no GPU",
    "too_few_gpus": "too few GPUs with room",
    "cpus": "too few CPUs",
    "memory": "too little memory",
    "partly_taken": "scraps of shared GPUs",
}


@dataclass(frozen=True)
class Packing:
    policy: str
    nodes: int
    gpus: int
    pods: int  # offered
    placed_pods: int
    multi_gpu_pods: int  # of those placed
    split_pods: int  # of those
    allocated_pct: float
    fragmentation_pct: float
    fragmentation_by_obstacle_pct: dict[str, float]


def compare(
    machines: pl.DataFrame, needs: pl.DataFrame, policies: Sequence[str], demand: float, seed: int
) -> list[Packing]:
    """Each policy, or every one if none is named, on the same pods. `machines` are MACHINE, `needs` NEED."""
    if unknown := [name for name in policies if name not in POLICIES]:
        raise UserError(f"There is no policy {unknown[0]!r}. Choose from {', '.join(POLICIES)}.")
    if not 0 <= demand <= MOST_DEMAND:
        raise UserError(f"The demand is a multiple of the GPUs, from 0 to {MOST_DEMAND}: 1.3 means 130%.")
    pods = pods_of(arrivals(needs, demand * int(machines["gpus"].sum()), np.random.default_rng(seed)))
    typical = typical_needs(needs)
    return [_pack(machines, pods, typical, policy, seed) for policy in dict.fromkeys(policies or POLICIES)]


def _pack(machines: pl.DataFrame, pods: list[Pod], typical: pl.DataFrame, policy: str, seed: int) -> Packing:
    cluster, empty = Cluster(machines), Cluster(machines)
    chance = np.random.default_rng([seed, 1])  # a stream apart from the one that chose the pods
    placed = list(place(pods, POLICIES[policy](cluster, typical, chance)))
    gpus = int(cluster.gpus.sum())

    @cache
    def fewest_groups(pod: Pod) -> int:
        homes = empty.fitting(pod, np.arange(machines.height))
        return -(-pod.gpus // int(empty.group_size[homes].max()))

    splits = [
        len(set(cluster.group[node, taken])) > fewest_groups(pod)
        for pod, node, taken in placed
        if pod.gpus > 1
    ]
    stranded = unusable(cluster.state(), typical)
    return Packing(
        policy=policy,
        nodes=machines.height,
        gpus=gpus,
        pods=len(pods),
        placed_pods=len(placed),
        multi_gpu_pods=len(splits),
        split_pods=sum(splits),
        allocated_pct=round(100 - 100 * int(cluster.free.sum()) / WHOLE / gpus, 2),
        fragmentation_pct=round(100 * sum(stranded.values()) / gpus, 2),
        fragmentation_by_obstacle_pct={name: round(100 * stranded[name] / gpus, 2) for name in OBSTACLES},
    )


def typical_needs(needs: pl.DataFrame) -> pl.DataFrame:
    """The paper's typical pods, which ignore memory, each parted by its doublings of memory."""
    memory, others = pl.col("memory_bytes"), [name for name in NEED if name != "memory_bytes"]
    kinds = commonest(needs.with_columns(memory * None))
    common = needs.join(kinds, others, "semi", nulls_equal=True, maintain_order="left")
    alike = memory.median().over(*others, memory.log(2).floor().alias("doublings"))
    typical = commonest(common.with_columns(alike), 1).head(_MOST_TYPICAL)
    return typical.with_columns(pl.col("share") / pl.col("share").sum())


def arrivals(pods: pl.DataFrame, gpus: float, chance: np.random.Generator) -> pl.DataFrame:
    """The pods shuffled, then random copies, for as long as they ask for no more than `gpus` in all."""
    asked = (pods["gpus"] * pods["gpu_share"]).to_numpy()
    order = np.concatenate([chance.permutation(len(pods)), chance.integers(len(pods), size=MOST_PODS)])
    count = int(np.searchsorted(asked[order].cumsum(), gpus + 1e-6)) if gpus else 0
    if count > MOST_PODS:
        raise UserError(
            f"It would take over {MOST_PODS:,} of these pods to ask for {gpus:,.0f} GPUs. Lower the demand, "
            "try fewer nodes, or leave out pods that want no GPU."
        )
    return pods[order[:count]]
