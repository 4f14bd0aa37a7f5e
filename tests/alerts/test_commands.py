"""`gpulens alerts` and its commands, which share nothing with the alerting process but the store."""

import json
import signal
import socket
import subprocess
import sys
import time
from urllib.request import ProxyHandler, build_opener

import pytest

from gpulens.cli import main
from gpulens_alerts.notification import Refused
from support.alerting import EPOCH, Inbox, Process, live, publish, settings_of
from support.http_server import Reply
from support.results import GPULENS, HOSTILE, at


@pytest.fixture
def alerts(store, monkeypatch, capsys):
    """Runs a command in this process, and returns what it printed."""

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["gpulens", "alerts", *arguments, "--store", str(store.root)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as end:
            main()
        printed = capsys.readouterr()
        assert end.value.code == status, printed
        return json.loads(printed.out) if "--json" in arguments else printed.out + printed.err

    return run


def test_a_webhook_alone_is_a_complete_set_up_which_commands_control_from_elsewhere(store, server, alerts):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    now = time.time() - EPOCH
    publish(store, [live("a", now)])
    flags = ["--store", store.root, "--kafka", f"127.0.0.1:{port}", "--metrics", str(port)]
    command = [*GPULENS, "alerts", "--webhook", f"{server.url}/SECRET", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            server.wait_for(1)
            assert "Acknowledged alert" in alerts("ack", "a", "--note", "swapping\nthe fan")
            assert "swapping\\nthe fan" in server.wait_for(2)[1].json["data"]["note"]
            tested = alerts("test", "--json")
            assert [(each["status"], each["outcome"]) for each in tested] == [
                ("firing", "delivered"),
                ("resolved", "delivered"),
            ]
            assert "There are: webhook" in alerts("test", "slack", status=2)
            assert f"running, as process {process.pid}" in alerts("status")
            with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/metrics") as page:
                assert 'outcome="delivered",receiver="webhook"}' in page.read().decode()
            publish(store, [live("a", now + 1, end=at(now))])
            process.send_signal(signal.SIGTERM)
            output = process.communicate(timeout=60)[0]
        finally:
            process.kill()
    assert process.returncode == 0, output
    reasons = ["new", "acknowledged", "test", "test", "resolved"]
    assert [request.json["data"]["reason"] for request in server.accepted] == reasons
    assert [entry["reason"] for entry in alerts("log", "--json")] == reasons
    assert "SECRET" not in output
    assert "NOT running" in alerts("status")


def test_status_silences_and_the_log(store, alerts):
    now, chat, broken = time.time() - EPOCH, Inbox(), Inbox()
    broken.error = Refused("HTTP 400")
    assert "never run" in alerts("status")
    assert "takes effect when" in alerts("silence", "--node", "n9", "--for", "1h30m", "--reason", HOSTILE)
    findings = [
        live("xid", now, kind="hardware_fault", severity="critical", node=HOSTILE),
        live("held", now, kind="hang", node=HOSTILE),
        live("hushed", now, node="n9"),
        live("minor", now, kind="anomaly", severity="info", node="n2"),
    ]
    publish(store, findings)
    process = Process(store, settings_of(["chat", "broken"]), chat=chat, broken=broken).look(now, now + 3)
    (silence,) = alerts("status", "--json")["silences"]
    page = alerts("status")
    for text in ("explained by xid", f"silence {silence['id']}", "no receiver takes it", "failed: HTTP 400"):
        assert text in page
    assert "\\x1b[2J" in page
    assert "\x1b" not in page + alerts("log")

    key = chat.messages[0].key
    assert alerts("silence", key, "--for", "1d", "--reason", "known", "--json")["match"] == {
        "findings": ["xid"]
    }
    assert alerts("ack", key, "--json")["key"] == key
    (alert,) = alerts("status", "--json")["alerts"]
    assert (alert["silenced"], bool(alert["acknowledged"]), alert["findings"]) == (True, True, ["xid"])
    assert "Ended silence" in alerts("unsilence", silence["id"])
    process.look(now + 4)
    assert sorted(chat.story()) == [("acknowledged", "xid"), ("new", "hushed"), ("new", "xid")]

    def log(*arguments):
        return sorted((each["receiver"], each["outcome"]) for each in alerts("log", *arguments, "--json"))

    assert log("hushed") == [("broken", "failed"), ("chat", "delivered")]
    assert log(key, "--failed") == [("broken", "failed"), ("broken", "skipped")]
    assert log("--receiver", "chat", "--limit", "2") == [("chat", "delivered")] * 2


def test_a_test_from_here_tells_how_each_receiver_answered(server, alerts, tmp_path):
    (tmp_path / "two.toml").write_text(f'[[alerts.receivers]]\nname = "first"\nurl = "{server.url}/SECRET"')
    both = ("--config", str(tmp_path / "two.toml"), "--webhook", server.url)
    server.script.append(Reply(503))
    printed = alerts("test", *both, status=2)
    assert "failed: HTTP 503" in printed
    assert "The test did not reach first." in printed
    assert "SECRET" not in printed
    assert [request.json["type"] for request in server.accepted] == ["alert.firing", "alert.resolved"]
    assert [each["receiver"] for each in alerts("test", "first", *both, "--json")] == ["first"] * 2
    assert len(alerts("log", "--json")) == 5


SILENCE = ("silence", "--reason", "work", "--for")


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ((*SILENCE, "1h"), "Say what to silence"),
        ((*SILENCE, "60", "--node", "n1"), "not a length"),
        ((*SILENCE, "0s", "--node", "n1"), "not a length"),
        ((*SILENCE, "400d", "--node", "n1"), "up to a year"),
        ((*SILENCE, "1h", "--kind", "xid"), "no kind of finding 'xid'"),
        ((*SILENCE, "1h", "--node", "n1,n2"), "a list or a range"),
        ((*SILENCE, "1h", "--node", "n[01-09]"), "a list or a range"),
        ((*SILENCE, "1h", "nothing"), "no open alert or finding"),
        (("silence", "--for", "1h", "--node", "n1", "--reason", " "), "Give a --reason"),
        (("unsilence", "../format"), "No silence in force"),
        (("ack", "nothing"), "No alert is firing"),
        (("test",), "No alerting process is running"),
        (("test", "http://127.0.0.1/SECRET"), "--webhook URL"),
        (("--webhook", ""), "`url` is empty"),
        (("test", "--webhook", "SECRET"), 'Receiver "webhook"'),
        (("test", "--remote", "--webhook", "SECRET"), "Leave out --webhook"),
        (("--webhook", "SECRET", "test"), "Put the options after the command"),
        ((), "There is no one to tell"),
        (("--webhook", "SECRET"), 'Receiver "webhook"'),
    ],
)
def test_bad_input_gets_one_message_and_changes_nothing(store, alerts, monkeypatch, arguments, complaint):
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    printed = alerts(*arguments, status=2)
    assert complaint in printed
    assert len(printed.splitlines()) == 1
    assert "SECRET" not in printed
    assert not (store.root / "_gpulens/alerts").exists()


@pytest.mark.parametrize("command", [["alerts"], ["up", "--demo"], ["alerts", "status"]])
def test_a_url_without_its_flag_is_not_repeated(monkeypatch, capsys, command):
    monkeypatch.setattr(sys, "argv", ["gpulens", *command, "http://127.0.0.1/SECRET"])
    with pytest.raises(SystemExit, match="2"):
        main()
    printed = capsys.readouterr().err
    assert "http://…" in printed
    assert "SECRET" not in printed


def test_a_test_with_no_receivers_and_no_store_says_how_to_name_one(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["gpulens", "alerts", "test"])
    with pytest.raises(SystemExit, match="2"):
        main()
    assert "Give --webhook URL" in capsys.readouterr().err
