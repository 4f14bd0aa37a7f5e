"""The warning that the store's disk is filling."""

from gpulens_alerts.receivers.message import compose
from gpulens_core.store import space
from support.alerting import Inbox, Process, settings_of


def test_a_filling_disk_is_one_warning_until_there_is_room_again(store, monkeypatch):
    inbox = Inbox()
    settings = settings_of(dashboard_url="http://127.0.0.1:8501")
    for step, days in enumerate([30, 6.9, 7.1, 6.8, None]):
        outlook = space.Outlook(2**30, 2**27, days, is_short=bool(days and days < 7))
        monkeypatch.setattr(space, "outlook", lambda *_, outlook=outlook: outlook)
        Process(store, settings, chat=inbox).look(600 * step, 600 * step + 3).kill()
    assert inbox.story() == [("new", "store-disk"), ("resolved", "store-disk")]
    message = compose(inbox.messages[0])
    assert message.headline == "WARNING: Low disk space on the store"
    assert "full in 6.9 days" in message.body()
    assert "gpulens findings" not in message.body()
    assert not message.links
