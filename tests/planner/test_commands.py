"""`gpulens advice` and `gpulens report`, as a user runs them."""

import csv
import io
import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from gpulens.cli import app
from gpulens_core.errors import UserError
from gpulens_core.store.layout import Store
from gpulens_planner.advice.stored import advice_for_run
from support.job_history import GIB, HOUR, jobs_of, node, run, watched
from support.results import HOSTILE, commit, finding, table

FORMULAS = ("=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "a;=1", 'a;"=1', "a\n=1")
GREEDY = {"job": HOSTILE, "memory_requested_bytes": 128 * GIB, "host_memory_peak_bytes": 10 * GIB}
RUNS = [watched(n * HOUR, findings=["f"], **GREEDY) for n in range(3)]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    store = Store.create(str(tmp_path_factory.mktemp("planner") / "store"))
    elsewhere = [watched(0, 2 * HOUR, job=HOSTILE, cluster="far") for _ in range(2)]
    commit(
        store,
        jobs=jobs_of(*RUNS, *elsewhere, *(run(0, user=name, job="bash") for name in FORMULAS)),
        findings=table("findings", [finding("f", lost_gpu_seconds=1800)]),
        nodes=table("nodes", [node(0, "n1", schedulable=False)]),
    )
    return store


def output(store, *arguments):
    done = CliRunner().invoke(app, [*arguments, "--store", str(store.root)], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def test_advice_as_text_and_json(store):
    text, result = output(store, "advice"), json.loads(output(store, "advice", HOSTILE, "--json"))
    assert "  Change    #SBATCH --mem=14G" in text
    assert "114 GiB-hours of memory for one run" in text
    assert "fastest" in text
    assert "\x1b" not in text
    assert [(each["kind"], each["job"]) for each in result["advice"]] == [("less_memory", HOSTILE)]
    assert [(each["cluster"], each["slower_pct"]) for each in result["comparisons"]] == [
        ("lab", 0),
        ("far", 100),
    ]
    assert (
        json.loads(json.dumps(advice_for_run(store, dict.fromkeys(["namespace"]) | RUNS[0])))
        == result["advice"]
    )
    assert "0 pieces of advice" in output(store, "advice", "--since", "2026-03-01T13:00")


def test_an_imported_history_is_enough(tmp_path):
    lines = ["JobID|JobName|User|State|Submit|Start|End|Timelimit|NNodes|AllocTRES|MaxRSS|TRESUsageInTot"]
    for day in range(1, 5):
        times = "|".join(f"2026-02-0{day}T{time}:00" for time in ("01:00", "02:00", f"04:0{day}"))
        lines += [
            f"{day}|fold|ada|COMPLETED|{times}|2-00:00:00|1|cpu=8,gres/gpu=1,mem=200G,node=1||",
            f"{day}.0|fold||COMPLETED|{times}||1|cpu=8,gres/gpu=1,mem=200G,node=1|5G|mem=20G",
        ]
    (tmp_path / "sacct.txt").write_text("\n".join(lines) + "\n")
    store = Store.create(str(tmp_path / "store"))
    output(store, "jobs", "import", str(tmp_path / "sacct.txt"))
    found = json.loads(output(store, "advice", "--json"))["advice"]
    assert [each["change"][0].split()[1] for each in found] == ["--mem=27G", "--time=03:00:00"]


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_released_store_is_reported(version):
    store = Store.open(str(Path(__file__).parents[1] / "released" / version / "store"))
    (total,) = json.loads(output(store, "report", "--json"))["totals"]
    assert total["allocated_gpu_h"] >= total["used_gpu_h"] + total["lost_gpu_h"] > 0
    assert json.loads(output(store, "advice", "--json"))["advice"] == []


def test_the_report_says_the_same_in_each_form(store):
    flags = ("report", "--cluster", "lab", "--gpu-hour-price", "2", "--kwh-price", "0.3")
    result = json.loads(output(store, *flags, "--json"))
    ada = result["groups"][0]
    assert (result["since"], result["until"][:19]) == ("2026-03-01T12:00:00Z", "2026-03-01T15:00:00")
    assert (ada["gpu_cost"], ada["energy_cost"], ada["lost_by_cause"]) == (
        6,
        0.45,
        {"thermal_throttling": 0.5},
    )
    first, *others = csv.DictReader(io.StringIO(output(store, *flags, "--csv", "groups")))
    assert (first["user"], first["gpu_cost"], first["lost_thermal_throttling_gpu_h"]) == ("ada", "6.0", "0.5")
    assert {row["energy_kwh"] for row in others} == {""}
    (stranded,) = csv.DictReader(io.StringIO(output(store, *flags, "--csv", "fragmentation")))
    assert float(stranded["drained"]) == result["fragmentation"][0]["drained"] == 4
    lines = [line.split() for line in output(store, *flags).splitlines()]
    assert ["ada", "3", "3.0", "2.2", "0.5", "0.3", "0.0", "25.0%", "1.5", "6.00"] in [
        line[:10] for line in lines
    ]
    assert ["=1+1", "1", "1.0", "-", "-", "-", "1.0"] in [line[:7] for line in lines]
    assert lines[-1][-2:] == ["drained", "100%"]


@pytest.mark.parametrize("delimiter", ",;\t")
def test_no_cell_is_a_formula(store, delimiter):
    rows = list(csv.reader(io.StringIO(output(store, "report", "--csv", "groups")), delimiter=delimiter))
    assert len(rows) == 2 + len(FORMULAS)
    assert [cell for row in rows for cell in row if cell.lstrip().startswith(tuple("=+-@"))] == []


def test_an_empty_store_or_period_is_no_error(store, tmp_path):
    empty = Store.create(str(tmp_path / "empty"))
    assert "No job held" in output(empty, "report")
    assert "No job held" in output(store, "report", "--until", "2020-01-01")
    assert json.loads(output(empty, "report", "--json"))["groups"] == []
    assert json.loads(output(empty, "advice", "--json")) == {"advice": [], "comparisons": []}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("report --csv groups --json", "not both"),
        ("report --since 1d --until 2d", "must be before"),
        ("report --since March", "is not a time"),
        ("report --kwh-price nan", "--kwh-price must be"),
        ("report --gpu-hour-price -1", "--gpu-hour-price must be"),
        ("report --cluster lba", "cluster 'lba'"),
        ("advice trian", "job 'trian'"),
    ],
)
def test_bad_usage_is_one_message(store, arguments, message):
    with pytest.raises(UserError, match=message):
        output(store, *arguments.split())


def test_no_advice_is_not_put_down_to_too_few_runs_when_a_job_recurs(tmp_path):
    store = Store.create(str(tmp_path / "store"))
    commit(store, jobs=jobs_of(*(watched(n * HOUR) for n in range(3))))
    assert "Their requests fit" in output(store, "advice")
    assert "A job recurs once" in output(store, "advice", "--since", "2026-03-01T13:00")
