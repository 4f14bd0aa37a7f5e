"""Describing a workload, making one like it, and playing it in the simulator."""

import json
from dataclasses import replace
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from gpulens.cli import app
from gpulens_core.errors import UserError
from gpulens_planner.workload.cleaning import assemble
from gpulens_planner.workload.description import describe
from gpulens_planner.workload.excerpt import excerpt
from gpulens_planner.workload.fidelity import fidelity, ks_distance
from gpulens_planner.workload.reading import read_workload
from gpulens_planner.workload.synthesis import synthesize
from gpulens_planner.workload.writing import as_csv
from gpulens_producers.simulator import Fault, Scenario, Simulator, Submission
from support.results import HOSTILE

HOUR, DAY = 3600, 86_400


def workload_of(origin=None, **columns):
    return assemble(pl.DataFrame(columns, strict=False), origin=origin)


def output(*arguments):
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


@pytest.fixture(scope="module")
def office():
    """Four weeks of bursts in working hours. Large jobs run longer."""
    rng = np.random.default_rng(1)
    starts = rng.integers(28, size=300) * DAY + rng.integers(9 * HOUR, 17 * HOUR, size=300)
    burst = np.arange(300).repeat(rng.geometric(0.3, 300))
    gpus = rng.choice([1, 8], 300)[burst]
    jobs = workload_of(
        datetime(2026, 6, 1, tzinfo=ZoneInfo("Asia/Tokyo")),
        submit_s=starts[burst] + rng.integers(30, size=len(burst)),
        run_s=(gpus * rng.lognormal(7, 1, len(burst))).round().clip(1, DAY),
        gpus=gpus,
        time_limit_s=np.where(gpus == 1, 4 * HOUR, DAY),
        utilization_pct=rng.uniform(0, 100, len(burst)),
        **{
            name: [f"secret-{name}{each % 7}" for each in burst]
            for name in ("id", "user", "group", "name", "partition")
        },
        cluster="secret",
    )
    nodes = pl.DataFrame({"cluster": "secret", "count": 4, "gpus": 8, "gpu_model": "secret"})
    return assemble(jobs.jobs, nodes, jobs.origin)


def test_the_figures_of_three_jobs():
    workload = workload_of(
        submit_s=[0, HOUR, 4 * HOUR],
        run_s=[2 * HOUR, HOUR, 30],
        gpus=[4, 1, 0],
        gpu_share=[1, 0.5, None],
        time_limit_s=[2 * HOUR, 20 * HOUR, None],
    )
    found = describe(workload, with_classes=False)
    assert (found.jobs, found.gpu_hours, found.cpu_hours, found.users) == (3, 8.5, None, None)
    assert [(band.up_to, band.jobs, band.hours) for band in found.sizes] == [
        (1, 1, 0.5),
        (2, 0, 0),
        (4, 1, 8),
    ]
    assert [(band.up_to, band.jobs) for band in found.limits if band.jobs] == [(10, 1), (100, 1)]
    assert [(part.name, part.jobs) for part in found.kinds] == [("cpu_only", 1), ("gpu", 2)]
    assert [each.jobs_per_hour for each in found.arrivals[:6]] == [1, 1, 0, 0, 1, None]
    assert (found.demand.mean, found.demand.p95, found.demand.peak) == (2.125, 4.5, 4.5)
    assert (found.demand.installed, found.cpu_demand, found.wait_s) == (None, None, None)


def test_arrivals_follow_the_clocks_when_they_change():
    saturday = datetime(2026, 3, 28, 9, tzinfo=ZoneInfo("Europe/Berlin"))
    found = describe(workload_of(saturday, submit_s=[0, 23 * HOUR], run_s=1, gpus=1), with_classes=False)
    assert [(each.weekday, each.hour) for each in found.arrivals if each.jobs_per_hour] == [(5, 9), (6, 9)]


def test_a_long_job_from_before_an_export_does_not_thin_its_demand():
    submit_s = [0, *range(30 * DAY, 32 * DAY, HOUR)]
    found = describe(
        workload_of(submit_s=submit_s, run_s=[40 * DAY] + [HOUR] * 48, gpus=1), with_classes=False
    )
    assert found.demand.mean == 2


def test_classes_are_found_by_what_jobs_asked_for_and_used():
    rng = np.random.default_rng(0)
    planted = np.array([(8, 9e4, 90), (8, 9e4, 5), (1, 100, 90), (0, 100, 0)]).repeat(
        [40, 30, 20, 10], axis=0
    )
    gpus, run_s, busy = planted.T
    workload = workload_of(
        submit_s=np.arange(100), gpus=gpus, run_s=run_s * rng.lognormal(0, 0.1, 100), utilization_pct=busy
    )
    classes = [(each.jobs, each.gpus, each.utilization_pct) for each in describe(workload).classes]
    assert classes == [(40, 8, 90), (30, 8, 5), (20, 1, 90), (10, 0, 0)]


def test_fidelity_tells_a_copy_from_a_stranger(office):
    assert ks_distance(np.array([1, 2, 2, 3]), np.array([2, 3, 3, 3, 3])) == 0.55
    assert fidelity(office, office).copied_rows == office.jobs.height
    slow = fidelity(office, replace(office, jobs=office.jobs.with_columns(pl.col("run_s") * 3)))
    assert (slow.copied_rows, slow.load_ratio, slow.ks["size"]) == (0, 3, 0)
    assert slow.ks["run_time"] > 0.2


@pytest.mark.parametrize(
    ("file", "cluster", "seeds"),
    [("KTH-SP2.swf", None, 1), ("itp.tar.gz", "cluster06", 3), ("itp.tar.gz", "cluster10", 10)],
)
def test_real_traces_are_matched_whatever_the_seed(corpus, file, cluster, seeds):
    source = read_workload(str(corpus / "traces" / file))
    source = source.of_cluster(cluster) if cluster else source
    for seed in range(seeds):
        report = fidelity(source, synthesize(source, seed))
        assert max(report.ks.values()) <= 0.05
        assert report.load_ratio == pytest.approx(1, abs=0.1)
        assert report.copied_rows == 0


@pytest.mark.parametrize(("days", "load"), [(28, 1), (90, 1), (28, 2.5), (56, 0.3)])
def test_any_length_and_load_keep_the_cycle_the_bursts_and_the_link(office, days, load):
    made = synthesize(office, 0, days * DAY, load)
    report = fidelity(office, made)
    assert report.synthetic.span_s == pytest.approx(days * DAY, rel=0.05)
    assert report.load_ratio == pytest.approx(load, rel=0.05)
    assert report.daily_cycle_correlation > 0.85
    assert report.synthetic.burstiness > 0.7 * report.source.burstiness > 4
    assert report.synthetic.size_run_correlation == pytest.approx(
        report.source.size_run_correlation, abs=0.05
    )
    assert (made.jobs["run_s"] <= made.jobs["time_limit_s"]).all()


def test_the_seed_decides_and_no_name_survives(office):
    first, again, other = (as_csv(synthesize(office, seed)) for seed in (1, 1, 2))
    assert first == again != other
    assert "secret" not in first
    assert "user7" in first


@pytest.mark.parametrize(
    "columns",
    [{"run_s": 600, "gpus": 1}, {"run_s": 0, "gpus": 0}, {"run_s": np.arange(30) / 7, "cpus": np.arange(30)}],
)
def test_clockwork_and_oddities_can_be_modelled(columns):
    source = workload_of(submit_s=np.arange(30) * HOUR, **columns)
    for load in (1, 0.2, 7):
        assert fidelity(source, synthesize(source, load=load)).synthetic.jobs == 30 * load


def test_the_planner_and_the_simulator_take_the_file(office, tmp_path):
    source, made = tmp_path / "real.csv", tmp_path / "made.csv"
    source.write_text(as_csv(replace(office, jobs=office.jobs.with_columns(user=pl.lit(HOSTILE)))))
    report = json.loads(output("workload", "synthesize", source, "-o", made, "--json"))
    assert report["synthetic"]["jobs"] == office.jobs.height
    reread = fidelity(office, read_workload(str(made)))
    assert (reread.ks, reread.daily_cycle_correlation) == (report["ks"], report["daily_cycle_correlation"])
    replayed = json.loads(output("plan", "replay", made, "--policy", "easy", "--json"))
    assert replayed["jobs"] == office.jobs.height
    store = ("--store", tmp_path / "store")
    output("simulate", "--workload", made, "--gpus", 16, "--duration", 20, *store)
    stored = json.loads(output("workload", "describe", "--json", *store))
    assert stored["jobs"] == len(excerpt(read_workload(str(made)), 20, 16)[0])
    assert stored["demand"]["installed"] == 16
    assert stored["notes"][0] == "All these jobs are simulated."


def test_the_text_reports(office, tmp_path):
    source = tmp_path / "real.csv"
    jobs = office.jobs.with_columns(cluster=pl.when(gpus=1).then(pl.lit(HOSTILE)).otherwise("cluster"))
    source.write_text(as_csv(replace(office, jobs=jobs)))
    text = output("workload", "describe", source)
    assert text.startswith(f"{jobs.height:,} jobs of 7 users")
    assert "The largest job takes 8. There are 32." in text
    assert "\x1b" not in text
    flags = ("-o", tmp_path / "made.csv", "--cluster", "secret", "--load", 2)
    text = output("workload", "synthesize", source, *flags)
    assert text.startswith(f"Wrote {2 * jobs.filter(gpus=8).height:,} jobs")
    assert "Time between arrivals" in text
    assert "meant to differ" in text


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("-o", "real.csv"), "would be lost"),
        (("-o", "nowhere/made.csv"), "Cannot write"),
        (("-o", "made.csv", "--load", "nan"), "--load must be"),
        (("-o", "made.csv", "--length", "0d"), "--length must be"),
        (("-o", "made.csv", "--length", "3000d", "--load", "100"), "It can make 2 to 1,000,000"),
        (("-o", "made.csv", "--store", "store"), "not both"),
        (("-o", "made.csv", "--cluster", "east"), "No job ran in a cluster 'east'. The jobs name secret."),
    ],
)
def test_bad_flags_are_refused(office, tmp_path, monkeypatch, flags, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "real.csv").write_text(text := as_csv(office))
    with pytest.raises(UserError, match=cause):
        output("workload", "synthesize", "real.csv", *flags)
    assert [file.read_text() for file in tmp_path.iterdir()] == [text]


def test_simulated_jobs_queue_and_run_as_submitted():
    asked = (
        Submission(-100, 160, 8, name="early", user="ann", account="physics"),
        Submission(30, 60, 8, name="waits"),
        Submission(30, 900, 3, time_limit_s=1000, name="small"),
        Submission(90, 60, 8, name="last"),
    )
    scenario = Scenario(gpus=24, interval_s=10, faults=(Fault("thermal_throttling"),), submissions=asked)
    simulator, told = Simulator(scenario), {}
    for _ in range(4):
        simulator.tick()
        told |= {job.job: job for roster in simulator.rosters() for job in roster.jobs}

    def course(name):
        times = (told[name].submitted, told[name].start, told[name].end)
        return told[name].state, *(time and (time - scenario.micros(0)) / 1e6 for time in times)

    assert course("early") == ("completed", -100, -100, 60)
    assert course("waits") == ("running", 30, 60, None)
    assert course("last") == ("queued", 90, None, None)
    assert (told["early"].user, told["early"].account, told["small"].gpus) == ("ann", "physics", 3)
    assert len(told) == len(asked) + 1  # and the job that the fault strikes


def test_what_the_simulator_cannot_play_is_counted():
    workload = workload_of(submit_s=[0, 1, 2], run_s=60, gpus=[2, 0, 16])
    played, notes = excerpt(workload, 60, 8)
    assert played == (Submission(0, 60, 2),)
    assert notes[1:] == [
        "Left out 1 job without GPUs.",
        "Left out 1 job of sizes that there is no room for. Raise --gpus.",
    ]
    with pytest.raises(UserError, match="Raise --gpus"):
        excerpt(workload, 60, 1)


def test_where_few_jobs_have_gpus_the_simulator_plays_those():
    workload = workload_of(submit_s=[0, 1000, 2000, 3000, 4000], run_s=60, gpus=[0, 2, 0, 0, 0])
    assert excerpt(workload, 60, 8)[0] == (Submission(0, 60, 2),)


def test_a_little_demand_does_not_read_as_none(tmp_path):
    (trace := tmp_path / "trace.csv").write_text("submit_s,run_s,gpus\n0,30,1\n1000,30,1\n")
    assert "0.03 on average" in output("workload", "describe", trace)


def test_demand_says_where_it_begins_late(tmp_path):
    recent = "".join(f"{36_000 + 60 * n},60,1\n" for n in range(20))
    (trace := tmp_path / "trace.csv").write_text(f"submit_s,run_s,gpus\n0,36000,1\n{recent}")
    assert "leaves out the first 10.0 h" in output("workload", "describe", trace)
