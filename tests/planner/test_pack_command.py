"""`gpulens plan pack`, as a user runs it."""

import json

import polars as pl
import pytest
from typer.testing import CliRunner

from gpulens.commands.plan import plan
from gpulens_core.errors import UserError
from gpulens_core.store.layout import Store
from gpulens_core.tables import conform
from gpulens_planner.pack.reading import inventory
from gpulens_planner.workload.model import JOB
from support.job_history import jobs_of, node, run
from support.results import commit, table

NODES = "sn,cpu_milli,memory_mib,gpu,model\nb,16000,65536,4,T4\na,4000,65536,4,V100\n"
PODS = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec\np,2000,1024,1,500,\n"


@pytest.fixture
def output(tmp_path):
    def output(nodes=NODES, pods=PODS, *flags):
        (tmp_path / "nodes.csv").write_text(nodes, encoding="utf-8")
        (tmp_path / "pods.csv").write_text(pods, encoding="utf-8")
        return said("--nodes", str(tmp_path / "nodes.csv"), "--pods", str(tmp_path / "pods.csv"), *flags)

    return output


def said(*flags):
    done = CliRunner().invoke(plan, ["pack", *flags], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return json.loads(done.stdout) if "--json" in flags else done.stdout


def test_one_policy_s_figures_are_at_the_top_of_the_json(output):
    result = output(NODES, PODS, "--policy", "fgd", "--demand", "1.3", "--seed", "4", "--json")
    assert (result["pods"], result["placed_pods"]) == (20, 10)  # node a has CPUs for only two
    assert (result["allocated_pct"], result["fragmentation_pct"]) == (62.5, 37.5)
    assert result["fragmentation_by_obstacle_pct"]["cpus"] == 37.5


def test_without_a_policy_all_are_compared(output):
    first = output(NODES, PODS, "--json")
    assert [each["policy"] for each in (first, *first["alternatives"])] == [
        "best-fit",
        "fgd",
        "topology",
        "random",
    ]
    assert (
        output(NODES, PODS, "--policy", "Best-Fit, fgd", "--json")["alternatives"]
        == first["alternatives"][:1]
    )
    text = " ".join(output().split())
    assert "too few CPUs 37.50% 37.50% 37.50% 37.50%" in text
    assert "For lack of `gpus_per_link`" in text


def test_a_list_typed_by_hand_gives_the_same(output):
    nodes = "\ufeffGPU Model; GPUs; CPUs; Memory GiB\r\nV100; 4; 4; 64\r\n\r\nT4; 4; 16; 64\r\n"
    pods = "gpus,cpus,memory_gib,count\n0.5,2,1,3\n"
    sheets = NODES + ",-,-,-,\nTotal,20000,131072,8,\n", PODS + "TOTAL,2000,1024,1,1000,\n"
    assert output(nodes, pods, "--json") == output(*sheets, "--json") == output(NODES, PODS, "--json")


def test_a_job_over_several_nodes_is_a_pod_on_each(output):
    result = output("count,gpus,cpus\n2,8,64", "gpus,cpus,node_count\n16,128,2", "--policy", "fgd", "--json")
    assert (result["nodes"], result["placed_pods"], result["allocated_pct"]) == (2, 2, 100)


def test_it_says_what_it_left_out_and_what_can_never_run(output):
    notes = " ".join(output(NODES, "gpus,model\n1,t4\n1,h100\n16,\nmany,\n", "--json")["notes"])
    assert "Left out 1 row (line 5)" in notes
    assert "The pods give no CPUs" in notes
    assert "has room for 2 pods of the 3 listed" in notes
    assert "unlimited the CPUs (`cpus` or `cpu_milli`) of 1 node" in " ".join(
        output(NODES + "c,n/a,1024,4,T4\n", PODS, "--policy", "fgd", "--json")["notes"]
    )


def test_kinds_of_node_are_mingled_so_that_their_order_decides_little():
    kinds = pl.DataFrame({"count": [2, 4], "gpus": [1, 8]})
    pods = conform(pl.DataFrame({"gpus": [1]}), JOB)
    assert inventory(kinds, pods).machines["gpus"].to_list() == [8, 1, 8, 8, 1, 8]


def test_a_store_gives_both_nodes_and_jobs(tmp_path):
    store = Store.create(str(tmp_path / "store"))
    nodes = table("nodes", [node(0, name, gpus=4) for name in ("n1", "n2")])
    commit(store, jobs=jobs_of(run(0, gpus=3)), nodes=nodes)
    result = said("--nodes", str(store.root), "--pods", str(store.root), "--policy", "best-fit", "--json")
    assert (result["gpus"], result["allocated_pct"], result["fragmentation_pct"]) == (8, 75, 25)


@pytest.mark.parametrize(
    ("nodes", "pods", "flags", "cause"),
    [
        (PODS, NODES, [], "as a list of pods does"),
        (NODES + "a,1000,1,8,T4\n", PODS, [], "Line 4 lists 'a' again"),
        (NODES + "c,1000,1,-8,T4\n", PODS, [], "line 4.*gpu is not a number"),
        ("node,gpus\nc,1.5\n", PODS, [], "parts of GPUs"),
        (NODES + "c,64,1,8,T4\n", PODS, [], "Line 4 has less than one CPU"),
        ("node,cpus\nc,8\n", PODS, [], "No node has a GPU"),
        ("node,gpus\n", PODS, [], "No node has a GPU"),
        ("count,gpus\n1e15,8\n", PODS, [], "over 20,000 nodes"),
        ("count,gpus\n1,1e15\n", PODS, [], "the limit is 128"),
        (NODES, "cpus,gpus\n1,0\n", [], "No pod asks for a GPU"),
        (NODES, "gpus,gpu_milli\n1,1500\n", [], "No pod asks.*more than all of it"),
        (NODES, "count,gpus\n1e15,1\n", [], "over 5,000,000 pods"),
        (NODES, "", [], "It is empty"),
        (NODES, "Dear all", [], "not a CSV"),
        (NODES, PODS, ["--policy", "worst-fit"], "Choose from best-fit, fgd, topology, random"),
        (NODES, PODS, ["--demand", "130"], "1.3 means 130%"),
        (NODES, PODS, ["--demand", "nan"], "1.3 means 130%"),
    ],
)
def test_bad_input_is_refused_with_its_cause(output, nodes, pods, flags, cause):
    with pytest.raises(UserError, match=cause):
        output(nodes, pods, *flags)
