"""What each service is sent."""

import json
import re
from datetime import timedelta
from pathlib import Path

import msgspec
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from standardwebhooks import Webhook, WebhookVerificationError

from gpulens_alerts.notification import Refused
from gpulens_alerts.receivers import alertmanager, pagerduty, slack, webhook
from gpulens_alerts.receivers.apprise_url import AppriseUrl
from gpulens_alerts.receivers.message import compose
from support.notifications import HOSTILE_JOB, SECRET, START, finding, notification, receiver, resolution

MANUAL = (Path(__file__).parents[2] / "docs/receivers.md").read_text(encoding="utf-8")
STORM = notification(
    *(finding(node=f"gpu{number}") for number in range(10)), finding_count=10_000, node_count=1250
)


def texts(value):
    if isinstance(value, dict | list):
        return [
            text for each in (value.values() if isinstance(value, dict) else value) for text in texts(each)
        ]
    return [value] if isinstance(value, str) else []


def text_objects(slack_payload):
    return [each for block in slack_payload["blocks"] for each in block.get("elements") or [block["text"]]]


def assert_inert(text):
    assert not re.search(r"<[!@#b]|!\S+>|@\w|\]\(|\$\(id\)\n", text), text


@pytest.mark.parametrize("kind", ["webhook", "slack", "pagerduty", "alertmanager", "apprise"])
def test_a_message_says_what_whose_how_costly_what_next_and_where_to_look(kind, server):
    receiver(kind, server.port).send(notification())
    (request,) = server.requests
    said, worst = "\n".join(texts(request.json)), finding()
    wanted = (
        worst.summary,
        "train.py, user ada",
        "1.5 GPU-hours",
        worst.action,
        worst.url,
        worst.runbook_url,
    )
    assert [each for each in wanted if each not in said] == []
    assert request.headers["content-type"] == "application/json"


def test_the_manual_shows_a_real_message_and_the_whole_payload():
    message = compose(notification())
    assert f"{message.headline}\n{message.chat_body()}" in MANUAL
    assert [
        name for name in (*webhook.ALERT_FIELDS, *webhook.FINDING_FIELDS) if f"`{name}`" not in MANUAL
    ] == []


def test_a_storm_reads_in_one_screen():
    body = compose(STORM).body()
    assert "Where: 1,250 nodes, worst gpu0, GPU 3 (cluster lab)" in body
    assert "9,999 more findings, the worst of them:" in body
    assert len(body.splitlines()) < 20


def test_a_resolution_gives_the_length_and_the_cost_and_asks_for_nothing():
    message = compose(resolution())
    assert message.headline.startswith("RESOLVED: ")
    assert (message.facts["Began"], message.action) == ("2026-03-01 02:30:00 UTC (lasted 20 min)", None)
    assert message.facts["Cost"] == "1.5 GPU-hours"


def test_without_a_dashboard_commands_lead_to_the_incident_and_the_runbook():
    message = compose(notification(finding(url=None, runbook_url=None)))
    assert message.links == {}
    assert message.references[1:] == [
        "Incident: gpulens findings f-gpu07",
        "Runbook: gpulens findings --runbook thermal_throttling (docs/runbooks/thermal_throttling.md)",
    ]


def test_alertmanager_can_tell_a_simulation_from_the_real_thing():
    real, simulated = (alertmanager.alerts(notification(simulated=each), START)[0] for each in (False, True))
    assert simulated["labels"] == real["labels"] | {"simulated": "true"}


def test_the_reference_library_verifies_the_signature_with_the_old_key_and_the_new(server):
    new, other = ("whsec_" + letter * 32 for letter in "Ab")
    to, alert = receiver("webhook", server.port, secret=f"{SECRET} {new}"), notification(finding(HOSTILE_JOB))
    to.send(alert)
    to.send(alert)
    first, again = server.requests
    assert (first.headers["webhook-id"], first.body) == (again.headers["webhook-id"], again.body)
    for secret in (SECRET, new):
        payload = Webhook(secret).verify(first.body, first.headers)
    assert (payload["version"], payload["id"], payload["type"]) == (1, "msg_1", "alert.firing")
    assert payload["data"]["findings"][0]["job"] == HOSTILE_JOB
    assert_inert(payload["text"])
    for secret, body in ((other, first.body), (SECRET, first.body + b" ")):
        with pytest.raises(WebhookVerificationError):
            Webhook(secret).verify(body, first.headers)


def test_without_a_secret_a_webhook_has_an_id_and_no_signature(server):
    receiver("webhook", server.port, secret=None).send(resolution())
    (request,) = server.requests
    assert (request.headers["webhook-id"], request.json["type"]) == ("msg_2", "alert.resolved")
    assert "webhook-signature" not in request.headers


def test_a_hostile_name_is_text_in_slack(server):
    receiver("slack", server.port).send(notification(finding(HOSTILE_JOB, action=f"Stop {HOSTILE_JOB}.")))
    payload = server.requests[0].json
    assert re.findall(r"<[^h]|\$\(id\)\n", "".join(texts(payload))) == []
    assert "&lt;!channel&gt; $(id)\\n" in payload["text"]
    assert "@everyone" not in payload["text"]
    assert all(each["type"] == "plain_text" or each["verbatim"] for each in text_objects(payload))


@pytest.mark.parametrize(
    "url",
    ["json://{}/?format=html", "mmost://{}/token"],
    ids=["html", "chat"],
)
def test_a_hostile_name_is_text_through_apprise(url, server):
    to = AppriseUrl(url.format(f"127.0.0.1:{server.port}"), timeout_s=30)
    to.send(notification(finding(HOSTILE_JOB)))
    said = "\n".join(texts(server.requests[0].json))
    assert_inert(said.replace("<br/>", ""))
    assert "$(id)" in said


def test_a_hostile_name_is_text_for_alertmanagers_templates():
    (alert,) = alertmanager.alerts(notification(finding(HOSTILE_JOB), cluster=HOSTILE_JOB), START)
    assert_inert("\n".join(texts(alert)))
    assert "$(id)\\n" in alert["annotations"]["job"]


def test_pagerduty_hears_trigger_acknowledge_and_resolve_under_one_key(server):
    to = receiver("pagerduty", server.port)
    for alert in (notification(), notification(reason="acknowledged"), resolution()):
        to.send(alert)
    events = [request.json for request in server.requests]
    assert [event["event_action"] for event in events] == ["trigger", "acknowledge", "resolve"]
    assert {(event["routing_key"], event["dedup_key"]) for event in events} == {(SECRET, "alert_1")}
    assert (events[0]["payload"]["source"], events[0]["payload"]["severity"]) == ("gpu07", "critical")


def test_a_heartbeat_pages_no_one(server):
    beat = notification(reason="heartbeat", kind="heartbeat", severity="info", findings=(), url=None)
    with pytest.raises(Refused):
        receiver("pagerduty", server.port).send(beat)
    for kind in ("webhook", "slack", "alertmanager"):
        receiver(kind, server.port).send(beat)
    hook, chat, (alert,) = (request.json for request in server.requests)
    assert (hook["type"], alert["labels"]["alertname"]) == ("heartbeat", "GpulensHeartbeat")
    assert "HEARTBEAT" in chat["text"]


def test_a_node_whose_clock_is_ahead_still_resolves_in_alertmanager():
    now = START - timedelta(hours=1)
    (alert,) = alertmanager.alerts(resolution(), now)
    assert alert["startsAt"] <= alert["endsAt"] <= now


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.text("<>&@!]( \n\0😀é", min_size=1, max_size=8), st.integers(1, 2000))
@example("&", 5000)
@example("😀", 5000)
def test_any_text_keeps_within_the_limits_and_stays_inert(piece, times):
    text = piece * times
    worst = finding(text, text, summary=text, action=text, user=text, namespace=text, jobs=(text,), url=None)
    alert = notification(*[worst] * 10, title=text[:250], note=text, cluster=text)

    chat = slack.payload(alert)
    header, *sections = (len(each["text"].encode("utf-16-le")) // 2 for each in text_objects(chat))
    assert 0 < header <= 150
    assert all(0 < length <= 3000 for length in sections)
    assert len(chat["text"]) <= 4000
    without_links = "".join(texts(chat)).replace(f"<{worst.runbook_url}|Runbook>", "")
    assert not re.search(r"[<>\0]|&(?!amp;|lt;|gt;)", without_links)

    event = pagerduty.event(alert)
    assert 0 < len(event["payload"]["summary"].encode()) <= 1024
    assert event["payload"]["summary"].isprintable()
    assert len(json.dumps(msgspec.to_builtins(event))) < 512_000

    assert_inert(compose(alert).chat_body())
