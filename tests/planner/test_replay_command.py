"""`gpulens plan replay`, its what-ifs, and the published figures."""

import json
import re

import pytest
from typer.testing import CliRunner

from gpulens.cli import app
from gpulens_core.errors import UserError
from gpulens_core.store.layout import Store
from gpulens_planner.replay.comparison import compare
from gpulens_planner.workload.reading import read_workload
from support.job_history import GIB, HOUR, jobs_of, node, watched
from support.results import HOSTILE, commit, table

TWO_CLUSTERS = "cluster,submit_s,run_s,gpus\neast,0,3600,8\neast,0,3600,8\nwest,0,3600,4\n"


def output(*arguments):
    done = CliRunner().invoke(app, ["plan", "replay", *map(str, arguments)], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return json.loads(done.stdout) if "--json" in arguments else done.stdout


def results(*arguments):
    found = output(*arguments, "--json")
    return [found, *found["alternatives"]]


def store_of(folder, runs, nodes):
    store = Store.create(str(folder / "store"))
    commit(store, jobs=jobs_of(*runs), nodes=table("nodes", nodes))
    return store.root


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """One node. Every hour come two jobs of an hour, each of which asks for all 8 GPUs and uses 2."""
    runs = [watched(n // 2 * HOUR, gpus=8, gpus_used=2, time_limit_s=2 * HOUR, wait_s=0) for n in range(8)]
    return store_of(tmp_path_factory.mktemp("replay"), runs, [node(0, "n1")])


@pytest.fixture
def trace(tmp_path):
    def write(text, name="trace.csv"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


def test_an_administrators_three_questions_in_one_call(store):
    found = results(store, "--policy", "easy,profile", "--what-if", "right-size", "--what-if", "gpus=+8")
    assert [(each["policy"], each["what_if"], each["mean_wait_s"] / HOUR) for each in found] == [
        ("easy", None, 2),
        ("profile", None, 0.875),
        ("easy", "right-size", 0),
        ("profile", "right-size", 0),
        ("easy", "gpus=+8", 0),
        ("profile", "gpus=+8", 0),
    ]
    assert found[-1]["capacity"] == {"gpus": 16, "cpus": 128, "memory_bytes": 1024 * GIB}
    assert [each["utilization_pct"] for each in found[::2]] == [100, 50, 100]
    first = found[0]
    assert (first["jobs"], first["mean_bounded_slowdown"], first["max_wait_s"]) == (8, 3, 4 * HOUR)
    assert (first["resource"], first["recorded_mean_wait_s"]) == ("gpus", 0)
    assert output("--store", store, "--json")["notes"] == []


def test_it_says_when_more_gpus_bring_more_cpus(trace):
    path = trace("submit_s,wait_s,run_s,gpus,cpus\n0,0,9,1,8\n0,9,9,0,8\n")
    both, alone = (output(path, "--what-if", each, "--json") for each in ("gpus=+1", "gpus=+1,cpus=+0%"))
    assert [each["alternatives"][0]["max_wait_s"] for each in (both, alone)] == [0, 9]
    assert "also changes CPUs in proportion. Add cpus=+0% " in both["notes"][-1]
    assert alone["notes"] == both["notes"][:-1]


def test_jobs_that_had_not_started_are_counted_in_a_note(trace):
    path = trace("cluster,submit_s,start,end,gpus\na,0,0,9,1\na,0,,,1\nb,0,,,1\nb,0,0,9,1\n")
    assert "Left out 2 jobs that had not started." in output(path, "--json")["notes"]
    assert "Left out 1 job that had not started." in output(path, "--cluster=a", "--json")["notes"]


def test_a_note_that_counts_other_clusters_too_says_so(trace):
    notes = output(trace(TWO_CLUSTERS + "east,0,soon,1\n"), "--cluster=west", "--json")["notes"]
    assert notes[0].startswith("Over all clusters: Left out 1 row (line 5)")


def test_the_table_shows_only_the_columns_that_matter(store):
    plain, compared = output(store), output(store, "--what-if", "cloud=2.5@0s")
    assert re.search(r"easy +8 +2\.0 h .* 3\.0 +100\.0%", plain)
    assert "Cloud" not in plain
    assert " 0.32\n" in output(store, "--what-if", "cloud=0.01@0s")
    assert re.search(r"cloud=2\.5@0s +8 +0 s +-100% .* 4 +80\n", compared)


def test_lost_work_is_counted(tmp_path):
    runs = [watched(n * HOUR, gpus=8, gpus_used=2 if n < 3 else 8) for n in range(4)]
    borrower = watched(3 * HOUR + 900, gpus=4, user="bo")
    [found] = results(store_of(tmp_path, [*runs, borrower], [node(0, "n1")]), "--policy", "profile")
    assert (found["jobs"], found["evictions"], found["lost_hours"], found["max_wait_s"]) == (5, 1, 1, 2700)
    assert found["utilization_pct"] == 100 * (3 * 8 + (2 + 8) / 2 + 1 + 4) / (5 * 8)
    assert found["fairness"] == round(2.75**2 / (2 * (1 + 1.75**2)), 3)


def test_a_job_waits_for_its_own_model_of_gpu_and_for_memory(tmp_path):
    nodes = [node(0, "a", gpu_model="A100"), node(0, "t", gpu_model="T4")]
    runs = [watched(0, gpus=8, gpu_model="A100", memory_requested_bytes=400 * GIB) for _ in range(2)]
    changes = "gpus:t4=+8", "gpus:A100=+8", "gpus:a100=+8,memory=500G"
    found = results(store_of(tmp_path, runs, nodes), *(f"--what-if={each}" for each in changes))
    assert [each["max_wait_s"] for each in found] == [HOUR, HOUR, 0, HOUR]
    assert [each["capacity"]["gpus"] for each in found] == [16, 24, 24, 24]


def test_a_model_goes_by_any_words_of_its_name(trace):
    nodes = trace("count,gpus,gpu_model\n1,8,NVIDIA-A100-SXM4-80GB\n1,8,Tesla-T4\n1,8,A10\n", "nodes.csv")
    jobs = "submit_s,run_s,gpus,gpu_model\n0,100,8,{0}\n0,100,8,{0}\n".format
    for wanted in ("a100", "a100|h100"):
        found = results(trace(jobs(wanted)), nodes, "--what-if", "gpus:a100=+8")
        assert [each["mean_wait_s"] for each in found] == [50, 0]
        assert "any model" not in " ".join(found[0]["notes"])
    for wanted in ("a100|t4", "h100"):
        assert "Gave GPUs of any model to 2 jobs" in output(trace(jobs(wanted)), nodes)


def test_capacity_that_may_be_a_mistake_is_noted(trace):
    nodes = trace("cluster,count,gpus,cpus\neast,1,8,64\neast,2,8,\neats,1,8,64\n", "nodes.csv")
    found = output(trace("cluster,submit_s,run_s,gpus,cpus\neast,0,9,1,1\n"), nodes, "--json")
    assert found["notes"][:2] == [
        "The capacity includes the nodes of eats, where no job ran.",
        "Counted no CPUs for 2 nodes with no figure.",
    ]


def test_jobs_too_large_for_a_smaller_cluster_go_elsewhere_if_they_may(trace):
    changes = "east/gpus=4,route", "east/gpus=4,cloud=2", "gpus=0,cloud=2"
    arguments = trace(TWO_CLUSTERS), "--capacity=east/gpus=8,west/gpus=20"
    found = results(*arguments, *(f"--what-if={each}" for each in changes))
    assert [(each["jobs"], each["max_wait_s"], each["moved_jobs"], each["cloud_cost"]) for each in found] == [
        (3, HOUR, 0, None),
        (3, 0, 2, None),
        (3, 0, 2, 2 * 16),
        (3, 0, 3, 2 * 20),
    ]
    assert "-100%" not in output(*arguments, "--what-if=east/gpus=4")


def test_parts_of_a_gpu_share_one(trace):
    pods = trace("submit_s,run_s,gpus,gpu_milli\n0,9,1,500\n0,9,1,500\n0,9,1,500\n")
    assert results(pods, "--capacity", "gpus=1")[0]["mean_wait_s"] == 3


def test_several_clusters(trace):
    changes = "route", "gpus=+8", "east/gpus=+8", " GPUs = -25% "
    found = results(
        trace(TWO_CLUSTERS),
        "--capacity",
        "east/gpus=8,west/gpus=12",
        *(f"--what-if={each}" for each in changes),
    )
    assert [
        (each["capacity"]["gpus"], each["jobs"], each["max_wait_s"], each["moved_jobs"]) for each in found
    ] == [
        (20, 3, HOUR, 0),
        (20, 3, 0, 1),
        (28, 3, HOUR, 0),
        (28, 3, 0, 0),
        (15, 1, 0, 0),
    ]
    assert (
        found[0]["notes"][-1]
        == "Left out 2 jobs too large for GPUs = -25%, so its waits look shorter than they would be."
    )
    assert not any("states no capacity" in note for note in found[0]["notes"])
    assert results(trace(TWO_CLUSTERS), "--cluster", "west")[0]["jobs"] == 1


def test_what_is_assumed_is_said(trace):
    path = trace("submit_s,run_s,gpus\n0,1000,4\n1,10,4\n2,0,1\n1000,1,1\n")
    found = output(path, "--policy", "fair-share", "--what-if", "right-size,route", "--json")
    assert found["capacity"] == {"gpus": 4, "cpus": None, "memory_bytes": None}
    assert (found["fairness"], found["recorded_mean_wait_s"], found["cloud_cost"]) == (None, None, None)
    for words in (
        "95% of the time: 4 GPUs",
        "limit of a year",
        "no time",
        "right-size",
        "route",
        "same as easy",
    ):
        assert words in " ".join(found["notes"])


def test_known_waits_give_the_capacity_that_was_really_held(trace):
    [found] = results(trace("submit_s,wait_s,run_s,gpus,cpus\n0,0,9,4,8\n0,5,9,2,8\n0,20,9,4,8\n"))
    assert found["capacity"] == {"gpus": 6, "cpus": 16, "memory_bytes": None}


def test_rules_bind_planning_alone(store, tmp_path):
    (rules := tmp_path / "rules.toml").write_text('[[limit]]\nname = "one"\njobs = 1\n')
    found = results(store, "--capacity", "gpus=16", "--policy", "easy,planning", "--rules", rules)
    assert [each["mean_wait_s"] for each in found] == [0, 2 * HOUR]


def test_a_clusters_name_stays_text(tmp_path):
    text = output(store_of(tmp_path, [watched(0, cluster=HOSTILE)], []))
    assert "1 GPUs" not in text
    assert "\\x1b" in text
    assert "\x1b" not in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--policy=sjf", "no policy 'sjf'. Choose from fcfs"),
        ("--what-if=more", "not a what-if"),
        ("--what-if=", "not a what-if"),
        ("--what-if=cloud=-1", "not a what-if"),
        ("--what-if=gpus=nan", "not a what-if"),
        ("--what-if=gpus=1,024", "'024' is not a what-if"),
        ("--what-if=memory=512", "memory=4T"),
        ("--what-if=gpus=-200%", "less than no GPUs"),
        ("--what-if=east/gpus=999999999,gpus=+999999999%", "absurd"),
        ("--what-if=gpus=+64,gpus=+128", "changes one thing twice"),
        ("--what-if=cloud=2,cloud=3", "changes one thing twice"),
        ("--what-if=gpus=0", "Every job is too large for gpus=0"),
        ("--what-if=cpus=+8", "No job in the trace asks for CPUs"),
        ("--what-if=north/gpus=+8", "no cluster 'north'. It names east, west"),
        ("--what-if=gpus:h100=+8", "does not tell"),
        ("--capacity=route", "not a capacity"),
        ("--cluster=north", "No job ran in a cluster 'north'. The jobs name east, west"),
        ("--store=elsewhere", "not both"),
        ("--rules=rules.toml", "Add --policy planning"),
    ],
)
def test_bad_input_names_its_cause(trace, arguments, message):
    with pytest.raises(UserError, match=re.escape(message)):
        output(trace(TWO_CLUSTERS), arguments)


def test_published_figures_on_kth_sp2(corpus):
    easy, *others = results(
        corpus / "traces/KTH-SP2.swf", "--policy", "easy,sjbf", "--what-if", "exact-limits"
    )
    published = [
        (92.58, 15_696.8, 309_231),
        (69.41, 14_764.0, 372_238),
        (71.72, 15_187.6, 356_843),
        (49.85, 14_296.0, 335_193),
    ]
    for found, (slowdown, flow_s, longest_s) in zip([easy, *others], published, strict=True):
        assert (found["jobs"], found["max_flow_s"]) == (28_481, longest_s)
        assert found["mean_bounded_slowdown"] == pytest.approx(slowdown, rel=0.01)
        assert found["mean_flow_s"] == pytest.approx(flow_s, rel=0.001)

    [profile] = compare(read_workload(str(corpus / "traces/KTH-SP2.swf")), ["profile"]).results
    assert profile.mean_bounded_slowdown < 63.5  # that of EASY++
    for tail in ("p95_wait_s", "p99_wait_s", "max_wait_s"):
        assert getattr(profile, tail) < 1.05 * easy[tail]
