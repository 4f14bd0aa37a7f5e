"""The worker's promises, shown with toy stages."""

import errno
import logging
import os
import shutil
import threading
import time
from dataclasses import replace
from functools import partial

import msgspec
import pytest

from gpulens_core import wire
from gpulens_core.errors import UserError
from gpulens_core.store import attachments, disk
from gpulens_core.store.lane import CommitLost, stagings
from gpulens_core.store.layout import Store
from gpulens_core.transport.base import MessagesRefused, TransportUnavailable
from gpulens_core.transport.local import LocalTransport
from gpulens_pipeline import cadence
from gpulens_pipeline.partition import Partition
from gpulens_pipeline.summary_pieces import Joiner
from gpulens_pipeline.worker import run_stages
from support.file_transport import FileTransport
from support.toy_stages import HASTY, PATIENT, ToyNode, expected, numbers, stored, toy_roles
from support.workers import plain_glob, running, wait_until

FULL = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setattr(cadence, "COMMIT_GAP_S", 0)
    return Store.create(str(tmp_path / "store"))


@pytest.fixture
def log(tmp_path):
    return FileTransport(tmp_path / "log")


def worker(transport, store, settings=HASTY):
    return running(partial(run_stages, *toy_roles(settings), transport, store))


def run_until_stored(transport, store, count):
    with worker(transport, store):
        wait_until(lambda: len(stored(store.root)["findings"]) >= count)


def take(log, store):
    """Partition 0 as a new owner finds it."""
    return Partition(toy_roles()[0], log, store.partition_lanes("samples", log.stream, 1)[0], 0)


def commit(partition, log, values):
    log.publish("samples", numbers(values))
    partition.gather(log.logs("samples")[0][partition.offset :], time.monotonic())
    partition.work(time.monotonic(), 1)


def crash_with_work_to_replay(log, store):
    """The snapshot is of offset 4, and the store has all up to 8."""
    partition = take(log, store)
    commit(partition, log, range(4))
    commit(partition, log, range(4, 8))
    return partition.lane


def warnings(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]


def test_without_a_broker_all_that_was_published_before_the_stop_is_stored_run_after_run(store):
    stop = threading.Event()
    stop.set()
    for start in (0, 10):
        transport = LocalTransport()
        transport.publish("samples", numbers(range(start, start + 10)))
        run_stages(*toy_roles(PATIENT), transport, store, stop)
        assert stored(store.root) == expected(start + 10)


def test_without_a_broker_a_second_worker_is_refused(store):
    transport = LocalTransport()
    transport.publish("samples", numbers([0]))
    with worker(transport, store):
        wait_until(lambda: store.files("gpu_samples"))
        with pytest.raises(UserError, match="Another `gpulens up`"):
            run_stages(*toy_roles(), LocalTransport(), store, threading.Event())


def test_a_clean_stop_commits_what_waits_and_leaves_nothing_to_replay(store, log):
    log.publish("samples", numbers(range(4)))
    with worker(log, store, PATIENT):
        wait_until(lambda: store.files("gpu_samples"))
        log.publish("samples", numbers(range(4, 8)))
        wait_until(lambda: log.has_read("samples"))
        assert stored(store.root)["gpu_samples"] == [0, 1, 2, 3]
    assert stored(store.root)["gpu_samples"] == list(range(8))
    assert take(log, store).offset == log.reports["samples", 0] >= 8


def test_urgent_output_does_not_wait(store, log, monkeypatch):
    monkeypatch.setattr(ToyNode, "urgent", True)
    with worker(log, store, PATIENT):
        for value in range(3):
            log.publish("samples", numbers([value]))
            wait_until(lambda count=value + 1: stored(store.root) == expected(count))


@pytest.mark.parametrize("per_poll", [1, 3, 100])
def test_a_new_owner_replays_from_the_snapshot_and_repeats_nothing(store, log, per_poll):
    crash_with_work_to_replay(log, store)
    assert take(log, store).offset == 4
    log.publish("samples", numbers(range(8, 14)))
    log.per_poll = per_poll
    run_until_stored(log, store, 14)
    assert stored(store.root) == expected(14)


def test_a_stop_during_the_replay_commits_nothing(store, log):
    lane = crash_with_work_to_replay(log, store)
    partition = take(log, store)
    partition.gather(log.logs("samples")[0][4:6], 0)
    partition.finish()
    assert lane.last().number == 2


def test_only_the_newest_snapshot_and_summary_are_kept(store, log):
    for start in (0, 2, 4):
        partition = take(log, store)
        commit(partition, log, [start])
        commit(partition, log, [start + 1])
    kept = [path.name for path in sorted(partition.lane.folder.glob("*/*")) if path.is_file()]
    assert kept == ["000000000006.summary", "000000000005.zip"]


def test_an_inherited_summary_is_sent_before_the_next_commit_replaces_it(store, log, monkeypatch):
    lane, publish = crash_with_work_to_replay(log, store), log.publish

    def away(topic, messages):
        if topic == "summaries":
            raise TransportUnavailable
        publish(topic, messages)

    monkeypatch.setattr(log, "publish", away)
    with pytest.raises(TransportUnavailable):
        commit(take(log, store), log, [8])
    assert lane.last().number == 2


def test_a_stale_owner_loses_and_sends_no_summary(store, log):
    stale, owner = take(log, store), take(log, store)
    commit(owner, log, range(4))
    assert not stale.is_current()
    with pytest.raises(CommitLost):
        commit(stale, log, range(4, 8))
    assert stored(store.root)["gpu_samples"] == [0, 1, 2, 3]
    assert len(log.logs("summaries")[0]) == 1
    assert not list(stagings(store.root))


def test_a_worker_that_loses_a_race_but_not_its_partition_reloads(store, log, monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    rival, consume = take(log, store), ToyNode.consume

    def overtaken(stage, records):
        monkeypatch.setattr(ToyNode, "consume", consume)
        rival.gather(records[:5], 0)
        rival.finish()
        consume(stage, records)

    monkeypatch.setattr(ToyNode, "consume", overtaken)
    log.publish("samples", numbers(range(10)))
    run_until_stored(log, store, 10)
    assert stored(store.root) == expected(10)
    assert "Another worker committed" in caplog.text


def test_commit_times_rise_when_the_clock_falls(store, log, monkeypatch):
    first = crash_with_work_to_replay(log, store).last()
    monkeypatch.setattr(time, "time_ns", lambda: 0)
    commit(partition := take(log, store), log, [8])
    assert partition.lane.last().time_us == first.time_us + 1


@pytest.mark.parametrize(
    ("oldest", "lost"), [(6, None), (8, None), (10, "2 messages are lost (offsets 8 to 9)")]
)
def test_what_retention_removed_is_logged_and_no_row_repeats(store, log, caplog, oldest, lost):
    crash_with_work_to_replay(log, store)
    log.publish("samples", numbers(range(8, 14)))
    log.oldest = oldest
    survivors = [*range(8), *range(max(8, oldest), 14)]
    run_until_stored(log, store, len(survivors))
    assert stored(store.root)["gpu_samples"] == survivors
    windows = [int(job.partition(":")[0]) for job in stored(store.root)["features"]]
    assert windows == ([0, 1, 3] if lost else [0, 1, 2, 3])
    assert [lost in line for line in warnings(caplog)] == ([True] if lost else [])


@pytest.mark.parametrize("regrown", [False, True], ids=["still short", "regrown"])
@pytest.mark.parametrize("kept", [2, 6], ids=["before the snapshot", "after the snapshot"])
def test_what_replaces_a_lost_tail_is_stored_once_by_any_later_owner(store, log, caplog, kept, regrown):
    log.publish("samples", [], now_us=1)
    crash_with_work_to_replay(log, store)
    log.lose_tail("samples", kept)
    log.publish("samples", numbers(range(8, 16) if regrown else []), now_us=2)
    with worker(log, store):
        wait_until(lambda: warnings(caplog))
    log.publish("samples", numbers(range(16 if regrown else 8, 20)))
    commit(take(log, store), log, [])  # one more owner, which crashes
    run_until_stored(log, store, 20)
    assert stored(store.root)["gpu_samples"] == list(range(20))
    assert [job.partition(":")[0] for job in stored(store.root)["features"]] == list("012345")
    assert [f"lost the end of its log, from offset {kept}" in line for line in warnings(caplog)] == [True]


@pytest.mark.parametrize("topic", ["samples", "summaries"])
def test_a_running_worker_keeps_what_it_read_of_a_lost_tail(store, log, topic):
    log.publish("samples", numbers(range(4)), now_us=1)
    with worker(log, store):
        wait_until(lambda: stored(store.root) == expected(4))
        log.lose_tail(topic, 0)
        log.publish("samples", numbers(range(4, 12)), now_us=2)
        wait_until(lambda: stored(store.root) == expected(12))


def test_a_brokers_clock_set_back_is_no_lost_tail(store, log, monkeypatch, caplog):
    for values, now_us in ((range(4), 9), (range(4, 8), 1), (range(8, 12), 2)):
        monkeypatch.setattr(log, "_now_us", now_us)
        log.publish("samples", numbers(values))
        run_until_stored(log, store, values.stop)
    assert (stored(store.root), warnings(caplog)) == (expected(12), [])


@pytest.mark.parametrize("replayable", [True, False])
def test_a_store_that_is_taken_away_ends_the_worker_and_is_not_half_made_anew(store, log, replayable):
    transport = log if replayable else LocalTransport()
    transport.publish("samples", numbers(range(4)))
    with pytest.raises(UserError, match="deleted, moved or unmounted"), worker(transport, store) as outcome:  # noqa: PT012
        wait_until(lambda: stored(store.root) == expected(4) and not list(stagings(store.root)))
        store.root.rename(store.root.with_name("moved"))
        transport.publish("samples", numbers(range(4, 8)))
        wait_until(outcome.done)
    assert not store.root.exists()


def test_an_owner_does_not_commit_into_a_store_that_has_replaced_its_own(store, log):
    commit(partition := take(log, store), log, range(4))
    shutil.rmtree(store.root)
    Store.create(str(store.root))
    with pytest.raises(CommitLost):
        commit(partition, log, range(4, 8))


@pytest.mark.parametrize("damage", [lambda data: data[:-30], lambda data: data[:60] + b"?" * 9 + data[69:]])
def test_a_damaged_snapshot_is_named_and_costs_no_sample(store, log, caplog, damage):
    (path,) = crash_with_work_to_replay(log, store).folder.glob("snapshots/*")
    path.write_bytes(damage(path.read_bytes()))
    log.publish("samples", numbers(range(8, 14)))
    run_until_stored(log, store, 14)
    assert stored(store.root)["gpu_samples"] == list(range(14))
    assert [str(path) in line for line in warnings(caplog)] == [True]


def test_a_newer_releases_state_is_refused(store, log, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(attachments, "STATE_VERSION", attachments.STATE_VERSION + 1)
        crash_with_work_to_replay(log, store)
    with pytest.raises(UserError, match="Upgrade gpulens"):
        run_stages(*toy_roles(), log, store, threading.Event())


def test_a_topic_made_anew_is_read_from_its_start(store, log):
    log.publish("samples", numbers(range(5)))
    run_until_stored(log, store, 5)
    log.stream = "second"
    log.publish("samples", numbers(range(5, 8)))
    run_until_stored(log, store, 8)
    assert stored(store.root)["gpu_samples"] == list(range(8))


def test_ticks_reach_every_held_partition(store, tmp_path):
    log = FileTransport(tmp_path / "log", partitions=3)
    with worker(log, store, msgspec.structs.replace(HASTY, tick_interval_s=0.05)):
        wait_until(lambda: all(len(records) > 1 for records in log.logs("samples")))
    assert {wire.decode(record.value) for records in log.logs("samples") for record in records} == {
        wire.Tick()
    }


@pytest.mark.parametrize("replayable", [True, False])
@pytest.mark.parametrize("operation", ["write", "link", "move", "publish"])
def test_an_outage_is_logged_once_and_loses_nothing(store, log, monkeypatch, caplog, operation, replayable):
    transport = log if replayable else LocalTransport()
    publish, failures = transport.publish, []
    owner = {"link": os, "publish": transport}.get(operation, disk)

    def failing(*_):
        failures.append(operation)
        raise TransportUnavailable("The broker is away.") if operation == "publish" else FULL

    with worker(transport, store):
        publish("samples", numbers(range(4)))
        wait_until(lambda: stored(store.root) == expected(4) and not list(stagings(store.root)))
        with monkeypatch.context() as patch:
            patch.setattr(owner, operation, failing)
            publish("samples", numbers(range(4, 8)))
            wait_until(lambda: len(failures) >= 2)
            publish("samples", numbers(range(8, 12)))
        wait_until(lambda: len(stored(store.root)["findings"]) >= 12)
    assert stored(store.root) == expected(12)
    assert len([line for line in warnings(caplog) if "samples waits" in line]) == 1
    assert not list(stagings(store.root))


def test_a_disk_that_is_full_from_start_to_stop_is_an_error_only_without_a_broker(store, log, monkeypatch):
    def full(*_):
        raise FULL

    monkeypatch.setattr(disk, "write", full)
    stop = threading.Event()
    stop.set()
    run_stages(*toy_roles(), log, store, stop)
    with pytest.raises(UserError, match=r"are lost.*No space left"):
        run_stages(*toy_roles(), LocalTransport(), store, stop)


def test_a_summary_that_is_refused_waits_and_then_goes_in_pieces(store, log, monkeypatch):
    partition, publish = take(log, store), log.publish
    refusals = [MessagesRefused("Too large.", [0])] * 4  # of the whole, two sizes of piece, and the whole

    def refusing(topic, messages):
        if topic == "summaries" and refusals:
            raise refusals.pop()
        publish(topic, messages)

    monkeypatch.setattr(log, "publish", refusing)
    with pytest.raises(TransportUnavailable, match=r"Raise its max\.message\.bytes"):
        commit(partition, log, [0])
    commit(partition, log, [1])
    assert plain_glob(store.root, "gpu_samples").height == 2
    piece, second = (record.value for record in log.logs("summaries")[0])
    assert piece != Joiner(None).whole(piece) != second
    assert Joiner(None).whole(piece) in piece


@pytest.mark.parametrize("faulty", [0, 1])
def test_a_bug_in_either_loop_ends_the_worker(store, log, faulty):
    roles = list(toy_roles())
    roles[faulty] = replace(roles[faulty], make_stage=lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        run_stages(*roles, log, store, threading.Event())
