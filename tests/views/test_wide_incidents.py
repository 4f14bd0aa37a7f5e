"""Findings that span nodes, or that only make sense beside other GPUs."""

import json

import polars as pl
import pytest

from gpulens_core.details import details
from gpulens_dashboard.charts import caption
from gpulens_dashboard.series import finding_figure
from support.results import at, commit, features, finding, table

NODES = [f"n{number}" for number in range(1, 21)]
WIDE = {"nodes": NODES, "gpus": [0, 1], "gpu_uuids": [f"{node}-{gpu}" for node in NODES for gpu in (0, 1)]}


def test_a_list_counts_the_nodes_and_one_finding_names_them(store, cli):
    evidence = json.dumps({"competing_job": "etl", "waiting_gpus": 63, "waiting_gpu_seconds": 5400})
    wide = finding("a", kind="io_contention", evidence=evidence, lost_gpu_seconds=7200.0, **WIDE)
    wide |= {"job": "a", "user": "owner of a", "jobs": ["a", "b"]}
    commit(store, findings=table("findings", [wide]))
    listed = cli("findings")
    assert "Where  20 nodes (40 GPUs); worst on n1, GPU 0\n" in listed
    assert "2.0 GPU-hours, of which 1.5 GPU-hours (75%) on 63 other GPUs that waited\n" in listed
    assert "Cause  the competing job etl\n" in listed
    assert "Job    a, b\n" in listed
    assert "n20" not in listed
    assert ", ".join(NODES) in cli("findings", "a")


@pytest.mark.parametrize(("gpu", "ending"), [(None, ""), (1, "; the odd one is n1, GPU 1")])
def test_a_hang_blames_a_node_only_if_a_rank_is_odd(gpu, ending):
    lines = details(finding("a", kind="hang", gpu=gpu, evidence='{"cause_known": false}', **WIDE))
    assert (lines["Where"], lines["Cause"]) == (f"20 nodes (40 GPUs){ending}", "the data does not settle it")


def rows(uuids=True):
    """One job has n1's two GPUs and the first of n2. Power tells them apart: 10, 11, 20 and 21 W."""
    jobs = {(1, 0): "train", (1, 1): "train", (2, 0): "train", (2, 1): "other"}
    return pl.concat(
        features(
            [-86_400, 600],
            f"n{node}",
            gpu,
            gpu_uuid=f"n{node}-{gpu}" if uuids else None,
            job=job,
            run_id=job,
            power_w=10.0 * node + gpu,
        )
        for (node, gpu), job in jobs.items()
    ).lazy()


def figure_of(incident, rows):
    return finding_figure(incident, rows, table("findings", [incident]))


def watts(figure):
    (chart,) = figure.charts
    return {name: (low, high) for name, low, high in chart.points.select("series", "low", "high").rows()}


ODD = {"gpu_uuid": "n1-0", "job": "train", "run_id": "train"}
JOB = {"nodes": ["n1", "n2"], "gpus": [0, 1], "gpu_uuids": ["n1-0", "n1-1", "n2-0"]}


@pytest.mark.parametrize("fields", [{"kind": "straggler"}, {"kind": "hang"} | JOB])
def test_an_odd_gpu_is_drawn_beside_the_rest_of_its_job(fields):
    figure = figure_of(finding("a", **ODD, **fields), rows())
    assert watts(figure) == {"Mean": (10, 10), "Peers": (11, 20)}
    assert "Peers, in grey, are 2 other GPUs of the job." in caption(figure)
    assert figure.gpus == 1


def test_cooling_is_drawn_beside_its_node_over_days():
    cooling = finding("a", kind="hardware_fault", evidence='{"early_warning": "cooling"}', **ODD)
    figure = figure_of(cooling, rows())
    assert watts(figure) == {"Mean": (10, 10), "Peers": (11, 11)}
    assert figure.span[0] == at(-86_400)


@pytest.mark.parametrize("uuids", [True, False])
def test_an_index_of_one_node_does_not_bring_in_another_jobs_gpu(uuids):
    where = JOB if uuids else JOB | {"gpu_uuids": []}
    hang = finding("a", kind="hang", gpu=None, job="train", run_id="train", **where)
    assert watts(figure_of(hang, rows(uuids)))["Mean"] == (10, 20)
