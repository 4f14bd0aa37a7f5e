"""A receiver's settings, and its secrets."""

import traceback

import pytest

from gpulens_alerts.receivers import make_receiver, type_of
from gpulens_core.errors import UserError
from gpulens_core.settings import load_settings
from gpulens_core.settings.receivers import ReceiverSettings
from support.notifications import SECRET, TOKEN, notification

URL = f"http://127.0.0.1:9/{TOKEN}"


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://hooks.slack.com/services/T/B/x", "slack"),
        ("HTTPS://Hooks.Slack.com/services/T/B/x", "slack"),
        ("https://events.eu.pagerduty.com/v2/enqueue", "pagerduty"),
        ("http://localhost:9093/api/v2/alerts", "alertmanager"),
        ("https://discord.com/api/webhooks/1/x", "apprise"),
        ("https://prod-1.westus.logic.azure.com:443/workflows/x", "apprise"),
        ("mailtos://user:password@example.org", "apprise"),
        ("https://hooks.slack.com.example.org/services/x", "webhook"),
        ("https://example.org/hooks.slack.com/x", "webhook"),
        ("http://[::1]:8080", "webhook"),
    ],
)
def test_a_url_alone_tells_the_type(url, expected):
    assert type_of(url) == expected


def test_secrets_come_from_a_file_or_a_variable(server, tmp_path, monkeypatch):
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbfbearer-token\r\n")  # as Notepad saves it
    monkeypatch.setenv("ALERTMANAGER_URL", f"{server.url}/prefix/")
    entry = ReceiverSettings("am", "alertmanager", "env:ALERTMANAGER_URL", f"file:{tmp_path}/token")
    make_receiver(entry).send(notification())
    (request,) = server.requests
    assert (request.path, request.headers["authorization"]) == (
        "/prefix/api/v2/alerts",
        "Bearer bearer-token",
    )


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({}, "no `url`"),
        ({"url": f"127.0.0.1/{TOKEN}"}, "not of the form"),
        ({"url": f"http://127.0.0.1:{TOKEN}/"}, "not of the form"),
        ({"url": f"http://127.0.0.1:99999/{TOKEN}"}, "not of the form"),
        ({"url": f"http://xn--/{TOKEN}"}, "not of the form"),
        ({"url": f"json://127.0.0.1/{TOKEN}", "type": "slack"}, "not of the form"),
        ({"url": f"unheardof://127.0.0.1/{TOKEN}"}, "that Apprise understands"),
        ({"url": f"{URL}\nmore"}, "one line"),
        ({"url": f"env:{TOKEN}"}, "is not set"),
        ({"url": f"file:/nowhere/{TOKEN}"}, "No such file"),
        ({"url": URL, "secret": TOKEN * 4}, "whsec_"),
        ({"url": URL, "secret": "whsec_c2hvcnQ="}, "24 bytes"),
        ({"url": URL, "secret": ""}, "is empty"),
        ({"url": URL, "secret": TOKEN, "type": "slack"}, "Remove `secret`"),
        ({"url": URL, "type": "pagerduty"}, "integration key"),
    ],
)
def test_a_bad_receiver_is_refused_with_the_cause_and_without_the_secret(fields, cause):
    with pytest.raises(UserError, match=f'Receiver "pager": .*{cause}') as raised:
        make_receiver(ReceiverSettings("pager", **fields))
    assert TOKEN not in "".join(traceback.format_exception(raised.value))


def test_settings_show_no_secret(tmp_path):
    config = tmp_path / "gpulens.toml"
    config.write_text(f'[[alerts.receivers]]\nname = "a"\nurl = "{URL}"\nsecret = "{SECRET}"')
    shown = [repr(load_settings(config, environ={}))]
    for entry in (f'name = "{URL}"', f'name = "a"\nurl = ["{URL}"]', f'name = "a"\nurl = {URL}'):
        config.write_text(f"[[alerts.receivers]]\n{entry}")
        with pytest.raises(UserError) as raised:
            load_settings(config, environ={})
        shown.append(str(raised.value))
    assert [text for text in shown if TOKEN in text or SECRET in text] == []
