"""Prometheus's and Alertmanager's semantics, on series made by hand."""

import numpy as np
import polars as pl
import pytest

from detection import prometheus
from detection.alertmanager import Alert, grouped
from detection.prometheus import Prometheus
from detection.rules import PUBLISHED, Rule, read_tuning
from detection.signals import SIGNALS
from detection.tuning import Tally, search
from gpulens_core.tables import TIME

START_S = 1_800_000_000
HOT = Rule("heat", "temperature_c", 85, 120)


def rows(seconds, node="a", **columns):
    ts = pl.Series((START_S + np.array(seconds)) * 1_000_000).cast(pl.Int64).cast(TIME)
    return pl.DataFrame({"ts": ts, "node": node, **columns})


def temperatures(hot, seconds=range(1000)):
    return {"gpu_samples": rows(seconds, gpu=0, temperature_c=[90 if hot(s) else 60 for s in seconds])}


def firing(rule, *batches, period_s=1):
    server = Prometheus([rule], period_s, 1)
    for tables in batches:
        server.feed(tables)
    server.finish()
    return sorted(server.alerts(rule).select(pl.col("fired", "resolved") - START_S).rows())


def test_an_alert_fires_after_its_hold_and_resolves_at_the_first_false_evaluation():
    assert firing(HOT, temperatures(lambda s: 100 <= s < 500)) == [(220, 500)]
    assert firing(HOT, temperatures(lambda s: 100 <= s <= 220)) == [(220, 221)]
    assert firing(HOT, temperatures(lambda s: 100 <= s < 220)) == []


def test_one_false_evaluation_resets_the_hold_unless_it_falls_between_scrapes():
    flickering = temperatures(lambda s: 100 <= s < 500 and s != 200)
    assert firing(HOT, flickering) == [(321, 500)]
    assert firing(HOT, flickering, period_s=30) == [(240, 510)]


def test_a_series_keeps_its_value_over_a_gap_of_five_minutes_at_most():
    assert firing(HOT, temperatures(lambda s: True, [*range(100), *range(300, 400)])) == [(120, 400)]
    assert firing(HOT, temperatures(lambda s: True, [*range(100), *range(500, 700)])) == [(620, 700)]


def test_a_scrape_sees_all_of_a_counter_and_one_reading_of_a_gauge():
    bursts = [0 if s % 30 == 0 else 100 for s in range(600)]
    hosts = {"host_samples": rows(range(600), cpu_iowait_pct=bursts, running_task_count=bursts, cpu_count=1)}
    assert firing(Rule("", "iowait_pct_5m", 50, 60), hosts, period_s=30)
    assert not firing(Rule("", "load_per_core", 2, 60), hosts, period_s=30)


def test_a_node_is_down_while_it_gives_nothing():
    hosts = pl.concat([rows(range(1000), "b"), rows([*range(100), *range(700, 1000)])])
    assert firing(Rule("", "down", 0, 300), {"host_samples": hosts}) == [(400, 700)]


def test_an_old_xid_sets_the_gauge_but_has_expired_for_the_careful_rule():
    tables = temperatures(lambda s: False) | {"events": rows([-5000, 200], gpu=[0, 1], kind="xid", code=79)}
    assert [fired for fired, _ in firing(Rule("", "xid_gauge", 0), tables)] == [0, 200]
    assert firing(Rule("", "listed_xid", 0), tables) == [(200, 800)]


def test_a_clock_that_is_a_little_behind_does_not_move_an_alert_a_whole_interval():
    server = Prometheus([rule := Rule("", "xid_gauge", 0)], 30, 30)
    server.feed({"events": rows([59.5], kind="xid", code=79)})
    server.finish()
    assert server.alerts(rule)["fired"].to_list() == [START_S + 60]


def test_a_peer_outlier_is_judged_within_its_job():
    def gpu(index, run, power_w):
        return rows(range(200), gpu=index, run_id=run, power_w=power_w)

    gpus = pl.concat([gpu(0, "x", 700), gpu(1, "x", 690), gpu(2, "x", 400), gpu(3, "y", 400)])
    assert firing(Rule("", "power_from_peers_pct", 20, 60), {"gpu_samples": gpus}) == [(60, 200)]


@pytest.mark.parametrize("period_s", [1, 30])
@pytest.mark.parametrize("signal", ["temperature_c", "temperature_c_1m", "down"])
def test_alerts_do_not_depend_on_how_samples_are_cut_or_how_late_they_come(monkeypatch, signal, period_s):
    rng = np.random.default_rng(1)
    seconds = np.flatnonzero(rng.random(80).repeat(100) > 0.2)
    wander = 85 + np.sin(seconds / 200) + rng.normal(0, 0.2, len(seconds))
    samples = pl.concat(
        [rows(seconds, gpu=0, temperature_c=wander), rows(range(8000), "b", gpu=0, temperature_c=1.0)]
    )
    rule = Rule("", signal, 0 if signal == "down" else 85, 60)
    whole = firing(rule, {"gpu_samples": samples}, period_s=period_s)
    monkeypatch.setattr(prometheus, "_CHUNK_ROWS", 1)
    arrived = (samples["ts"].dt.epoch("s") + rng.integers(60, size=samples.height)) // 700
    pieces = [{"gpu_samples": samples.filter(arrived == number)} for number in arrived.unique().sort()]
    assert len(whole) > 3
    assert firing(rule, *pieces, period_s=period_s) == whole


def alerts(*spans, node="a", rule=HOT):
    return [Alert(node, None, "run", fired_s, resolved_s, rule) for fired_s, resolved_s in spans]


@pytest.mark.parametrize(
    ("spans", "alarms"),
    [
        ([(0, 30)], 0),  # over before the group's wait is
        ([(0, 31)], 1),
        ([(0, 100), (300, 400), (600, 700)], 1),  # firing again at each flush
        ([(0, 100), (331, 400)], 2),
        ([(0, 100_000)], 1),  # a reminder is no new alarm
    ],
)
def test_a_group_lasts_until_a_flush_finds_nothing_firing(spans, alarms):
    assert len(grouped(alerts(*spans))) == alarms


@pytest.mark.parametrize(("group_by", "alarms"), [("node", 2), ("job", 1), ("cluster", 1)])
def test_alerts_are_grouped_by_the_rules_label(group_by, alarms):
    rule = Rule("heat", "temperature_c", 85, 0, group_by)
    assert len(grouped(alerts((0, 99), rule=rule) + alerts((5, 99), node="b", rule=rule))) == alarms


def test_the_search_takes_the_rules_that_do_best_together():
    def rule(signal, threshold):
        return Rule(signal, signal, threshold)

    tallies = {
        rule("temperature_c", 70): Tally(40, 37, frozenset("abc")),
        rule("temperature_c", 80): Tally(3, 0, frozenset("abc")),
        rule("temperature_c_1m", 80): Tally(2, 0, frozenset("ab")),  # nothing but duplicates of that
        rule("down", 0): Tally(9, 0, frozenset("d")),  # it flaps
    }
    assert search(tallies, 5) == (rule("temperature_c", 80),)
    assert search(tallies, 5, forgiving=True) == (rule("temperature_c", 80), rule("down", 0))


def test_every_stored_rule_has_its_signal():
    tuned = read_tuning().by_period
    assert 30 in tuned
    for sets in (PUBLISHED, *tuned.values()):
        assert len(sets) >= 2
        assert all(rules and {rule.signal for rule in rules} <= set(SIGNALS) for rules in sets.values())
