"""Alerting's state in the store: shared between processes, bounded, and loud when it is damaged."""

import pytest

from gpulens_alerts import asking, journal, status
from gpulens_alerts.folder import Folder
from gpulens_alerts.journal import Journal, Overtaken, Writer
from gpulens_alerts.notification import Refused, TryAgain
from gpulens_core.errors import UserError
from gpulens_core.settings.alerts import Match
from gpulens_core.store import disk
from support.alerting import EPOCH, Inbox, Process, live, publish, settings_of
from support.results import at

BRISK = settings_of(group_wait_s=0)
DAY = 86_400


@pytest.fixture
def short_journal(monkeypatch):
    monkeypatch.setattr(journal, "_RECORDS_PER_SNAPSHOT", 4)


def test_a_second_process_stands_by_and_takes_over_at_once_when_the_first_is_killed(store, caplog):
    chat = Inbox()
    first, second = (Process(store, BRISK, chat=chat) for _ in range(2))
    publish(store, [live("a", 0)])
    for seconds in range(0, 100, 10):
        first.look(seconds)
        second.look(seconds + 3600)  # its clock is an hour ahead
    assert caplog.text.count("Standing by") == 1
    first.kill()
    publish(store, [live("a", 100, end=at(100))])
    second.look(3700)
    assert chat.story() == [("new", "a"), ("resolved", "a")]


@pytest.mark.parametrize("pause_s", [40, 200], ids=["its number is taken", "its number was tidied away"])
def test_a_leader_that_wakes_from_a_pause_sends_nothing(store, short_journal, pause_s):
    ours, theirs = Inbox(), Inbox()
    sleeper = Process(store, BRISK, chat=ours).look(0)
    successor = Process(store, BRISK, chat=theirs).look(1)
    publish(store, [live("a", 0)])
    successor.look(30)
    assert theirs.messages == []
    successor.look(*range(31, pause_s, 5))
    sleeper.look(pause_s, pause_s + 1)
    publish(store, [live("a", pause_s, end=at(pause_s))])
    sleeper.look(pause_s + 2)
    successor.look(pause_s + 2)
    assert (ours.story(), theirs.story()) == ([], [("new", "a"), ("resolved", "a")])


def test_of_two_writers_of_one_record_only_one_succeeds(store):
    first, second = Journal(Folder(store)), Journal(Folder(store))
    first.state.cursors["lane"], second.state.cursors["lane"] = 1, 2
    first.commit(Writer("1", "host", 1), 0)
    with pytest.raises(Overtaken):
        second.commit(Writer("2", "host", 2), 0)
    assert Journal(Folder(store)).state.cursors == {"lane": 1}


def test_months_of_alerts_leave_a_bounded_folder_and_a_months_log(store, short_journal):
    folder, chat = Folder(store), Inbox()
    process, sizes = Process(store, BRISK, chat=chat).look(0), []
    for number, start in enumerate(range(0, 120 * DAY, 5 * DAY)):
        publish(store, [live(f"f{number}", start)])
        process.look(start)
        asking.acknowledge(folder, f"f{number}", None, EPOCH + start)
        silence, _ = asking.silence(folder, [], Match(nodes=("other",)), "300d", "work", EPOCH + start)
        asking.unsilence(folder, silence.id, EPOCH + start)
        publish(store, [live(f"f{number}", start + 10, end=at(start + 10))])
        process.look(start + 10, start + 1000)
        sizes.append(sum(file.is_file() for file in folder.root.rglob("*")))
    assert max(sizes[16:]) <= max(sizes[8:16]) < 30
    logged = [entry["findings"][0] for entry in status.deliveries(folder, None, None, False, 1000)]
    assert logged[-12:] == [f"f{number}" for number in range(18, 24) for _ in range(2)]
    assert len(logged) <= 16


def test_a_receiver_that_was_renamed_keeps_its_messages_in_sight_until_it_is_back(store, caplog):
    old, new = Inbox(), Inbox()
    old.error = TryAgain("HTTP 503")
    publish(store, [live("a", 0)])
    Process(store, BRISK, chat=old).look(0).kill()
    renamed = Process(store, settings_of(["room"], group_wait_s=0), room=new).look(10)
    publish(store, [live("a", 20, end=at(20))])
    renamed.look(20).kill()
    assert 'The receiver "chat" is no longer in the settings, but has 1 message waiting' in caplog.text
    receivers = status.overview(Folder(store), EPOCH + 20)["receivers"]
    assert [(each["name"], each["configured"], each["waiting"]) for each in receivers] == [
        ("chat", False, 2),
        ("room", True, 0),
    ]
    old.error = None
    Process(store, BRISK, chat=old).look(30)
    assert old.story() == new.story() == [("new", "a"), ("resolved", "a")]
    assert old.messages[0].key == new.messages[0].key


def test_an_open_alert_that_was_refused_is_sent_again_after_a_restart(store):
    chat = Inbox()
    chat.error = Refused("HTTP 400")
    publish(store, [live("a", 0)])
    Process(store, BRISK, chat=chat).look(0).kill()
    chat.error = None
    for seconds in (10, 20):
        Process(store, BRISK, chat=chat).look(seconds).kill()
    assert chat.story() == [("repeat", "a")]


@pytest.mark.parametrize(
    ("name", "content", "complaint"),
    [
        ("format.json", '{"format": 2}', "Upgrade gpulens"),
        ("journal/000000000001.json", '{"wri', "is damaged. Restore"),
        ("journal/000000000001.json", None, "Record 1 of the alerts' journal is missing"),
    ],
)
def test_state_that_cannot_be_read_is_refused(store, name, content, complaint):
    Process(store, BRISK, chat=Inbox()).look(0, 10).kill()
    file = Folder(store).root / name
    file.write_text(content) if content else file.unlink()
    with pytest.raises(UserError, match=complaint):
        Process(store, BRISK, chat=Inbox()).look(20)


def test_a_damaged_silence_or_a_stray_file_silences_nothing(store, caplog):
    folder, chat = Folder(store), Inbox()
    silence, _ = asking.silence(folder, [], Match(clusters=("*",)), "1h", "work", EPOCH)
    (folder.root / f"silences/{silence.id}.json").write_text("{")
    for shelf in ("journal", "log"):
        (folder.root / shelf).mkdir()
        for name in ("notes.json", "add.json"):
            (folder.root / shelf / name).write_text("{}")
    publish(store, [live("a", 0)])
    Process(store, BRISK, chat=chat).look(0, 1)
    assert chat.story() == [("new", "a")]
    assert len(status.deliveries(folder, None, None, False, 10)) == 1
    assert caplog.text.count("cannot be read") == 1


@pytest.mark.parametrize("shelf", ["log", "snapshots"])
def test_tidying_that_fails_sends_nothing_twice_and_is_tried_again(
    store, short_journal, monkeypatch, caplog, shelf
):
    def create(path, *rest, create=disk.create):
        if path.parent.name == shelf:
            raise OSError(122, "Disk quota exceeded")
        return create(path, *rest)

    chat = Inbox()
    process = Process(store, BRISK, chat=chat)
    with monkeypatch.context() as patch:
        patch.setattr(disk, "create", create)
        for number in range(6):
            publish(store, [live(f"f{number}", 0, kind="hang", node=f"n{number}")])
            process.look(number)
        process.look(6, 7, 8)
    assert chat.story() == [("new", f"f{number}") for number in range(6)]
    assert caplog.text.count("Disk quota exceeded") == 1
    process.look(*range(3600, 3620, 5))
    assert len(Folder(store).stems("journal")) < 4
    assert len(status.deliveries(Folder(store), None, None, False, 50)) == 6
