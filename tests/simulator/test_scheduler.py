"""What the simulated scheduler tells, and the report against the simulator's own books."""

from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from gpulens_core import wire
from gpulens_core.settings import Settings
from gpulens_core.store.layout import Store
from gpulens_core.store.read import read
from gpulens_core.transport.base import Record
from gpulens_pipeline.cluster_stage import ClusterStage
from gpulens_pipeline.node_stage import NodeStage
from gpulens_pipeline.stage import Stamp
from gpulens_planner.advice.stored import advice_for
from gpulens_planner.report.period import Period
from gpulens_planner.report.reading import read_report
from gpulens_planner.report.totals import Prices, by_group, overall
from gpulens_producers.simulator import Fault, Scenario, Simulator
from support.results import commit

FAULTS = (
    Fault("hang", start_s=1200),
    Fault("hardware_fault", "gpu_lost", start_s=2000),
    Fault("host_memory_pressure", start_s=300, duration_s=None, strength=1),
)
START = datetime(2026, 1, 1, 23, 20, 3, tzinfo=UTC)  # the periods cut through windows, and cross midnight
SCENARIO = Scenario(seed=2, gpus=80, faults=FAULTS, interval_s=5, start=START)
MIDDLE_S, END_S = 1800, 3600


class Played:
    def __init__(self, store):
        self.simulator = simulator = Simulator(SCENARIO)
        self.store, self.rosters, log = store, [], []
        while simulator.elapsed_s < END_S:
            messages, rosters = simulator.tick(), simulator.rosters(last=simulator.elapsed_s == END_S)
            self.rosters += rosters
            log += [(simulator.now_us, wire.encode(each)) for each in (*messages, *rosters)]
            if simulator.elapsed_s == MIDDLE_S:
                self.use_by_the_middle = simulator.use
        log += [(simulator.now_us, wire.encode(each)) for each in simulator.closing_messages()]
        node, cluster, stamp = (
            NodeStage(Settings()),
            ClusterStage(Settings()),
            Stamp("a", 1, simulator.now_us),
        )
        node.consume([Record(0, offset, *entry) for offset, entry in enumerate(log)])
        drained = node.drain(stamp)
        cluster.consume([Record(0, 0, simulator.now_us, drained.summary)])
        commit(
            store,
            **{name: drained.tables[name] for name in ("features", "nodes")},
            **cluster.drain(stamp).tables,
        )
        self.jobs = read(store, "jobs")

    def report(self, first_s, last_s):
        period = Period(*(SCENARIO.start + timedelta(seconds=seconds) for seconds in (first_s, last_s)))
        return read_report(self.store, period, self.jobs)


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    return Played(Store.create(str(tmp_path_factory.mktemp("scheduled") / "store")))


@pytest.mark.parametrize(("first_s", "last_s"), [(0, END_S), (0, MIDDLE_S), (MIDDLE_S, END_S)])
def test_reported_gpu_hours_and_energy_are_within_one_percent(played, first_s, last_s):
    by_then = {0: {}, MIDDLE_S: played.use_by_the_middle, END_S: played.simulator.use}
    gpu_h, kwh = Counter(), Counter()
    for sign, seconds in ((1, last_s), (-1, first_s)):
        for user, use in by_then[seconds].items():
            gpu_h[user] += sign * use.gpu_seconds / 3600
            kwh[user] += sign * use.energy_j / 3.6e6
    accounts = played.report(first_s, last_s).accounts
    (total,) = overall(accounts, "user", Prices()).to_dicts()
    assert total["runs"] > 15
    assert total["allocated_gpu_h"] == pytest.approx(gpu_h.total(), rel=0.01)
    assert total["energy_kwh"] == pytest.approx(kwh.total(), rel=0.01)
    assert total["unmeasured_gpu_h"] < 0.01 * gpu_h.total()
    for row in by_group(accounts, "user", Prices()).to_dicts():
        assert row["allocated_gpu_h"] == pytest.approx(gpu_h[row["user"]], rel=0.01, abs=1e-9)
        assert (row["energy_kwh"] or 0) == pytest.approx(kwh[row["user"]], rel=0.01, abs=0.005)


def test_the_report_shows_the_hang_and_the_drained_node(played):
    report = played.report(0, END_S)
    (hang,) = (truth for truth in played.simulator.truth if truth.kind == "hang")
    assert report.accounts.lost.filter(kind="hang")["lost_s"].sum() == pytest.approx(
        hang.lost_gpu_seconds, rel=0.05
    )
    typical, waiting = report.fragmentation.to_dicts()
    assert typical["drained"] == pytest.approx(8 * 900 / 3600, rel=0.05)
    assert (waiting["jobs"], waiting["simulated"]) == (1, True)


def test_rosters_are_valid_and_tell_how_each_run_ended(played):
    assert all(wire.decode(wire.encode(roster)) == roster and roster.simulated for roster in played.rosters)
    states = dict(played.jobs.select("run_id", "state").rows())
    assert {truth.cause: states[truth.run_id] for truth in played.simulator.truth} == {
        "deadlock": "cancelled",
        "gpu_lost": "failed",
        "host_leak": "out_of_memory",
    }
    assert {"queued", "running", "completed"} <= set(states.values())
    assert played.jobs.filter(gpus=0).height > 10
    assert (played.jobs["run_s"] <= played.jobs["time_limit_s"]).all()
    assert (played.jobs["simulated"].all(), played.jobs["account"].null_count()) == (True, 0)


def test_the_hourly_jobs_get_the_advice_that_they_were_made_for(played):
    found = {(each["job"], each["kind"]) for each in advice_for(played.store, played.jobs)}
    assert {each for each in found if each[0] in ("hourly-eval", "reindex-embeddings", "retrain-ranker")} == {
        ("hourly-eval", "less_memory"),
        ("hourly-eval", "time_limit"),
        ("reindex-embeddings", "more_cpus"),
        ("retrain-ranker", "slower_run"),
    }


def test_polling_changes_no_sample():
    polled, alone = Simulator(SCENARIO), Simulator(SCENARIO)
    for _ in range(20):
        assert polled.tick() == alone.tick()
        polled.rosters()
