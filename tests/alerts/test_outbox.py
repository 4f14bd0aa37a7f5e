"""Retries, order and giving up, on a clock that the test moves."""

import random
import re
from collections import defaultdict

import pytest

from gpulens_alerts import outbox
from gpulens_alerts.notification import Refused, TryAgain
from gpulens_core.findings import KINDS, SEVERITIES
from support.alerting import Timeline

DOWN = TryAgain("HTTP 503")


def outcomes(line):
    return [(entry.reason, entry.outcome) for entry in line.state.log.values() if entry.outcome != "retrying"]


def test_retries_back_off_under_one_id_and_the_resolution_waits_its_turn():
    line = Timeline(["chat", "other"], warning_repeat_s=100)
    line.failing["chat"] = DOWN
    line.open("a")
    line.run(400)
    line.end("a")
    line.run(200)
    line.failing.clear()
    line.run(60)
    assert [seconds for seconds, _ in line.tries["chat"]][:9] == [2, 3, 5, 9, 17, 33, 65, 125, 185]
    assert len({message.id for _, message in line.tries["chat"][:-1]}) == 1
    assert line.story() == [(605, "new", "a"), (605, "resolved", "a")]
    assert [seconds for seconds, *_ in line.story("other")] == [2, 102, 202, 302, 401]


def test_retry_after_holds_back_every_message_and_pages_go_first():
    line = Timeline()
    line.failing["chat"] = TryAgain("HTTP 429", retry_after_s=90)
    line.open("a")
    line.run(5)
    line.failing.clear()
    line.open("b", kind="cpu_contention")
    line.run(5)
    line.open("c", kind="hardware_fault", severity="critical")
    line.run(100)
    assert len(line.tries["chat"]) == 4
    assert line.story() == [(92, "new", "c"), (92, "new", "b"), (92, "new", "a")]


def test_a_message_that_always_fails_delays_no_other_alert_and_stays_visible():
    line = Timeline(give_up_s=1000)
    line.failing["chat"] = lambda message: DOWN if message.kind == "hang" else None
    line.open("poison", kind="hang")
    line.run(300)
    line.open("a", node="n2")
    line.run(800)
    assert line.story() == [(302, "new", "a")]
    (failed,) = line.state.failed.values()
    assert (failed.findings, failed.error) == (("poison",), "given up after 17 min: HTTP 503")


def test_an_alert_that_was_refused_is_not_retried_or_resolved():
    line = Timeline()
    line.failing["chat"] = Refused("HTTP 400")
    line.open("a")
    line.run(100)
    line.failing.clear()
    line.end("a")
    line.run(10)
    assert len(line.tries["chat"]) == 1
    assert outcomes(line) == [("new", "failed"), ("resolved", "skipped")]


def test_the_outbox_and_the_list_of_failures_are_bounded(monkeypatch):
    monkeypatch.setattr(outbox, "MOST_WAITING", 3)
    line = Timeline(keep_log_s=600)
    line.failing["chat"] = DOWN
    for number in range(5):
        line.open(f"f{number}", kind="hardware_fault", node=f"n{number}")
        line.run(5)
    assert [entry.findings for entry in line.state.failed.values()] == [("f0",), ("f1",)]
    assert len(line.state.outbox) == 3
    line.run(660, step=60)
    assert not line.state.failed


def play_at_random(line, chance):
    names = set()
    for _ in range(120):
        name, roll = f"f{chance.randrange(25)}", chance.random()
        fields = {"kind": chance.choice(KINDS), "severity": chance.choice(SEVERITIES)}
        if name not in names:
            line.open(name, node=f"n{chance.randrange(4)}", run_id=f"r{chance.randrange(6)}", **fields)
            names.add(name)
        elif roll < 0.4:
            line.end(name)
        elif roll < 0.8:
            line.revise(name, end=None, **fields)
        elif roll < 0.9:
            line.silence(100, findings=[name])
        elif line.messages():
            line.acknowledge(chance.choice(line.messages()))
        line.run(chance.choice([0, 10, 30]), step=10)
    return names


@pytest.mark.parametrize("seed", range(10))
def test_whatever_happens_each_alert_fires_before_it_resolves_and_nothing_is_left(seed):
    chance = random.Random(seed)
    line = Timeline(["chat", "pager", "forgetful"], storm_alerts=3, repeat_s=200)
    line.failing = dict.fromkeys(line.state.channels, lambda _: DOWN if chance.random() < 0.3 else None)
    names = play_at_random(line, chance)
    line.run(600, step=60)
    for tracked in line.state.findings.values():
        if not tracked.ended and tracked.finding.severity == "critical" and not tracked.held_by:
            assert {f"{name}/{tracked.alert}" for name in line.state.channels} <= line.state.told.keys()
    line.end(*sorted(names))
    line.run(3000, step=60)
    for receiver in line.state.channels:
        lives = defaultdict(str)
        for message in line.messages(receiver):
            lives[message.key] += {"new": "N", "resolved": "R"}.get(message.reason, "-")
        assert lives
        assert [life for life in lives.values() if not re.fullmatch("(N-*R)+", life)] == []
    assert line.leftovers() == []


def test_a_blip_that_strikes_many_messages_backs_off_as_for_one():
    line = Timeline()
    line.failing["chat"] = DOWN
    for number in range(8):
        line.open(f"f{number}", kind="hardware_fault", node=f"n{number}")
    line.run(2)
    line.failing.clear()
    line.run(90)
    assert [seconds for seconds, *_ in line.story()] == [3] * 8


def test_when_a_receiver_is_back_a_page_does_not_wait_behind_its_backlog():
    line = Timeline()
    line.failing["chat"] = DOWN
    line.open("page", kind="hardware_fault", severity="critical")
    line.run(100)
    for number in range(5):
        line.open(f"f{number}", kind="hang", node=f"m{number}")
    line.run(10)
    line.failing.clear()
    line.run(60)
    assert [names for *_, names in line.story()] == ["f0", "page", "f1", "f2", "f3", "f4"]
