"""`gpulens plan when` and the rules, as a user meets them."""

import json
import re
from datetime import UTC, datetime
from pathlib import Path

import polars as pl
import pytest
from typer.testing import CliRunner

from gpulens.cli import app
from gpulens_core.errors import UserError
from gpulens_core.store.layout import Store
from gpulens_planner.plan.asking import time_limit_s
from gpulens_planner.plan.rules import read_rules
from gpulens_planner.replay.comparison import compare
from gpulens_planner.workload.model import JOB, NODES, Workload
from support.job_history import GIB, HOUR, jobs_of, node, run, waiting
from support.results import HOSTILE, T0, commit, table

# T0 is Sunday, 2026-03-01, 12:00 UTC.
MANUAL = re.search(r"```toml\n(.*?)```", (Path(__file__).parents[2] / "docs/plan-when.md").read_text(), re.S)[
    1
]


def running(job_id, nodes, left_s, **fields):
    limit = {"time_limit_s": left_s and HOUR + left_s, "node_count": len(nodes)}
    return run(-HOUR, job_id=job_id, nodes=nodes, state="running", end=None, **limit | fields)


def store_of(folder, nodes, jobs):
    store = Store.create(str(folder / "store"))
    commit(store, nodes=table("nodes", nodes), jobs=jobs_of(*jobs))
    return store


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Job 3 needs both A100 nodes, and has them from hour 4 to hour 6."""
    gpu = {"partitions": ["gpu"], "cpus_allocated": 8}
    nodes = [
        node(-600, "gpu01", schedulable=False),
        node(0, "gpu01", gpus_allocated=8, **gpu),
        node(0, "gpu02", gpus_allocated=4, **gpu),
        node(0, "gpu03", gpu_model="h100", partitions=["gpu"], schedulable=False),
        node(0, "cpu01", gpus=0, gpu_model=None, partitions=["cpu"], memory_bytes=128 * GIB),
        node(-HOUR, "removed"),
    ]
    jobs = [
        running("1", ["gpu01"], 4 * HOUR, gpus=8, account="vision"),
        running("2", ["gpu02"], HOUR, gpus=4, job="crash-1"),
        waiting(-60, job_id="3", gpus=16, gpu_model="a100", time_limit_s=2 * HOUR, user=HOSTILE),
        waiting(-50, job_id="4", gpus=8, reason="Dependency"),
        waiting(-40, job_id="5", gpus=8, imported=True),
    ]
    return store_of(tmp_path_factory.mktemp("when"), nodes, jobs)


def text(store, flags):
    arguments = ["plan", "when", *flags.split(), "--store", str(store.root)]
    done = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def planned(store, flags):
    """For each job: the hours to its start, its nodes, and what it waits for."""
    return [
        (
            job["wait_s"] and job["wait_s"] / HOUR,
            job["nodes"] and " ".join(job["nodes"]),
            " ".join(each["name"] or each["kind"] for each in job["waits_for"]),
        )
        for job in json.loads(text(store, f"{flags} --json"))["jobs"]
    ]


@pytest.mark.parametrize(
    ("flags", "answer"),
    [
        ("3", (4, "gpu01 gpu02", "gpus")),
        ("-G 4 -t 4:00:00", (0, "gpu02", "")),
        ("-G 4 -t 4:00:01", (6, "gpu01", "gpus")),
        ("--gres gpu:A100:8 -t 3h", (1, "gpu02", "gpus")),
        ("--gpus-per-node 5 -N 2 -t 1", (6, "gpu01 gpu02", "gpus")),
        ("-n 100 -t 1h", (0, "cpu01 gpu01", "")),
        ("-n 3 -c 40 -t 1h", (0, "cpu01 gpu01 gpu02", "")),
        ("-c 4 --mem 200gb -t 1h", (0, "gpu01", "")),
        ("-p cpu --mem 200G", (None, None, "size")),
        ("-G h100:1", (None, None, "nodes_out")),
        ("-G h100:1 --resume gpu03", (0, "gpu03", "")),
        ("-G 8 -t 5h --deadline 2026-03-01T23:00", (6, "gpu01", "gpus")),
        ("-G 8 -t 5h --deadline 10h", (None, None, "deadline")),
        ("-p cpu --begin 90m", (1.5, "cpu01", "begin")),
        ("-p cpu --begin now+2hours --deadline now+1week", (2, "cpu01", "begin")),
        ("-p cpu --begin now+1800", (0.5, "cpu01", "begin")),
        ("3 --cancel 1", (1, "gpu01 gpu02", "gpus")),
        ("--queue --drain gpu[02-03]", (None, None, "nodes_out")),
    ],
)
def test_a_job_is_told_when_where_and_why(store, flags, answer):
    assert planned(store, flags) == [answer]


def test_the_answer_in_words(store):
    told = text(store, "-G 4 -t 8h")
    for words in (
        "ago, so this is the plan as it stood then",
        "would start in 6.0 h, at 2026-03-01 18:00:00 UTC",
        "GPUs, held until then by 3",
        "With --time 4:00:00 it would start at once",
        "(2 running, 1 waiting)",
        "1 job on hold",
        "1 node out of service",
    ):
        assert words in told
    listed = text(store, "--queue --resume gpu03 --cancel 2")
    assert "gpu03 came back and 2 ended now" in listed
    assert "**bold**" in listed
    assert "\x1b" not in listed


def test_a_job_that_is_too_large_is_told_what_there_is(store):
    told = text(store, "-G a100:100")
    assert "100 GPUs, 1 CPU in all, for" in told
    assert "2 nodes with 16 GPUs in all, and at most 8 GPUs, 64 CPUs and 512.0 GiB on one" in told


def test_a_fresh_store_is_planned_from_now(tmp_path):
    ago_s = (datetime.now(UTC) - T0).total_seconds() - 300
    job = running("1", ["n"], ago_s + HOUR, gpus=8)
    result = json.loads(text(store_of(tmp_path, [node(ago_s, "n", gpus_allocated=8)], [job]), "-G 1 --json"))
    assert not result["stale"]
    assert result["jobs"][0]["wait_s"] == pytest.approx(HOUR - 300, abs=100)
    assert result["jobs"][0]["after"] == ["1"]


def test_a_job_takes_more_and_smaller_nodes_if_that_is_sooner(tmp_path):
    nodes = [node(0, "big", gpus_allocated=1), node(0, "s1", gpus=4), node(0, "s2", gpus=4)]
    store = store_of(tmp_path, nodes, [running("1", ["big"], HOUR)])
    assert planned(store, "-G 8") == [(0, "s1 s2", "")]
    assert planned(store, "-G 8 -N 1") == [(1, "big", "gpus")]
    assert planned(store, "-G 8 --cancel 1") == [(0, "big", "")]


def test_what_the_store_cannot_tell_is_assumed_aloud(tmp_path):
    names = ("endless", "late", "unknown", "most", "rest")
    nodes = [
        node(0, name, partitions=[name], gpus_allocated=2 if name == "rest" else 8, cpus=None)
        for name in names
    ]
    jobs = [
        running("1", ["endless"], None, gpus=8),
        running("2", ["late"], -60, gpus=8),
        running("3", ["most", "rest"], HOUR, gpus=10),
        *(waiting(n, partition=name, gpus=6 if name == "rest" else 1) for n, name in enumerate(names)),
    ]
    store = store_of(tmp_path, nodes, jobs)
    hours = {name: hours for hours, name, _ in planned(store, "--queue --default-time 2h")}
    assert hours == {"endless": 2, "late": 5 / 60, "unknown": 2, "most": 1, "rest": 0}
    told = text(store, "--queue")
    assert all(
        words in told for words in ("6 jobs with no time", "1 job past the", "1 node with more handed")
    )


def test_an_array_is_planned_task_by_task_within_its_limit(tmp_path):
    nodes = [node(0, "n", gpus_allocated=1, cpus_allocated=8)]
    jobs = [running("81_0", ["n"], HOUR), waiting(0, job_id="81_[1,3-7:2%2]", time_limit_s=2 * HOUR)]
    store = store_of(tmp_path, nodes, jobs)
    assert planned(store, "81") == [(0, "n", ""), *((hours, "n", "array 81") for hours in (1, 2, 3))]
    assert planned(store, "81_5") == [(2, "n", "array 81")]
    commit(store, jobs=jobs_of(waiting(1, job_id="82_[1-999999999]")))
    with pytest.raises(UserError, match="a plan takes 20,000"):
        text(store, "--queue")


@pytest.mark.parametrize(
    ("flags", "answer"),
    [
        ("-G 9 -t 14h -A vision", (29, "gpu01 gpu02", "vision by day")),  # Monday, 18:00 in Berlin
        ("-G 9 -t 13h -A vision", (6, "gpu01 gpu02", "gpus")),
        ("-G 8 -t 20h", (27, "gpu01", "course")),
        ("-G 8 -t 20h -A teaching", (6, "gpu01", "gpus")),
        ("-G 8 -t 7d", (None, None, "course")),
        ("-p cpu -t 8d", (197, "cpu01", "maintenance")),
        ("-p cpu -L abaqus", (0, "cpu01", "")),
        ("-p cpu -L abaqus:2", (1, "cpu01", "abaqus")),
    ],
)
def test_the_rules_of_the_manual(store, tmp_path, flags, answer):
    (tmp_path / "rules.toml").write_bytes(b"\xef\xbb\xbf" + MANUAL.replace("\n", " \r\n").encode())
    assert planned(store, f"{flags} --rules {tmp_path}/rules.toml") == [answer]


def rules_of(tmp_path, content, origin=T0):
    (tmp_path / "rules.toml").write_text(content)
    return read_rules(tmp_path / "rules.toml", origin)


def test_a_repeat_keeps_to_the_wall_clock_and_the_working_week(tmp_path):
    periods = rules_of(tmp_path, MANUAL, datetime(2026, 3, 27, tzinfo=UTC)).limits[0].periods
    hours = [(start / HOUR, end / HOUR) for start, end in periods if end > 0]
    assert hours[:2] == [(7, 17), (72 + 6, 72 + 16)]  # summer time begins on the Sunday


def test_rules_as_people_type_them(tmp_path):
    clean = 'nodes = "n[1-2]"\nusers = ["a", "b"]\nstart = 2026-03-02T00:00:00Z\nend = 2026-03-03T00:00:00Z'
    typed = 'end = "2026-03-03 01:00+01:00"\nnodes = ["n1, n2 "]\nusers = "a, b"\nstart = 2026-03-02'
    one, other = (rules_of(tmp_path, f'[[reservation]]\nname = "r"\n{each}') for each in (clean, typed))
    assert one == other
    assert rules_of(tmp_path, MANUAL.replace("8\n", '"8"\n').replace('"week"', '" Week"')) == rules_of(
        tmp_path, MANUAL
    )
    assert one.reservations[0].periods == ((12 * HOUR, 36 * HOUR),)


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ("gpu = 4", "unknown key `gpu`"),
        ("gpus = -1", r"limit\[0\].gpus"),
        ("", "limits nothing"),
        ('memory = "512"', "with a unit"),
        ("gpus = 1\nstart = 08:00:00", "needs a date"),
        ('gpus = 1\nstart = "2026-13-01"', "needs a date"),
        ("gpus = 1\nend = 9999-12-31", "needs a date"),
        ("gpus = 1\nstart = 2026-03-02\nend = 2026-03-01", "must end after"),
        ('gpus = 1\nstart = 2026-03-01\nend = 2026-03-03\nevery = "day"', "before the next start"),
        ('gpus = 1\nevery = "month"', "day, weekday or week"),
        ("gpus = ", "not valid TOML"),
    ],
)
def test_a_bad_rule_is_named(tmp_path, rule, cause):
    with pytest.raises(UserError, match=cause):
        rules_of(tmp_path, f'[[limit]]\nname = "l"\n{rule}')


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("", "Give one of these"),
        ("3 -G 1", "Give one of these"),
        ("-t soon", "--time takes"),
        ("-t 0", "--time takes"),
        ("-G 1 -N 2", "is the total"),
        ("-G 1.5", "--gpus takes"),
        ("-G a10:1", "no.* model 'a10'. There are: NVIDIA"),
        ("-p gpus", "There are: cpu, gpu"),
        ("--mem lots", "--mem takes"),
        ("-L abaqus", "no licence"),
        ("--begin 14:00", "--begin takes"),
        ("--queue --drain removed", "not a node"),
        ("--queue --cancel 9", "no job '9'"),
        ("--queue --cluster far", "--cluster: lab"),
        ("1", "started already"),
        ("4", "reason is Dependency"),
    ],
)
def test_a_bad_question_is_refused(store, flags, cause):
    with pytest.raises(UserError, match=f"(?i){cause}"):
        text(store, flags)


def test_time_limits_read_as_in_sbatch():
    texts = ("90", "90:30", "1:30:00", "2-12", "2-12:30", "2-12:30:15", " 1h30m", "1.5D")
    seconds = [5400, 5430, 5400, 216_000, 217_800, 217_815, 5400, 129_600]
    assert [time_limit_s("--time", each) for each in texts] == seconds


def replayed(jobs, rules=None):
    """Jobs are (GPUs, time limit, run time, group), and arrive together at a cluster of 4 GPUs."""
    names = ("gpus", "time_limit_s", "run_s", "group")
    rows = [dict(zip(names, job, strict=True), submit_s=0, gpu_share=1) for job in jobs]
    nodes = pl.DataFrame([{"count": 1, "gpus": 4}], schema=NODES)
    workload = Workload(pl.DataFrame(rows, schema=JOB), nodes)
    return {
        each.policy: round(each.mean_wait_s * len(jobs))
        for each in compare(workload, ["planning", "easy"], rules=rules).results
    }


def test_a_replay_delays_no_job_for_a_later_one():
    """EASY lets the last job start at once, which holds the third back."""
    jobs = [(3, 100, 100, None), (2, 100, 100, None), (4, 100, 100, None), (1, 1000, 1000, None)]
    assert replayed(jobs) == {"planning": 100 + 200 + 300, "easy": 100 + 1000}


def test_a_replay_obeys_the_rules(tmp_path):
    limit = '[[limit]]\nname = "l"\naccounts = "a"\ngpus = 1\n'
    closed = '[[reservation]]\nname = "r"\nend = 1970-01-01T00:10:00\n'
    jobs = [(1, 500, 100, "a"), (1, 500, 100, "a"), (2, 500, 100, "b")]
    assert replayed(jobs, rules_of(tmp_path, limit + closed, None)) == {"planning": 3 * 600 + 100, "easy": 0}
    for content, cause in {
        limit.replace('"a"', '"b"'): "Job 3 .* never start under the limit 'l'",
        limit + 'memory = "1T"': "does not count",
        closed + 'nodes = "n1"': "pools the nodes",
    }.items():
        with pytest.raises(UserError, match=cause):
            replayed(jobs, rules_of(tmp_path, content, None))
