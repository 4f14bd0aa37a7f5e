"""Alerting over a real store: what it reads, and what it passes over."""

import threading

import pytest

from gpulens.commands.resolve import resolve
from gpulens_alerts import counting, follower, metrics
from gpulens_alerts.notification import TryAgain
from gpulens_core.monitoring.series import snapshot
from gpulens_core.store import disk
from gpulens_core.store.lane import Lane
from support.alerting import Inbox, Process, live, publish, settings_of
from support.results import at, commit, table

BRISK = settings_of(group_wait_s=0)


@pytest.fixture
def chat():
    return Inbox()


def test_at_the_first_start_only_what_is_still_open_and_live_is_told(store, chat):
    publish(store, [live("open", -9000), live("over", -8000, kind="hang")])
    publish(store, [live("over", -7000, kind="hang", end=at(-7000))])
    commit(store, findings=table("findings", [live("imported", 0, kind="straggler", imported=True)]))
    process = Process(store, BRISK, chat=chat).look(0)
    commit(store, findings=table("findings", [live("imported later", 0, kind="hang", imported=True)]))
    publish(store, [live("born over", 1, kind="hang", end=at(1))])
    process.look(1, 60)
    assert chat.story() == [("new", "open")]


def test_a_restart_reads_only_what_is_new_and_resolves_what_ended_meanwhile(store, chat, monkeypatch):
    monkeypatch.setattr(follower, "_COMMITS_PER_LOOK", 1)
    first = publish(store, [live("a", 0, kind="hardware_fault")])
    Process(store, BRISK, chat=chat).look(0).kill()
    publish(store, [live("brief", 10, node="n2", severity="critical")])
    publish(store, [live("b", 20, kind="hardware_fault", node="n3")])
    publish(store, [live("brief", 400, node="n2", severity="critical", end=at(100))])
    publish(store, [live("c", 410, kind="hang", node="n4")])
    for name in ("a", "b"):
        resolve(name, str(store.root))
    (store.root / first.files[0]).write_bytes(b"It would notice if it read this again.")
    Process(store, BRISK, chat=chat).look(500, 501)
    assert sorted(chat.story()[1:]) == [
        ("new", "brief", "b"),
        ("new", "c"),
        ("resolved", "a"),
        ("resolved", "brief", "b"),
    ]
    assert {message.severity for message in chat.messages} == {"warning"}


def test_a_commit_whose_writer_died_before_moving_its_files_is_told(store, chat, monkeypatch):
    process = Process(store, BRISK, chat=chat).look(0)
    monkeypatch.setattr(Lane, "settle", lambda lane: None)
    publish(store, [live("a", 0)])
    process.look(1)
    assert not (store.root / "findings").exists()
    assert chat.story() == [("new", "a")]


def test_a_file_that_a_shared_disk_shows_late_is_waited_for(store, chat):
    process = Process(store, BRISK, chat=chat).look(0)
    file = store.root / publish(store, [live("a", 0)]).files[0]
    file.rename(store.root / "elsewhere")
    process.look(1, 60)
    (store.root / "elsewhere").rename(file)
    process.look(61)
    assert chat.story() == [("new", "a")]


@pytest.mark.parametrize("running", [False, True])
def test_a_damaged_file_costs_only_itself(store, chat, caplog, running):
    process = Process(store, BRISK, chat=chat).look(*[0] * running)
    file = store.root / publish(store, [live("lost", 0, kind="hang")]).files[0]
    file.write_bytes(file.read_bytes()[:100])
    publish(store, [live("a", 0)])
    process.look(1, 2)
    assert chat.story() == [("new", "a")]
    assert caplog.text.count(f"{file} is missing or damaged") == 1


@pytest.mark.parametrize("running", [False, True])
def test_a_findings_namespace_comes_from_its_job(store, chat, running):
    process = Process(store, BRISK, chat=chat).look(*[0] * running)
    publish(store, jobs=[{"id": "lab/r1", "namespace": "vision", "start": at(0), "revision": 1}])
    publish(store, [live("a", 0, run_id="r1")])
    process.look(1)
    assert chat.messages[0].findings[0].namespace == "vision"


def test_a_full_disk_is_waited_out_and_nothing_is_sent_unrecorded(store, chat, caplog, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    process = Process(store, BRISK, chat=chat).look(0)
    publish(store, [live("a", 0)])
    with monkeypatch.context() as patch:
        patch.setattr(disk, "write", full)
        process.look(1, 2, 3)
    assert chat.messages == []
    assert caplog.text.count("No space left on device") == 1
    process.look(4, 5)
    assert chat.story() == [("new", "a")]


def test_what_cannot_be_read_is_waited_for_while_the_outbox_still_drains(store, chat, caplog, monkeypatch):
    def forbidding(function, name):
        def call(path):
            if name in path.parts:
                raise PermissionError(13, "Permission denied")
            return function(path)

        return call

    chat.error = TryAgain("HTTP 503")
    publish(store, [live("a", 0)])
    process = Process(store, BRISK, chat=chat).look(0)
    chat.error = None
    publish(store, [live("b", 0, kind="hang", node="n2")])
    monkeypatch.setattr(disk, "names", forbidding(disk.names, "silences"))
    with monkeypatch.context() as patch:
        patch.setattr(disk, "read", forbidding(disk.read, "findings"))
        process.look(1, 2, 3)
    assert (chat.story(), snapshot()[metrics.LEADER]) == ([("new", "a")], {(): 0})
    process.look(4, 5)
    assert chat.story() == [("new", "a"), ("new", "b")]
    assert caplog.text.count("Permission denied") == caplog.text.count("silences, which cannot be read") == 1


def test_the_heartbeat_stops_while_no_samples_reach_the_store(store, chat):
    dog = Inbox()
    process = Process(store, settings_of(["chat", "dog"], heartbeat="dog"), chat=chat, dog=dog)
    publish(store, [live("a", 0)])
    publish(store, topic="samples")
    process.look(*range(0, 600, 30))
    publish(store, topic="samples", seconds=600)
    process.look(600)
    assert [(each.reason, each.created) for each in dog.messages] == [
        ("heartbeat", at(seconds)) for seconds in (0, 60, 120, 180, 240, 300, 600)
    ]
    assert chat.story() == [("new", "a")]


def test_prometheus_is_told_of_findings_deliveries_and_the_outbox(store):
    good, bad = Inbox(), Inbox()
    bad.error = ZeroDivisionError("https://x/SECRET")
    publish(store, [live("a", 0), live("b", 0, node="n2"), live("c", 0, kind="anomaly", severity="info")])
    Process(store, settings_of(["good", "bad"], group_wait_s=0), good=good, bad=bad).look(0, 30)
    values = {series.name.removeprefix("gpulens_"): each for series, each in snapshot().items()}
    assert {labels: count for labels, count in values["open_findings"].items() if count} == {
        ("thermal_throttling", "warning", "false"): 2,
        ("anomaly", "info", "false"): 1,
    }
    deliveries = values["alert_deliveries_total"]
    assert (deliveries["good", "delivered"], deliveries["bad", "retrying"]) == (1, 2)
    assert values["alert_outbox_messages"] == {("good",): 0, ("bad",): 1}
    assert values["alert_outbox_oldest_seconds"] == {("good",): 0, ("bad",): 30}
    assert values["alerts_leader"] == {(): 1}
    assert not [file for file in store.root.rglob("*.json") if b"SECRET" in file.read_bytes()]


@pytest.mark.parametrize("trouble", ["forbidden", "damaged"])
def test_an_import_that_cannot_be_read_stops_no_alert(store, chat, caplog, monkeypatch, trouble):
    def read(path, read=disk.read):
        if not any(part.startswith("import-") for part in path.parts):
            return read(path)
        if trouble == "forbidden":
            raise PermissionError(13, "Permission denied")
        return b"{"

    publish(store, [live("a", 0, kind="hardware_fault")])
    process = Process(store, BRISK, chat=chat).look(0)
    resolve("a", str(store.root))
    publish(store, [live("b", 0, node="n2")])
    with monkeypatch.context() as patch:
        patch.setattr(disk, "read", read)
        process.look(1, 2)
    process.look(3)
    assert chat.story() == [("new", "a"), ("new", "b"), ("resolved", "a")]
    assert caplog.text.count("which cannot be read") == 1


def test_without_receivers_findings_are_still_counted_and_an_outage_is_waited_out(store, monkeypatch):
    failures = [OSError(116, "Stale file handle")]
    stop = threading.Event()

    def since(*arguments, since=follower.since):
        if failures:
            publish(store, [live("later", 0, kind="hang")])
            raise failures.pop()
        stop.set()
        return since(*arguments)

    publish(store, [live("a", 0)])
    monkeypatch.setattr(follower, "since", since)
    counting.count_findings(BRISK.alerts, store, stop, look_s=0)
    (counts,) = (each for series, each in snapshot().items() if series.name == "gpulens_open_findings")
    assert sorted(kind for (kind, *_), count in counts.items() if count) == ["hang", "thermal_throttling"]
