"""The policies on small cases worked out by hand, and on random ones under a checker of their own."""

import gc
import random
from collections import Counter
from dataclasses import astuple, replace
from functools import partial

import polars as pl
import pytest

from gpulens_planner.replay.amounts import fits, pack, unpack
from gpulens_planner.replay.backfill import DEPTH, Easy
from gpulens_planner.replay.comparison import POLICIES
from gpulens_planner.replay.engine import Attempt, Entry, Site, replay
from gpulens_planner.replay.entries import entries_of, with_models
from gpulens_planner.replay.learning import Needs, RunTimes
from gpulens_planner.replay.policy import Job, Policy
from gpulens_planner.replay.profile import PATIENCE_S
from gpulens_planner.workload.model import JOB

RESOURCES = ("gpus", "cpus", "memory_bytes")
HOUR = 3600


def job(submit_s, gpus, run_s, limit_s=None, user=None, used=None):
    return Entry(Job(0, submit_s, gpus, limit_s or run_s, user), 0, run_s, used or gpus)


def attempts_of(policy, *jobs, gpus=8, **site):
    entries = [each._replace(job=replace(each.job, number=number)) for number, each in enumerate(jobs)]
    return replay(entries, Site(("gpus",), (gpus,), **site), POLICIES[policy])


def starts(policy, *jobs, **site):
    latest = {each.job.number: each.start_s for each in attempts_of(policy, *jobs, **site)}
    return [latest[number] for number in range(len(jobs))]


def test_packed_amounts_compare_resource_by_resource():
    draw = random.Random(0).choice
    for _ in range(2000):
        need, room = ({name: draw([0, 1, 2, 2**62, 2**90]) for name in RESOURCES} for _ in range(2))
        assert unpack(RESOURCES, pack(RESOURCES, need)) == need
        assert fits(pack(RESOURCES, need), pack(RESOURCES, room)) == all(need[r] <= room[r] for r in need)


def test_backfilling_fills_a_gap_but_never_delays_the_first_job():
    jobs = job(0, 6, 100), job(1, 8, 100), job(2, 2, 10, limit_s=200), job(3, 2, 50)
    assert starts("fcfs", *jobs) == [0, 100, 200, 200]
    assert starts("easy", *jobs) == [0, 100, 200, 3]


def test_a_long_job_may_take_what_the_first_will_not_need():
    assert starts("easy", job(0, 4, 100), job(1, 6, 100), job(2, 2, 999), job(2, 2, 999)) == [0, 100, 2, 200]


def test_easy_may_delay_the_second_job_and_planning_may_not():
    jobs = job(0, 6, 100), job(1, 6, 100), job(2, 8, 100), job(3, 2, 1000)
    assert starts("easy", *jobs) == [0, 100, 1003, 3]
    assert starts("planning", *jobs) == [0, 100, 200, 300]


def test_sjbf_backfills_the_shortest_first():
    jobs = job(0, 6, 100), job(0, 2, 10), job(1, 8, 100), job(2, 2, 60), job(3, 2, 20)
    assert starts("easy", *jobs)[3:] == [10, 70]
    assert starts("sjbf", *jobs)[3:] == [30, 10]


def test_fair_share_lets_a_light_user_pass_a_heavy_one_for_a_day_at_most():
    def order(run_s):
        return starts(
            "fair-share", job(0, 8, run_s, user="a"), job(1, 8, 9, user="a"), job(2, 8, 9, user="b")
        )

    assert order(100) == [0, 109, 100]
    assert order(30 * HOUR) == [0, 30 * HOUR, 30 * HOUR + 9]


@pytest.mark.parametrize("policy", POLICIES)
def test_a_burst_deeper_than_a_policy_looks_starts_at_once(policy):
    assert set(starts(policy, *[job(0, 1, 10)] * (DEPTH + 9), gpus=1000)) == {0}


def test_profile_goes_by_what_earlier_jobs_took():
    history = job(0, 1, 900, 1000, "slow"), job(0, 1, 10, 1000, "quick")
    jobs = *history, job(1000, 8, 100), job(1001, 8, 900, 1000, "slow"), job(1002, 8, 10, 1000, "quick")
    assert starts("easy", *jobs)[3:] == [1100, 2000]
    assert starts("profile", *jobs)[3:] == [1110, 1100]


def test_profile_keeps_its_promise_to_a_wide_job_under_a_stream_of_short_ones():
    stream = [job(second, 1, 600, user="stream") for second in range(2, 24 * HOUR, 200)]
    started_s = starts("profile", job(0, 1, 600), job(1, 8, 10 * HOUR), *stream)[1]
    assert HOUR < started_s <= 1 + PATIENCE_S


HISTORY = [job(second, 8, 10, user="ada", used=2) for second in (0, 10, 20)]


def test_profile_lends_what_earlier_runs_left_idle():
    jobs = *HISTORY, job(100, 8, 1000, user="ada", used=2), job(101, 6, 900)
    assert starts("easy", *jobs)[-1] == 1100
    assert starts("profile", *jobs)[-1] == 101
    assert starts("profile", *jobs[1:])[-1] == 1100


def test_a_wrong_guess_costs_the_borrower_its_work_and_is_remembered():
    jobs = job(100, 8, 1000, user="ada"), job(101, 6, 900), job(3000, 8, 99, user="ada"), job(3001, 6, 9)
    found = attempts_of("profile", *HISTORY, *jobs)[3:]
    assert [(each.job.number, each.start_s, each.end_s, each.evicted) for each in found] == [
        (3, 100, 1100, False),
        (4, 101, 600, True),
        (4, 1100, 2000, False),
        (5, 3000, 3099, False),
        (6, 3099, 3108, False),
    ]


def test_a_borrower_that_outgrows_its_guess_starts_again_with_its_whole_request():
    found = attempts_of("profile", *HISTORY, job(100, 6, 1000), job(101, 8, 100, user="ada"))[4:]
    assert [(each.start_s, each.end_s, each.kept) for each in found] == [(101, 151, 2), (1100, 1200, 8)]


def test_a_job_goes_to_the_cloud_only_once_it_has_waited_long_enough():
    found = attempts_of("easy", job(0, 8, 100), job(10, 8, 100), job(50, 8, 100), cloud_after_s=50)
    assert [(each.cluster, each.start_s) for each in found] == [(0, 0), (None, 60), (0, 100)]


def test_a_job_is_routed_only_when_home_is_full_and_only_where_it_fits():
    entries = [job(0, 4, 99), job(1, 4, 99), job(2, 4, 99), job(3, 8, 99)]
    found = replay(entries, Site(("gpus",), (8, 2, 4), routes=True), Easy)
    assert [(each.cluster, each.start_s) for each in found] == [(0, 0), (0, 1), (2, 2), (0, 100)]


def test_a_policy_cannot_start_a_job_without_room():
    class Greedy(Policy):
        def decide(self, now_s):
            self.pool.start(next(iter(self.pool.waiting)), now_s)

    with pytest.raises(ValueError, match="no room"):
        replay([job(0, 8, 9), job(1, 1, 9)], Site(("gpus",), (8,)), Greedy)


def random_case(seed):
    """Crowded, with ties in time, and with recurring jobs that mostly leave much of their request idle."""
    rng = random.Random(seed)
    sizes = [
        {"gpus": rng.choice([8, 12]), "cpus": 64, "memory_bytes": 2**40} for _ in range(rng.randint(1, 2))
    ]
    requests = [
        {"gpus": rng.choice([0, 1, 4, 8]), "cpus": rng.randint(1, 40), "memory_bytes": rng.randint(0, 2**39)}
        for _ in range(4)
    ]
    tick_s, now_s, entries = rng.choice([0.1, 1, 1800]), 0, []
    for number in range(80):
        now_s += rng.choice([0, 1, 4, 9]) * tick_s
        kind, run_s = rng.randrange(4), rng.randint(1, 30) * tick_s
        used = {name: most if rng.random() < 0.05 else most // 3 for name, most in requests[kind].items()}
        asked = Job(number, now_s, pack(RESOURCES, requests[kind]), run_s * rng.choice([1, 2, 9]), f"u{kind}")
        entries.append(Entry(asked, rng.randrange(len(sizes)), run_s, pack(RESOURCES, used)))
    capacities = tuple(pack(RESOURCES, size) for size in sizes)
    return entries, Site(RESOURCES, capacities, rng.random() < 0.5, rng.choice([None, None, 0, 20 * tick_s]))


def check(entries, site, attempts):
    """From the record of attempts alone, one resource at a time."""
    finished = Counter(each.job for each in attempts if not each.evicted)
    assert finished == Counter(entry.job for entry in entries), "a job was lost or run twice"
    steps = []
    for entry in entries:
        earliest_s = entry.job.submit_s
        for each in (each for each in attempts if each.job is entry.job):
            assert each.start_s >= earliest_s, "a job started early"
            earliest_s = each.end_s
            assert each.evicted or each.end_s == each.start_s + entry.run_s, "a job ran for the wrong time"
            if each.cluster is None:
                assert each.start_s >= entry.job.submit_s + site.cloud_after_s
                continue
            assert site.routes or each.cluster == entry.home
            kept, used = unpack(RESOURCES, each.kept), unpack(RESOURCES, entry.used)
            peak_s = min(each.start_s + entry.run_s / 2, each.end_s)
            for name in RESOURCES:
                peak = max(kept[name], used[name])
                changes = (each.start_s, kept[name]), (peak_s, peak - kept[name]), (each.end_s, -peak)
                steps += [(each.cluster, name, *change) for change in changes]
    held, totals = Counter(), Counter()
    for cluster, name, time_s, step in steps:
        totals[cluster, name, time_s] += step
    for (cluster, name, _), step in sorted(totals.items()):
        held[cluster, name] += step
        assert held[cluster, name] <= unpack(RESOURCES, site.capacities[cluster])[name], "overcommitted"


@pytest.mark.parametrize("policy", POLICIES)
def test_no_policy_overcommits_loses_a_job_or_starts_one_early(policy):
    evictions = 0
    for seed in range(25):
        entries, site = random_case(seed)
        attempts = replay(entries, site, POLICIES[policy])
        check(entries, site, attempts)
        evictions += sum(each.evicted for each in attempts)
    assert evictions > 20 if policy == "profile" else evictions == 0


def test_the_checker_catches_each_fault():
    entries, site = [job(5, 8, 10), job(5, 8, 10)], Site(RESOURCES, (8,))
    for message, times in {"lost": [5], "early": [4, 15], "overcommitted": [5, 14]}.items():
        attempts = [Attempt(entries[at].job, 0, time_s, time_s + 10, 8) for at, time_s in enumerate(times)]
        with pytest.raises(AssertionError, match=message):
            check(entries, site, attempts)


def with_another_future(entries, attempts, now_s):
    """Until a job is halfway, nothing shows of how long it will run or what it will use."""
    first_starts = {each.job: each.start_s for each in reversed(attempts)}
    for each in entries:
        start_s = first_starts[each.job]
        if start_s + each.run_s / 2 <= now_s:
            yield each
        elif each.job.submit_s <= now_s or each.job.number % 2:
            is_cut_short = start_s > now_s and each.job.number % 3
            yield each._replace(
                run_s=each.run_s / 100 if is_cut_short else each.job.limit_s, used=each.job.need
            )


def changes_with_the_future(seed, run):
    """Whether a decision up to some moment changes with what comes after, and whether a later one does."""

    def decisions(attempts, until_s):
        return [(a.job.number, a.cluster, a.start_s, a.kept) for a in attempts if a.start_s <= until_s]

    entries, site = random_case(seed)
    before, earlier, later = run(entries, site), False, False
    for now_s in (each.job.submit_s for each in entries[15::10]):
        after = run(list(with_another_future(entries, before, now_s)), site)
        earlier |= decisions(after, now_s) != decisions(before, now_s)
        later |= decisions(after, 2 * now_s) != decisions(before, 2 * now_s)
    return earlier, later


@pytest.mark.parametrize("policy", POLICIES)
def test_changing_the_future_changes_no_earlier_decision(policy):
    run = partial(replay, policy=POLICIES[policy])
    assert {changes_with_the_future(seed, run) for seed in range(12)} == {(False, True)}


@pytest.mark.parametrize(("learner", "outcome"), [(RunTimes, "run_s"), (Needs, "used")])
def test_a_profile_that_saw_the_future_would_be_caught(monkeypatch, learner, outcome):
    def run(entries, site):
        truth = {each.job: getattr(each, outcome) for each in entries}
        monkeypatch.setattr(learner, "guess", lambda _, job: truth[job])
        return replay(entries, site, POLICIES["profile"])

    assert sum(changes_with_the_future(seed, run)[0] for seed in range(12)) >= 6


def test_how_a_job_turned_out_is_not_in_what_a_policy_is_told_of_it():
    asked = {"submit_s": 0, "cluster": "", "gpus": 4, "cpus": 8, "memory_bytes": 99, "user": "u", "name": "n"}
    outcomes = "run_s", "wait_s", "gpus_used", "cpus_used", "memory_used_bytes", "utilization_pct"

    def told(amount):
        rows = [asked | dict.fromkeys(outcomes, amount) | {"time_limit_s": limit_s} for limit_s in (50, None)]
        jobs = with_models(pl.DataFrame(rows, JOB), {"": {}})
        return [astuple(each.job) for each in entries_of(jobs, RESOURCES, {"": {}})]

    assert told(1) == told(3) == told(1000)


@pytest.mark.parametrize("policy", POLICIES)
def test_nothing_that_a_policy_can_reach_holds_the_future(policy):
    entries, site = random_case(1)
    looks = []

    class Prying(POLICIES[policy]):
        def submitted(self, job, now_s):
            super().submitted(job, now_s)
            if job.number == 40:
                seen, todo = {}, [self]
                while todo:
                    if id(each := todo.pop()) not in seen and not isinstance(each, type):
                        seen[id(each)] = each
                        todo += gc.get_referents(each) if not hasattr(each, "__globals__") else ()
                assert not any(isinstance(each, Entry | Attempt) for each in seen.values())
                looks.append(max(each.number for each in seen.values() if isinstance(each, Job)))

    replay(entries, site, Prying)
    assert set(looks) == {40}
