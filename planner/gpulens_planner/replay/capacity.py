"""How much each cluster has: as the trace says, as its jobs imply, or as someone would change it."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import TypeAlias

import polars as pl

from gpulens_core.errors import UserError
from gpulens_core.findings import counted
from gpulens_planner.fragmentation import is_wanted
from gpulens_planner.replay.what_if import WHOLE, Change, model_resource
from gpulens_planner.workload.demand import demand
from gpulens_planner.workload.measures import Resource
from gpulens_planner.workload.model import NODES

# By cluster and resource. A resource that is missing is unlimited, but a missing model of GPU is absent.
Capacities: TypeAlias = dict[str, dict[str, int]]

MOST = 2**62  # of a resource, which is more than any cluster has
_COUNTED: tuple[Resource, ...] = ("gpus", "cpus")


def _stated(nodes: pl.DataFrame, clusters: Sequence[str]) -> Capacities:
    """Models of GPU are told apart only where there are several."""
    capacities: Capacities = {cluster: {} for cluster in clusters}
    is_mixed = nodes.filter(pl.col("gpus") > 0)["gpu_model"].drop_nulls().str.to_lowercase().n_unique() > 1
    for node in nodes.iter_rows(named=True):
        has = capacities.setdefault(node["cluster"], {})
        amounts = {name: round(node[name] * one) for name, one in WHOLE.items() if node[name] is not None}
        if is_mixed and node["gpu_model"] and node["gpus"]:
            amounts[model_resource(node["gpu_model"])] = amounts["gpus"]
        for name, amount in amounts.items():
            has[name] = has.get(name, 0) + amount * node["count"]
    return capacities


def as_it_is(
    jobs: pl.DataFrame, nodes: pl.DataFrame, corrections: Sequence[Change]
) -> tuple[Capacities, list[str]]:
    """With a note of what had to be assumed."""
    capacities, assumed = _stated(nodes, jobs["cluster"].unique().sort().to_list()), defaultdict(list)
    for (cluster,), own in sorted(jobs.partition_by("cluster", as_dict=True).items()):
        given = {each.resource for each in corrections if each.cluster in (None, cluster) and not each.times}
        asked = [resource for resource in _COUNTED if (own[resource] > 0).any()]
        # Only a record of what really ran at once says anything of the CPUs beside the GPUs.
        wanted = asked if knows_starts(own) and not given else asked[:1]
        guesses = {name: _implied(own, name) for name in wanted if name not in capacities[cluster]}
        capacities[cluster] |= {name: count * WHOLE[name] for name, count in guesses.items()}
        if words := [
            counted(count, label(name)[:-1]) for name, count in guesses.items() if name not in given
        ]:
            basis = "the most that jobs held at once" if knows_starts(own) else "demand 95% of the time"
            assumed[basis].append(" and ".join(words) + (cluster and f" in {cluster}"))
    for has in capacities.values():
        has.setdefault("gpus", 0)
    notes = [
        f"The trace states no capacity, so assumed enough for {basis}: {', '.join(each)}. --capacity sets it."
        for basis, each in assumed.items()
    ]
    return changed(capacities, corrections, with_hosts=False), [*notes, *_doubts(jobs, nodes)]


def _doubts(jobs: pl.DataFrame, nodes: pl.DataFrame) -> Iterator[str]:
    if idle := sorted(set(nodes["cluster"]) - set(jobs["cluster"])):
        yield f"The capacity includes the nodes of {', '.join(idle)}, where no job ran."
    for name in ("cpus", "memory_bytes"):
        blank = nodes.filter(pl.col(name).is_null(), pl.col(name).count().over("cluster") > 0)
        if blank.height and (jobs[name] > 0).any():
            yield f"Counted no {label(name)} for {counted(int(blank['count'].sum()), 'node')} with no figure."


def models_among(resources: Collection[str], wanted: Sequence[str]) -> list[str]:
    """The resources that are any of these models. As elsewhere, "a100" is "NVIDIA-A100-SXM4-80GB"."""
    exact = set(map(model_resource, wanted))
    loose = [model for model in wanted if model_resource(model) not in resources]
    return [
        name
        for name in resources
        if name in exact or (loose and ":" in name and is_wanted(name.partition(":")[2], loose))
    ]


def _implied(jobs: pl.DataFrame, resource: Resource) -> int:
    """The most that jobs held at once. If it is unknown when they started, enough for 95% of the time."""
    started = jobs.with_columns(pl.col("submit_s") + pl.col("wait_s").fill_null(0)).sort("submit_s")
    held = demand(started, NODES.to_frame(), resource)
    return math.ceil(max(held.peak if knows_starts(jobs) else held.p95, held.largest_job)) if held else 0


def knows_starts(jobs: pl.DataFrame) -> bool:
    return 2 * jobs["wait_s"].null_count() < jobs.height


def changed(capacities: Capacities, changes: Sequence[Change], *, with_hosts: bool) -> Capacities:
    """`with_hosts`: GPUs come and go with their share of CPUs and memory, unless those are changed too."""
    capacities = {cluster: dict(has) for cluster, has in capacities.items()}
    known = {name for has in capacities.values() for name in has}
    for change in changes:
        if (model := change.resource.partition(":")[2]) and len(found := models_among(known, [model])) == 1:
            change = replace(change, resource=found[0])
        for cluster, amount in _apportioned(capacities, change).items():
            has = capacities[cluster]
            named = {each.resource for each in changes if each.cluster in (None, cluster)}
            hosts = {"cpus", "memory_bytes"} - named if with_hosts else set()
            if ":" in change.resource:
                _resize(has, "gpus", has.get("gpus", 0) + amount - has.get(change.resource, 0), hosts)
                has[change.resource] = amount
            elif change.resource == "gpus":
                _resize(has, "gpus", amount, hosts | {name for name in has if ":" in name})
            else:
                _resize(has, change.resource, amount, set() if has.get("gpus") else hosts)
    return capacities


def _resize(has: dict[str, int], resource: str, amount: int, in_step: set[str]) -> None:
    if before := has.get(resource):
        has |= {name: min(has[name] * amount // before, MOST) for name in in_step & has.keys()}
    has[resource] = amount


def _apportioned(capacities: Capacities, change: Change) -> dict[str, int]:
    """Each cluster's new amount, in whole GPUs or CPUs. A total is shared out by the clusters' sizes."""
    if change.cluster is not None and change.cluster not in capacities:
        known = ", ".join(filter(None, capacities))
        raise UserError(f"The trace has no cluster {change.cluster!r}. It names {known or 'none'}.")
    clusters = list(capacities) if change.cluster is None else [change.cluster]
    resource, one = change.resource, WHOLE[change.resource.partition(":")[0]]
    olds = [capacities[cluster].get(resource, 0) for cluster in clusters]
    is_unknown = resource in WHOLE and any(resource not in capacities[cluster] for cluster in clusters)
    if is_unknown and (change.times or len(clusters) > 1):
        raise UserError(
            f"The trace does not say how much there is of {label(resource)}. Give "
            f"{'each cluster' if len(capacities) > 1 else 'it'} an amount with --capacity."
        )
    models = sorted({name for has in capacities.values() for name in has} - WHOLE.keys())
    if resource not in (*WHOLE, *models):
        raise UserError(f"The trace does not tell {resource} apart. Change {' or '.join(['gpus', *models])}.")
    total = round((sum(olds) * change.times + change.plus) / one)
    if not 0 <= total * one <= MOST:
        raise UserError(
            f"That leaves {'less than no' if total < 0 else 'an absurd amount of'} {label(resource)}."
        )
    weights = olds if any(olds) else [1] * len(olds)
    edges = [0, *(total * part // sum(weights) for part in accumulate(weights))]
    return {
        cluster: (high - low) * one for cluster, (low, high) in zip(clusters, pairwise(edges), strict=True)
    }


def label(resource: str) -> str:
    return {"gpus": "GPUs", "cpus": "CPUs", "memory_bytes": "memory"}.get(resource, resource)
