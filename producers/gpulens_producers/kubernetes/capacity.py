"""What each node has, and how much of it is handed out."""

from collections import Counter
from collections.abc import Sequence
from collections.abc import Set as AbstractSet

import msgspec

from gpulens_core.records import MAX_LABEL_CHARS
from gpulens_core.scheduling import NodeCapacity
from gpulens_core.settings.kubernetes import KubernetesSettings
from gpulens_producers.kubernetes.demand import MOST, MOST_GPUS, Demand, amounts, gpu_counts, model_in
from gpulens_producers.kubernetes.dra import Claimed, PoolDevice
from gpulens_producers.kubernetes.objects import Fields, Object, Quantities, Status


class _NodeSpec(Fields, frozen=True):
    unschedulable: bool = False


class _NodeStatus(Status, frozen=True):
    allocatable: Quantities | None = None


class Node(Object, frozen=True):
    spec: _NodeSpec = _NodeSpec()
    status: _NodeStatus = _NodeStatus()


class Offer(msgspec.Struct, frozen=True, gc=False):
    empty: NodeCapacity  # with nothing handed out
    gpus: dict[str, int]  # real GPUs or MIG slices, by resource
    shared: frozenset[str]  # the resources that offer each of theirs several times


def offer_of(node: Node, settings: KubernetesSettings) -> Offer:
    labels, has = node.metadata.labels, amounts(node.status.allocatable)
    offered = dict(gpu_counts(has, settings.gpu_resources))
    copies = {name: _copies(name, labels) for name in offered}
    model = model_in(labels)
    if model and "MIG" not in model and offered and all("/mig-" in name for name in offered):
        model += "-MIG"
    reason = "Cordoned" if node.spec.unschedulable else None if node.status.condition("Ready") else "NotReady"
    empty = NodeCapacity(
        node=node.metadata.name,
        schedulable=reason is None,
        reason=reason,
        gpu_model=model,
        cpus=has.get("cpu"),
        memory_bytes=has.get("memory"),
    )
    real = {name: -(-count // copies[name]) for name, count in offered.items()}
    return Offer(empty, real, frozenset(name for name in offered if copies[name] > 1))


def capacity_of(
    offer: Offer, demands: Sequence[Demand], pool: Sequence[PoolDevice], claimed: AbstractSet[Claimed]
) -> NodeCapacity:
    asked: Counter[str] = Counter()
    for demand in demands:
        for name, count in demand.gpus:
            asked[name] += count
    # The device plugin spreads shares, so as many GPUs are taken as shares, until all are.
    taken = sum(min(asked[name], count) for name, count in offer.gpus.items())
    # A GPU that is cut into slices may be offered whole as well.
    cut = {device.parent_uuid for device in pool}
    names = {device.name for device in pool if device.uuid and device.uuid not in cut}
    model = offer.empty.gpu_model or next((device.model for device in pool), None)
    # Where both a device plugin and DRA run, they offer the same GPUs.
    gpus = min(max(sum(offer.gpus.values()), len(names)), MOST_GPUS)
    return msgspec.structs.replace(
        offer.empty,
        gpu_model=model and model[:MAX_LABEL_CHARS],
        gpus=gpus,
        gpus_allocated=min(taken + sum(device.name in claimed for device in pool), gpus),
        cpus_allocated=min(round(sum((demand.cpus for demand in demands), 0.0), 3), MOST),
        memory_allocated_bytes=min(sum((demand.memory_bytes for demand in demands), 0.0), MOST),
    )


def _copies(resource: str, labels: dict[str, str]) -> int:
    """How many pods may share one device, by GPU Feature Discovery's label or GKE's."""
    nvidia = labels.get(f"{resource.removesuffix('.shared')}.replicas", "")
    text = nvidia or labels.get("cloud.google.com/gke-max-shared-clients-per-gpu", "")
    return max(int(text), 1) if text.isdecimal() else 1
