"""What one alert says over its life: timelines of findings in, and messages out."""

import pytest

from gpulens_alerts.notification import MOST_NAMES
from support.alerting import Timeline
from support.results import at

HOUR = 3600


def test_an_incident_is_told_once_then_escalated_repeated_and_resolved():
    line = Timeline(["chat", "pager"])
    line.open("a", lost_gpu_seconds=5.0)
    line.run(10)
    line.revise("a", lost_gpu_seconds=90.0, summary="Its figures moved.")
    line.run(290)
    line.revise("a", severity="critical")
    line.run(5 * HOUR, step=60)
    line.end("a")
    line.run(600, step=60)
    later = [(360 + 4 * HOUR, "repeat", "a"), (360 + 5 * HOUR, "resolved", "a")]
    assert line.story() == [(2, "new", "a"), (360, "escalated", "a"), *later]
    assert line.story("pager") == [(360, "new", "a"), *later]
    new, escalated, _, resolved = line.messages()
    assert (escalated.previous_severity, escalated.severity) == ("warning", "critical")
    assert (new.lost_gpu_seconds, resolved.lost_gpu_seconds) == (5, 90)
    assert (resolved.status, resolved.start, resolved.end) == ("resolved", at(0), at(300 + 5 * HOUR))
    everything = line.messages() + line.messages("pager")
    assert len({each.key for each in everything}) == 1
    assert len({each.id for each in everything}) == len(everything)
    assert line.leftovers() == []


def test_info_is_silent_until_it_rises_and_a_warning_repeats_daily():
    line = Timeline()
    line.open("a", severity="info")
    line.run(HOUR, step=600)
    line.revise("a", severity="warning")
    line.run(25 * HOUR, step=600)
    assert line.story() == [(HOUR + 600, "new", "a"), (25 * HOUR + 600, "repeat", "a")]


def test_a_finding_whose_kind_and_nodes_change_stays_one_alert_with_fixed_labels():
    line = Timeline(dashboard_url="https://gpus.example/ops/")
    line.open("a&b", kind="straggler")
    line.run(10)
    line.revise("a&b", kind="thermal_throttling", nodes=[f"n{number}" for number in range(200)])
    line.run(100)
    new, updated = line.messages()
    assert [seconds for seconds, *_ in line.story()] == [2, 62]
    assert (updated.reason, updated.key, updated.kind) == ("updated", new.key, "straggler")
    assert (new.title, updated.title) == ("Straggler on n1, GPU 0", "Thermal throttling on 200 nodes")
    (shown,) = updated.findings
    assert (updated.node_count, len(shown.nodes)) == (200, MOST_NAMES)
    assert updated.url == shown.url == "https://gpus.example/ops/?finding=a%26b"
    assert shown.runbook_url == "https://gpus.example/ops/?runbook=thermal_throttling"
    assert shown.runbook == "docs/runbooks/thermal_throttling.md"


def test_a_title_is_one_bounded_line_that_keeps_its_mark_of_simulation():
    line = Timeline()
    line.open("a", node="<!channel> $(id)\n" + "n" * 500, simulated=True)
    line.open("b", node="real")
    line.run(2)
    real, simulated = sorted(line.messages(), key=lambda message: message.simulated)
    assert simulated.title.startswith("Thermal throttling on <!channel> $(id)\\nnnn")
    assert simulated.title.endswith("… (simulated)")
    assert len(simulated.title) <= 250
    assert "simulated" not in real.title


def test_an_acknowledgement_stops_repeats_until_it_escalates():
    line = Timeline(warning_repeat_s=100, repeat_s=100)
    line.open("a")
    line.run(10)
    line.acknowledge(line.messages()[0])
    line.run(300)
    line.revise("a", severity="critical")
    line.run(150)
    assert [each[:2] for each in line.story()] == [
        (2, "new"),
        (11, "acknowledged"),
        (311, "escalated"),
        (411, "repeat"),
    ]
    assert [each.note for each in line.messages()] == [None, "Acknowledged by ada: on it.", None, None]


def test_a_silence_hides_what_begins_under_it_only_until_it_expires():
    line = Timeline()
    line.silence(100, nodes=["n*"])
    line.open("stays", kind="cpu_contention")
    line.open("passes", kind="io_contention")
    line.open("wider", nodes=["n1", "m1"])
    line.run(50)
    line.end("passes")
    line.run(400)
    assert line.story() == [(2, "new", "wider"), (100, "new", "stays")]


def test_what_was_told_before_a_silence_is_still_refreshed_and_resolved():
    line = Timeline(["chat", "forgetful"], warning_repeat_s=30)
    line.open("a")
    line.run(10)
    line.silence(1000, findings=["a"])
    line.revise("a", severity="critical")
    line.run(120)
    line.end("a")
    line.run(10)
    assert line.story() == [(2, "new", "a"), (131, "resolved", "a")]
    assert [each[:2] for each in line.story("forgetful")[1:]] == [
        (62, "refresh"),
        (122, "refresh"),
        (131, "resolved"),
    ]
    assert {each.severity for each in line.messages("forgetful")} == {"warning"}
    assert {entry.reason for entry in line.state.log.values()} == {"new", "resolved"}


@pytest.mark.parametrize("gap_s", [5, 1000])
def test_a_finding_that_opens_again_is_a_new_alert(gap_s):
    line = Timeline()
    line.open("a", kind="hardware_fault")
    line.run(10)
    line.end("a")
    line.run(gap_s)
    line.revise("a", end=None, detected=at(line.now))
    line.run(5)
    first, resolved, again = line.messages()
    assert (resolved.reason, again.reason) == ("resolved", "new")
    assert first.key == resolved.key != again.key


def test_an_older_revision_and_a_second_end_change_nothing():
    line = Timeline()
    line.open("a")
    line.run(10)
    line.end("a")
    line.revise("a", end=None, revision=1)
    line.run(1000, step=10)
    line.end("a")
    line.run(100, step=10)
    assert line.story() == [(2, "new", "a"), (20, "resolved", "a")]


def test_history_that_is_played_fast_tells_only_of_what_stays_open():
    line = Timeline()
    line.open("over", detected=at(-1500), start=at(-1520))
    line.open("lasting", kind="hang", detected=at(-900), start=at(-950))
    line.open("live", kind="hardware_fault", node="n2")
    line.run(8)
    line.end("over")
    line.run(400)
    assert line.story() == [(2, "new", "live"), (20, "new", "lasting")]


def test_incidents_that_came_and_went_unseen_are_summed_up_once_and_page_no_one():
    line = Timeline(["chat", "pager"])
    line.open("a", severity="critical")
    line.open("b", kind="hang", severity="critical", node="n2")
    line.open("c", severity="info", node="n3")
    line.end("a", "b", "c")
    line.run(600, step=5)
    assert line.story() == [(5, "new", "a b"), (5, "resolved", "a b")]
    assert line.messages()[0].severity == "warning"
    assert line.messages()[0].title.startswith("Over before it could be told: 2 findings on 2 nodes")
    assert line.story("pager") == []
