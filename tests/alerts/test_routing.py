"""Who hears of what, and settings that cannot be meant."""

import re
from pathlib import Path

import pytest

from gpulens_alerts.routing import Router
from gpulens_core.errors import UserError
from gpulens_core.settings import load_settings
from support.alerting import Timeline, settings_of

ROUTES = [
    {"simulated": True, "receivers": [], "last": True},
    {"kinds": ["*_contention"], "clusters": ["lab"], "receivers": ["storage"]},
    {"nodes": ["dgx[1]-??"], "receivers": ["pager"]},
    {"users": ["ada"], "severities": ["info", "warning"], "receivers": ["ada", "pager"], "last": True},
    {"jobs": ["llm-*"], "receivers": ["ada"]},
]


@pytest.mark.parametrize(
    ("fields", "receivers"),
    [
        ({}, "chat"),
        ({"severity": "info"}, ""),
        ({"kind": "io_contention"}, "chat storage"),
        ({"kind": "io_contention", "cluster": "other"}, "chat"),
        ({"kind": "io_contention", "simulated": True}, "chat"),
        ({"nodes": ["n1", "dgx[1]-07"]}, "chat"),
        ({"nodes": ["n1", "dgx[1]-07"], "severity": "critical"}, "chat pager"),
        ({"node": "dgx1-07", "severity": "critical"}, "chat"),
        ({"user": "ada", "severity": "info"}, "ada pager"),
        ({"user": "ada", "severity": "critical"}, "chat"),
        ({"jobs": ["etl", "llm-7b"]}, "ada chat"),
    ],
)
def test_routes(fields, receivers):
    line = Timeline(["chat", "storage", "pager", "ada", "watchdog"], routes=ROUTES, heartbeat="watchdog")
    line.open("a", **fields)
    line.run(3)
    assert " ".join(sorted(line.sent)) == receivers


def test_a_namespace_gets_only_its_own_findings_of_a_shared_alert_even_if_its_job_is_written_late():
    line = Timeline(["chat", "team"], routes=[{"namespaces": ["vision"], "receivers": ["team"]}])
    line.job("r1", "vision")
    line.job("r3", "speech")
    for number in (1, 2, 3):
        line.open(f"f{number}", node=f"n{number}", run_id=f"r{number}")
    line.run(10)
    line.job("r2", "vision", end="ended")
    line.run(60)
    line.end("f1", "f2")
    line.run(1)
    assert line.story("team") == [(2, "new", "f1"), (62, "updated", "f1 f2"), (71, "resolved", "f1 f2")]
    assert line.story() == [(2, "new", "f1 f2 f3"), (71, "updated", "f3")]
    assert line.messages()[1].note == "Already ended: 2 findings."
    assert set(line.state.namespaces) == {"lab/r1", "lab/r3"}


def test_a_receiver_hears_the_true_end_of_a_finding_that_was_routed_away():
    line = Timeline(routes=[{"kinds": ["straggler"], "receivers": ["chat"]}])
    line.open("a", kind="straggler")
    line.run(10)
    line.revise("a", kind="thermal_throttling")
    line.run(100)
    line.end("a")
    line.run(1)
    assert line.story() == [(2, "new", "a"), (111, "resolved", "a")]


@pytest.mark.parametrize(
    ("route", "paged"), [(None, False), ({"severities": ["critical"]}, False), ({"simulated": True}, True)]
)
def test_a_simulation_pages_only_by_a_route_that_asks_for_it(route, paged):
    line = Timeline(["chat", "pager"], routes=[route | {"receivers": ["pager"]}] if route else [])
    line.open("a", severity="critical", simulated=True)
    line.run(2)
    assert (bool(line.sent["chat"]), bool(line.sent["pager"])) == (True, paged)


@pytest.mark.parametrize(
    ("alerts", "complaint"),
    [
        ({"routes": [{"receivers": ["caht"]}]}, "`caht`, but no receiver has that name. There are: chat"),
        ({"heartbeat": "dog"}, "`dog`, but no receiver"),
        ({"routes": [{"receivers": ["chat"], "kinds": ["thermal"]}]}, "no kind of finding 'thermal'"),
        ({"routes": [{"receivers": ["chat"], "nodes": ["n[01-09]"]}]}, "a list or a range"),
        ({"heartbeat": "chat"}, "The heartbeat would page"),
    ],
)
def test_a_route_that_leads_nowhere_is_refused(alerts, complaint):
    with pytest.raises(UserError, match=complaint):
        Router(settings_of(**alerts).alerts, pagers={"chat"})


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('dashboard_url = "gpus.example"', "`dashboard_url` must be"),
        ('dashboard_url = "https://ada:SECRET@gpus.example"', "`dashboard_url` must be"),
        ('webhook = "https://x/SECRET"\nreceivers = [{name = "webhook"}]', "two receivers are named"),
        ('routes = [{receivers = ["https://x/SECRET"]}]', r"routes\[0\].receivers"),
        ('routes = [{receivers = [], kind = "hang"}]', "unknown key `kind`"),
    ],
)
def test_bad_settings_are_refused_without_showing_a_secret(tmp_path, text, complaint):
    (tmp_path / "bad.toml").write_text(f"[alerts]\n{text}")
    with pytest.raises(UserError, match=complaint) as refusal:
        load_settings(tmp_path / "bad.toml", environ={})
    assert "SECRET" not in str(refusal.value)


def test_the_webhook_can_come_from_the_environment_and_is_never_shown():
    settings = load_settings(environ={"GPULENS_ALERTS__WEBHOOK": "https://x/SECRET"})
    assert [each.url for each in settings.alerts.all_receivers()] == ["https://x/SECRET"]
    assert "SECRET" not in repr(settings)


def test_the_manuals_examples_load(tmp_path):
    manual = (Path(__file__).parents[2] / "docs/alerts.md").read_text()
    examples = re.findall(r"```toml\n(.*?)```", manual, re.DOTALL)
    assert examples
    for example in examples:
        (tmp_path / "example.toml").write_text(example)
        Router(load_settings(tmp_path / "example.toml", environ={}).alerts)
