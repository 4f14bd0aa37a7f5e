"""Placing pods one by one, each on the node that its policy scores highest."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from gpulens_planner.pack.cluster import Cluster, Flags, Floats, Pod
from gpulens_planner.pack.policies import Policy

_KEPT_BYTES = 64 * 2**20
_GPUS_AT_ONCE = 2048  # scoring takes memory for each of them and each typical pod
_HIDDEN = -1


@dataclass
class _Offers:
    """What each node offered one kind of pod when it was last asked."""

    scores: Floats
    taken: Flags
    asked_at: int = _HIDDEN

    @classmethod
    def none(cls, cluster: Cluster) -> "_Offers":
        return cls(np.full(len(cluster.free), -np.inf), np.zeros(cluster.free.shape, np.bool_))


def place(pods: Sequence[Pod], policy: Policy) -> Iterator[tuple[Pod, int, Flags]]:
    """Fills the policy's cluster, and gives each pod that found room with its node and its GPUs there.

    Pods come in few kinds and each changes one node, so only nodes that have changed since the last of its
    kind are scored again. Of equal empty nodes only the first can win, so the others are hidden.
    """
    cluster = policy.cluster
    changed_at = np.zeros(len(cluster.free), np.int64)
    twins = _next_twins(cluster.machines) if policy.first_of_equals else {}
    changed_at[list(twins.values())] = _HIDDEN
    commonest = Counter(pods).most_common(_KEPT_BYTES // (cluster.free.size + changed_at.nbytes))
    kept = {pod: _Offers.none(cluster) for pod, count in commonest if count > 1}
    batch = _GPUS_AT_ONCE // cluster.free.shape[1]
    refused = set()  # none leaves, so these will never fit
    for turn, pod in enumerate(pods):
        if pod in refused:
            continue
        offers = kept.get(pod) or _Offers.none(cluster)
        stale = np.flatnonzero(changed_at > offers.asked_at)
        offers.scores[stale], offers.asked_at = -np.inf, turn
        fitting = cluster.fitting(pod, stale)
        for first in range(0, len(fitting), batch):
            nodes = fitting[first : first + batch]
            offers.scores[nodes], offers.taken[nodes] = policy.offers(pod, nodes)
        node = int(offers.scores.argmax())
        if offers.scores[node] == -np.inf:
            refused.add(pod)
            continue
        if not policy.first_of_equals:
            node = int(policy.chance.choice(np.flatnonzero(offers.scores == offers.scores[node])))
        cluster.take(pod, node, offers.taken[node])
        changed_at[node] = changed_at[twins.pop(node, node)] = turn + 1
        yield pod, node, offers.taken[node].copy()


def _next_twins(machines: pl.DataFrame) -> dict[int, int]:
    """For each node, the next one just like it."""
    twins = machines.with_row_index().select("index", twin=pl.col("index").shift(-1).over(machines.columns))
    return dict(twins.drop_nulls().iter_rows())
