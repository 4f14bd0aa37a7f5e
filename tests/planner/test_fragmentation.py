"""The measure of fragmentation."""

import random

import polars as pl
import pytest

from gpulens_planner.fragmentation import NEED, NODE, commonest, unusable


def nodes_of(*rows):
    return pl.DataFrame([{"weight": 1, "schedulable": True} | row for row in rows], schema=NODE)


def needs_of(*rows):
    return commonest(pl.DataFrame([{"gpus": 1, "gpu_share": 1} | row for row in rows], schema=NEED), 1)


def test_the_published_figure_for_alibaba_s_empty_cluster(corpus):
    machines = pl.read_csv(corpus / "traces/openb-nodes.csv")
    pods = pl.read_csv(corpus / "traces/openb-pods.csv")
    nodes = nodes_of(
        *(
            {"gpus_free": [1] * gpus, "cpus_free": cpus / 1000, "gpu_model": model}
            for cpus, gpus, model in machines.select("cpu_milli", "gpu", "model").iter_rows()
        )
    )
    needs = pods.select(
        gpus="num_gpu",
        gpu_share=pl.col("gpu_milli") / 1000,
        cpus=pl.col("cpu_milli") / 1000,
        memory_bytes=None,
        gpu_models=pl.col("gpu_spec").str.split("|"),
        partitions=None,
    )
    typical = commonest(needs.cast(NEED))
    assert typical.height == 35
    assert round(100 * sum(unusable(nodes, typical).values()) / machines["gpu"].sum(), 2) == 13.94


@pytest.mark.parametrize(
    ("node", "need", "expected"),
    [
        ({}, {}, {}),
        ({"schedulable": False, "cpus_free": 0}, {"cpus": 1}, {"drained": 2}),
        ({"partitions": ["a", "b"]}, {"partitions": ["c"]}, {"partition": 2}),
        ({"partitions": ["a", "b"]}, {"partitions": ["c", "b"]}, {}),
        ({"gpu_model": "NVIDIA-A100-SXM4-80GB"}, {"gpu_models": ["a10"]}, {"model": 2}),
        ({"gpu_model": "NVIDIA-A100-SXM4-80GB"}, {"gpu_models": ["v100", "a100_80gb"]}, {}),
        ({}, {"gpus": 0}, {"no_gpu_wanted": 2}),
        ({}, {"gpus": 3}, {"too_few_gpus": 2}),
        ({"cpus_free": 3}, {"cpus": 4}, {"cpus": 2}),
        ({"memory_free_bytes": 3}, {"memory_bytes": 4}, {"memory": 2}),
        ({}, {"cpus": 4, "memory_bytes": 4, "gpu_models": ["h100"], "partitions": ["a"]}, {}),
        ({"gpus_free": [1 - 0.9, 0.05]}, {"gpu_share": 0.1}, {"partly_taken": 0.05}),
        ({"gpus_free": []}, {}, {}),
    ],
)
def test_each_reason(node, need, expected):
    reasons = unusable(nodes_of({"gpus_free": [1, 1, 0]} | node), needs_of(need))
    assert {name: value for name, value in reasons.items() if value} == expected


def test_it_agrees_with_the_definition_node_by_node():
    chance = random.Random(2)
    nodes = [
        {
            "weight": chance.randint(1, 3),
            "gpus_free": chance.choices([0.0, 0.25, 0.5, 1.0, 1.0], k=chance.choice([1, 4, 8])),
            "cpus_free": chance.randrange(32),
        }
        for _ in range(60)
    ]
    shapes = [(0, 0), (1, 0.25), (1, 0.6), (1, 1), (2, 1), (4, 1)]
    jobs = [(*chance.choice(shapes), chance.choice([2, 8, 24])) for _ in range(80)]
    expected = 0
    for node in nodes:
        for gpus, share, cpus in jobs:
            fits = 0 < gpus <= sum(free >= share for free in node["gpus_free"]) and cpus <= node["cpus_free"]
            expected += node["weight"] * sum(free for free in node["gpus_free"] if not fits or free < share)
    needs = needs_of(*(dict(zip(("gpus", "gpu_share", "cpus"), job, strict=True)) for job in jobs))
    assert sum(unusable(nodes_of(*nodes), needs).values()) == pytest.approx(expected / len(jobs))
