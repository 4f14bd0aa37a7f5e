"""The benchmark's clusters, and one small one from messages to tables."""

from collections import Counter

from detection.markdown import markdown
from detection.playing import play, steps
from detection.report import Key, Plan, report
from detection.rivals import scrapes_for
from detection.scenarios import KINDS, SEEDS, Trial, trials
from gpulens_core import findings
from gpulens_producers.simulator import Fault, Scenario
from gpulens_producers.simulator.causes import CAUSES

PARTS = ("faults", "slow", "healthy", "live")


def test_every_cause_is_injected_and_every_kind_twenty_times():
    faults = [f for part in ("faults", "slow") for t in trials(part, 7, 1, 1) for f in t.scenario.faults]
    assert {fault.cause for fault in faults} == {cause.name for cause in CAUSES} - {"far_cpus"}
    assert set(KINDS) == set(findings.KINDS) - {"misplacement"}
    counts = Counter(fault.kind for fault in faults)
    assert min(counts[kind] for kind in KINDS) >= 20
    assert sum(trial.gpu_days for trial in trials("healthy", 7, 1, 1)) >= 1000


def test_no_two_clusters_share_a_seed_and_a_smaller_run_is_part_of_a_larger():
    seeds = [t.scenario.seed for seed in SEEDS.values() for part in PARTS for t in trials(part, seed, 1, 1)]
    assert len(seeds) == len(set(seeds))
    assert trials("faults", 7, 1, 0.2) == trials("faults", 7, 1, 1)[:2]
    assert trials("faults", 7, 30, 1)[0].scenario.faults == trials("faults", 7, 1, 1)[0].scenario.faults


def test_steps_are_whole_ticks_and_keep_the_live_span_in_one_piece():
    for trial in (trial for part in PARTS for trial in trials(part, 7, 30, 0.1)):
        spans = list(steps(trial))
        assert sum(end_s - start_s for start_s, end_s in spans) == trial.seconds
        assert all(end_s % 30 == 0 for _, end_s in spans)
        assert trial.live_s in (None, *spans)


def test_an_xid_is_timed_at_its_commit_and_reaches_the_tables():
    scenario = Scenario(gpus=16, faults=(Fault("hardware_fault", "gpu_lost", start_s=60),))
    played = play(Trial("live", scenario, seconds=120, live_s=(60, 70)), scrapes_for(1))
    plan = Plan(7, 1, ["faults", "live"], [1], KINDS, with_rules=True, recordings=None)
    figures = report(plan, {Key(part, 1, ""): played for part in plan.parts})

    delays_s = {name: each["driver-flagged"]["from_cause_s"] for name, each in figures["live"][1].items()}
    # The message is sent after 5 s, and the two stages gather for 2 s and 0.5 s.
    assert 5 < delays_s["gpulens"] < 9
    assert delays_s["Careful, every 30 s"] == 0
    assert figures["mistakes"] == []
    assert "| F1 of 0.95 or more at 1 s | 1.000 | met |" in markdown(figures)
