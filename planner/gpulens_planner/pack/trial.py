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
OBSTACLES = ("model", "no_gpu_wanted", "too_few_gpus", "cpus", "memory", "partly_taken")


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


def pack(machines: pl.DataFrame, needs: pl.DataFrame, policy: str, demand: float, seed: int) -> Packing:
    """`machines` are MACHINE and `needs` are NEED. One seed offers every policy the same pods."""
    if not 0 <= demand <= MOST_DEMAND:
        raise UserError(f"The demand is a multiple of the GPUs, from 0 to {MOST_DEMAND}: 1.3 means 130%.")
    cluster, empty, typical = Cluster(machines), Cluster(machines), typical_needs(needs)
    chance, gpus = np.random.default_rng(seed), int(cluster.gpus.sum())
    pods = arrivals(pods_of(needs), demand * gpus, chance)
    placed = list(place(pods, POLICIES[policy](cluster, typical, chance)))

    @cache
    def fewest_groups(pod: Pod) -> int:
        homes = empty.fitting(pod, np.arange(machines.height))
        return -(-pod.gpus // int(empty.group_size[homes].max()))

    splits = [
        len(set(cluster.group[node, taken])) > fewest_groups(pod) for pod, node, taken in placed if pod.gpus > 1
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
    """Requests for memory vary too much to tell kinds apart by, so each kind has its median."""
    others = [name for name in NEED if name != "memory_bytes"]
    typical = commonest(needs.with_columns(pl.col("memory_bytes").median().over(others))).head(_MOST_TYPICAL)
    return typical.with_columns(pl.col("share") / pl.col("share").sum())


def arrivals(pods: Sequence[Pod], gpus: float, chance: np.random.Generator) -> list[Pod]:
    """The pods shuffled, then random copies, for as long as they ask for no more than `gpus` in all."""
    asked = np.array([pod.gpus * pod.share for pod in pods])
    order = np.concatenate([chance.permutation(len(pods)), chance.integers(len(pods), size=MOST_PODS)])
    count = int(np.searchsorted(asked[order].cumsum(), round(gpus * WHOLE), side="right")) if gpus else 0
    if count > MOST_PODS:
        raise UserError(
            f"It would take over {MOST_PODS:,} of these pods to ask for {gpus:,.0f} GPUs. Lower the demand, "
            "try fewer nodes, or leave out pods that want no GPU."
        )
    return [pods[index] for index in order[:count]]
