"""Alerting carries on from the state that any release left: nothing is told twice, and nothing is lost."""

import shutil
from pathlib import Path

import pytest

from gpulens_alerts import status
from gpulens_alerts.folder import Folder
from gpulens_core.store.layout import Store
from support.alerting import EPOCH, Inbox, Process, live, publish, settings_of
from support.results import at


@pytest.mark.parametrize("version", ["alerts-v1"])
def test_recorded_alerts_carry_on(version, tmp_path):
    store = Store.open(str(shutil.copytree(Path(__file__).parent / version, tmp_path / version)))
    before = status.overview(Folder(store), EPOCH + 30)
    told, waiting = before["alerts"]
    assert (told["findings"], told["acknowledged"]["note"]) == (["told"], "on it")
    assert [silence["reason"] for silence in before["silences"]] == ["new fans"]
    assert [entry["error"] for entry in before["failed"]] == ["HTTP 410 Gone"] * 2
    *delivered, retrying = status.deliveries(Folder(store), None, "chat", False, 10)
    assert [entry["reason"] for entry in delivered] == ["new", "acknowledged"]

    chat = Inbox()
    process = Process(store, settings_of(), chat=chat).look(30)
    publish(store, [live("told", 40, kind="hardware_fault", severity="critical", end=at(40))])
    process.look(40, 3600)
    assert chat.story() == [("new", "waiting"), ("resolved", "told"), ("new", "hushed")]
    assert [message.key for message in chat.messages[:2]] == [waiting["key"], told["key"]]
    assert chat.messages[0].id == retrying["id"]
