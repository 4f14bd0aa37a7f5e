"""Packing pods onto nodes."""

import random
from collections import Counter
from statistics import mean

import numpy as np
import polars as pl
import pytest

from gpulens_core.errors import UserError
from gpulens_planner.fragmentation import NEED, unusable
from gpulens_planner.pack import placing
from gpulens_planner.pack.cluster import MACHINE, WHOLE, Cluster, pods_of
from gpulens_planner.pack.policies import POLICIES
from gpulens_planner.pack.reading import read_inventory
from gpulens_planner.pack.trial import arrivals, compare, typical_needs


def machines_of(*rows):
    return pl.DataFrame([{"gpus": 8, "gpus_per_link": 4} | row for row in rows], schema=MACHINE)


def needs_of(*rows):
    return pl.DataFrame([{"gpus": 1, "gpu_share": 1} | row for row in rows], schema=NEED)


def policy_for(name, machines, needs):
    return POLICIES[name](Cluster(machines), typical_needs(needs), np.random.default_rng(0))


def homes(name, machines, needs, typical=None):
    """Each placed pod's node and GPUs, when they come in this order."""
    policy = policy_for(name, machines, needs if typical is None else typical)
    return [
        (node, np.flatnonzero(taken).tolist()) for _, node, taken in placing.place(pods_of(needs), policy)
    ]


def odd_cluster(seed):
    """Few kinds of node and of pod, so that there are twins and repeats, with something unknown in each."""
    pick = random.Random(seed).choice
    nodes = [
        {
            "gpus": gpus,
            "gpus_per_link": pick([1, 2, 3, 4, 8]),
            "cpus": pick([None, 7.5, 32]),
            "memory_bytes": pick([None, 64, 256]),
            "gpu_model": pick([None, "a100", "t4"]),
        }
        for gpus in (8, pick([0, 1, 2]), pick([4, 6, 16]))
    ]
    pods = [
        {
            "gpus": gpus,
            "gpu_share": pick([1, 1, 0.5, 1 / 3, 0.81]) if gpus else 0,
            "cpus": pick([None, 0.1, 2.5, 8]),
            "memory_bytes": pick([None, 8, 50]),
            "gpu_models": pick([None, None, ["t4"], ["a100", "h100"]]),
        }
        for gpus in (0, 1, 1, 1, 1, 2, 3, pick([4, 8, 32]))
    ]
    return machines_of(*(pick(nodes) for _ in range(7)), nodes[0]), needs_of(*(pick(pods) for _ in range(50)))


@pytest.mark.parametrize("name", POLICIES)
def test_nothing_is_overcommitted_and_no_pod_with_room_is_refused(name):
    for seed in range(12):
        machines, needs = odd_cluster(seed)
        nodes, pods, used = machines.to_dicts(), pods_of(needs), Counter()
        placed = list(placing.place(pods, policy_for(name, machines, needs)))

        def gpus_with_room(pod, at, nodes=nodes, used=used):
            node = nodes[at]
            suits = not (pod.models and node["gpu_model"]) or node["gpu_model"] in pod.models
            for what in ("cpus", "memory_bytes"):
                suits &= node[what] is None or used[at, what] + getattr(pod, what) <= node[what] + 1e-6
            return (
                {gpu for gpu in range(node["gpus"]) if used[at, gpu] + pod.share <= WHOLE} if suits else None
            )

        for pod in pods:
            rooms = [gpus_with_room(pod, at) for at in range(len(nodes))]
            if any(room is not None and len(room) >= pod.gpus for room in rooms):
                which, at, taken = placed.pop(0)
                gpus = set(np.flatnonzero(taken).tolist())
                assert (which, len(gpus)) == (pod, pod.gpus)
                assert gpus <= rooms[at]
                used.update({(at, "cpus"): pod.cpus, (at, "memory_bytes"): pod.memory_bytes})
                used.update({(at, gpu): pod.share for gpu in gpus})
        assert not placed


@pytest.mark.parametrize("name", ["best-fit", "fgd", "topology"])
def test_the_shortcuts_choose_what_scoring_every_node_would(name, monkeypatch):
    monkeypatch.setattr(placing, "_GPUS_AT_ONCE", 32)
    for seed in range(6):
        machines, needs = odd_cluster(seed)
        policy, expected = policy_for(name, machines, needs), []
        for pod in pods_of(needs):
            if (nodes := policy.cluster.fitting(pod, np.arange(machines.height))).size:
                scores, taken = policy.offers(pod, nodes)
                policy.cluster.take(pod, nodes[scores.argmax()], taken[scores.argmax()])
                expected.append((nodes[scores.argmax()], np.flatnonzero(taken[scores.argmax()]).tolist()))
        assert homes(name, machines, needs) == expected


def test_fgd_descends_the_measure_that_is_reported():
    for seed in range(6):
        machines, needs = odd_cluster(seed)
        policy = policy_for("fgd", machines, needs)
        list(placing.place(pods_of(needs.head(15)), policy))
        cluster = policy.cluster
        own = policy.fragmentation(np.arange(machines.height), cluster.free, cluster.cpus, cluster.memory)
        assert own.sum() == pytest.approx(sum(unusable(cluster.state(), typical_needs(needs)).values()))


def test_best_fit_scales_to_the_cluster_and_takes_the_tightest_gpu():
    machines = machines_of({"gpus": 16, "cpus": 1000}, {"gpus": 16, "cpus": 900}, {"gpus": 2, "cpus": 1000})
    needs = needs_of({"gpu_share": 0.5}, {"gpu_share": 0.7}, {"gpu_share": 0.3}, {})
    assert homes("best-fit", machines, needs) == [(2, [0]), (2, [1]), (2, [1]), (1, [0])]


def test_fgd_leaves_on_a_gpu_what_a_typical_pod_can_use():
    one, typical = machines_of({"gpus": 2}), needs_of({"gpu_share": 0.5})
    needs = needs_of({"gpu_share": 0.5}, {"gpu_share": 0.3})
    assert homes("best-fit", one, needs) == [(0, [0]), (0, [0])]
    assert homes("fgd", one, needs, typical) == [(0, [0]), (0, [1])]


def test_fgd_minds_memory_where_that_is_what_runs_out():
    machines = machines_of({"gpus": 2, "memory_bytes": 100}, {"gpus": 2, "memory_bytes": 400})
    assert homes("fgd", machines, needs_of({"memory_bytes": 95}), needs_of({"memory_bytes": 40})) == [
        (1, [0])
    ]


def test_topology_keeps_a_pod_within_a_group_and_splits_only_when_it_must():
    needs = needs_of({"gpus": 3}, {"gpus": 3}, {"gpus": 2})
    assert homes("fgd", machines_of({}), needs)[1] == (0, [3, 4, 5])
    assert homes("topology", machines_of({}), needs) == [(0, [0, 1, 2]), (0, [4, 5, 6]), (0, [3, 7])]
    assert homes("topology", machines_of({}, {}), needs, needs_of({}))[2] == (1, [0, 1])
    assert homes("topology", machines_of({}, {"gpus_per_link": 8}), needs_of({"gpus": 8}))[0][0] == 1


def test_a_pod_is_split_only_if_some_node_could_have_kept_it_closer():
    def splits(machines, gpus):
        (result,) = compare(machines, needs_of({"gpus": gpus}), ["best-fit"], 1, 0)
        return result.multi_gpu_pods, result.split_pods

    assert splits(machines_of({}), 8) == (1, 0)
    assert splits(machines_of({}, {"gpus_per_link": 8}), 8) == (2, 1)
    assert splits(machines_of({}), 3) == (2, 1)


@pytest.mark.parametrize("parts", [3, 7, 10])
def test_equal_parts_fill_a_gpu(parts):
    needs = needs_of({"gpu_share": 1 / parts, "cpus": 1 / parts})
    (result,) = compare(machines_of({"gpus": 1, "cpus": 1}), needs, ["fgd"], 2, 0)
    assert (result.pods, result.placed_pods, result.allocated_pct) == (2 * parts, parts, 100)


def test_every_pod_comes_once_before_any_copy_and_the_seed_decides_the_order():
    needs = needs_of(*({"cpus": cpus} for cpus in range(20)))
    first, again, other = (arrivals(needs, 26, np.random.default_rng(seed))["cpus"] for seed in (1, 1, 2))
    assert len(first) == 26
    assert sorted(first[:20]) == list(range(20))
    assert first.to_list() == again.to_list() != other.to_list()


def test_a_demand_that_takes_too_many_pods_is_refused():
    with pytest.raises(UserError, match="over 300,000 of these pods"):
        compare(machines_of({}), needs_of({"gpu_share": 1e-5}), ["fgd"], 1.3, 0)


@pytest.fixture
def openb(corpus):
    return read_inventory(str(corpus / "traces/openb-nodes.csv"), str(corpus / "traces/openb-pods.csv"))


def test_alibaba_s_empty_cluster(openb):
    (empty,) = compare(openb.machines, openb.needs, ["fgd"], 0, 0)
    assert (empty.nodes, empty.gpus, openb.needs.height) == (1213, 6212, 8152)
    assert (empty.allocated_pct, empty.fragmentation_pct) == (0, 13.94)


def test_the_published_allocations_on_alibaba_s_trace(openb):
    """The first three of the ten seeds that benchmarks/plan_pack.py runs."""
    runs = [compare(openb.machines, openb.needs, ["best-fit", "fgd"], 1.3, seed) for seed in range(3)]
    best_fit, fgd = (mean(result.allocated_pct for result in column) for column in zip(*runs, strict=True))
    assert best_fit == pytest.approx(93.08, abs=0.5)
    assert fgd == pytest.approx(95.39, abs=0.3)
