"""The store's promises on a disk and on real SeaweedFS, and on SeaweedFS behind a proxy that fails."""

import itertools
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from gpulens_core.errors import UserError
from gpulens_core.store import bucket, damage, disk, layout, s3_client
from gpulens_core.store.commit import Import, add_tables, sweep
from gpulens_core.store.lane import CommitLost, Draft, Lane, stagings
from gpulens_core.store.layout import Store
from gpulens_core.store.models import take_turn
from gpulens_core.store.read import read
from gpulens_core.store.s3 import StoreAway
from gpulens_pipeline import cadence, consumer
from gpulens_pipeline.housekeeping import tidying
from gpulens_pipeline.partition import Partition
from gpulens_pipeline.worker import run_stages
from support import workers
from support.alerting import Inbox, Process, live, publish, settings_of
from support.file_transport import FileTransport
from support.object_store import KEY_ID, SECRET
from support.results import finding, table
from support.tidying import DAY, HOUR, NOW, events, tidy
from support.toy_stages import expected, numbers, toy_roles

LATER = time.time() - NOW + 99 * DAY  # objects bear the server's time


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(layout, "_MOVE_WAIT_S", 0)
    monkeypatch.setattr(bucket, "REST_S", 0)
    monkeypatch.setattr(bucket, "_probed", set())
    monkeypatch.setattr(s3_client, "RETRIES", 0)
    monkeypatch.setattr(cadence, "COMMIT_GAP_S", 0)
    monkeypatch.setattr(tidying, "TABLES", ("events",))
    damage.report_damaged.cache_clear()


@pytest.fixture
def on_s3(seaweed, s3_proxy):
    return Store.create(seaweed.location())


@pytest.fixture(params=["disk", "s3"])
def store(request, tmp_path):
    return Store.create(str(tmp_path)) if request.param == "disk" else request.getfixturevalue("on_s3")


@pytest.fixture
def globbed(request):
    def globbed(store, table="events", name="code"):
        source = request.getfixturevalue("seaweed") if str(store.root).startswith("s3:") else workers
        return sorted(source.plain_glob(store.root, table)[name])

    return globbed


def exact(store):
    return sorted(read(store, "events")["code"])


def staged(store, number, *codes):
    """A file for each code."""
    draft = Draft(Lane(store.root, "lane"), number)
    add_tables(draft, {"events": events(*codes, day=[-day for day in range(len(codes))])})
    return draft


def from_request(count, fault):
    """That fault for one request, after which the server is down."""
    counter = itertools.count()
    return lambda _: None if (number := next(counter)) < count else fault if number == count else "down"


def test_of_many_writers_at_once_one_takes_the_number(store, globbed):
    def attempt(draft):
        try:
            return draft.commit(1)
        except CommitLost:
            return None

    with ThreadPoolExecutor(3) as pool:
        outcomes = pool.map(attempt, [staged(store, 1, code) for code in range(3)])
        (winner,) = itertools.compress(range(3), list(outcomes))
    assert exact(store) == globbed(store) == [winner]
    assert [take_turn(store, 60) for _ in range(2)] == [True, False]
    assert not list(stagings(store.root))


def test_an_import_shows_nothing_until_its_end_and_happens_once(store, globbed):
    with Import(store, "log") as first:
        first.add({"events": events(1, 2, day=[0, 1])})
        sweep(store)
        assert exact(store) == globbed(store) == []
    with Import(store, "log") as second:
        second.add({"events": events(3)})
    assert exact(store) == globbed(store) == [1, 2]


def test_a_paused_worker_is_fenced(store, globbed, tmp_path_factory):
    log = FileTransport(tmp_path_factory.mktemp("log"))
    (lane,) = store.partition_lanes("samples", log.stream, 1)
    paused, successor = (Partition(toy_roles()[0], log, lane, 0) for _ in range(2))
    log.publish("samples", numbers(range(5)))
    for partition in (paused, successor):
        partition.gather(log.logs("samples")[0], time.monotonic())
    successor.work(time.monotonic(), 1)
    with pytest.raises(CommitLost):
        paused.work(time.monotonic(), 1)
    assert globbed(store, "gpu_samples", "gpu") == [0, 1, 2, 3, 4]


def test_files_outlast_their_listing_by_the_grace_period_and_then_expire(store, globbed):
    for number in (1, 2, 3):
        staged(store, number, number).commit(1)
    listed = store.files("events")
    tidy(store, at=LATER, grace_s=HOUR)
    assert all(map(disk.exists, listed))
    for hours in (1, 2):
        assert exact(store) == globbed(store) == [1, 2, 3]
        assert tidy(store, at=LATER + hours * HOUR, grace_s=HOUR).problems == []
    assert (len(store.files("events")), exact(store), globbed(store)) == (1, [1, 2, 3], [1, 2, 3])
    tidy(store, at=LATER + DAY, keep={"events": 5})
    assert exact(store) == globbed(store) == []


def test_merged_revisions_are_read_from_the_latest_on(store, monkeypatch):
    monkeypatch.setattr(tidying, "TABLES", ("findings",))
    for revision in (1, 2):
        draft = Draft(Lane(store.root, "summaries-a-0"), revision)
        add_tables(draft, {"findings": table("findings", [finding("a", revision=revision)])})
        draft.commit(1)
    assert tidy(store, at=LATER).tables["findings"].merged_files == 2
    assert read(store, "findings")["revision"].to_list() == [2]


@pytest.mark.parametrize("harm", [lambda _: b"", lambda data: data[:-9], lambda data: bytes(99) + data[-8:]])
def test_a_damaged_file_is_named_and_the_rest_is_read(store, caplog, harm):
    staged(store, 1, 1, 2).commit(1)
    assert exact(store) == [1, 2]
    file = store.files("events")[0]
    disk.write(file, harm(disk.read(file)))
    assert exact(store) == [1]
    assert f"{file} is damaged" in caplog.text


def test_only_one_process_has_the_store_to_itself(store):
    with store.single_process(), pytest.raises(UserError, match="Another `gpulens up`"):
        store.single_process().__enter__()
    with store.single_process():
        pass


def test_a_dead_holders_claim_lapses(on_s3, monkeypatch):
    disk.write(claim := on_s3.root / "_gpulens/local.lock/dead", b"claimed")
    with pytest.raises(UserError, match="Another `gpulens up`"):
        on_s3.single_process().__enter__()
    monkeypatch.setattr(bucket, "CLAIM_S", 0.5)
    time.sleep(1)  # the server's times are whole seconds
    with on_s3.single_process():
        assert not disk.exists(claim)


def test_a_commit_whose_answer_is_lost_at_any_request_is_whole_and_can_be_repeated(on_s3, s3_proxy, globbed):
    stored = []
    for number in itertools.count(1):
        draft, codes = staged(on_s3, number, 2 * number, 2 * number + 1), [2 * number, 2 * number + 1]
        with s3_proxy.failing(from_request(number - 1, "drop")):
            try:
                draft.commit(1)
                break
            except StoreAway:
                pass
        assert exact(on_s3) == stored + (codes if draft.staging.lane.has(number) else [])
        draft.commit(1)
        stored += codes
    assert number > 9
    assert globbed(on_s3) == stored + codes


def test_a_put_that_the_client_repeats_by_itself_is_not_taken_for_a_rivals(on_s3, s3_proxy, monkeypatch):
    monkeypatch.setattr(s3_client, "RETRIES", 1)
    draft, faults = staged(on_s3, 1, 7), iter(["drop"])
    is_record = lambda request: request.method == "PUT" and "/commits/" in request.path  # noqa: E731
    with s3_proxy.failing(lambda request: next(faults, None) if is_record(request) else None):
        draft.commit(1)
    assert sum(map(is_record, s3_proxy.requests)) == 2
    assert exact(on_s3) == [7]


def test_a_put_that_conflicts_with_one_under_way_has_not_lost(on_s3, s3_proxy):
    draft = staged(on_s3, 1, 7)
    conflict = s3_proxy.failing(lambda request: 409 if "if-none-match" in request.headers else None)
    with conflict, pytest.raises(StoreAway):
        draft.commit(1)
    draft.commit(1)
    assert exact(on_s3) == [7]


def test_a_file_that_is_copied_but_still_staged_is_not_merged_and_then_copied_again(on_s3, s3_proxy, globbed):
    for number in (1, 2):
        staged(on_s3, number, number).commit(1)
    draft = staged(on_s3, 3, 3)
    with (
        s3_proxy.failing(lambda request: 503 if request.method == "POST" else None),
        pytest.raises(StoreAway),
    ):
        draft.commit(1)
    for _ in range(2):
        assert exact(on_s3) == globbed(on_s3) == [1, 2, 3]
        tidy(on_s3, at=LATER)
    assert (len(on_s3.files("events")), globbed(on_s3)) == (1, [1, 2, 3])


def test_a_tidying_cut_off_between_changes_loses_and_repeats_nothing(seaweed, s3_proxy, globbed):
    for count in itertools.count(step=3):
        store = Store.create(seaweed.location())
        with Import(store, "log") as run:
            run.add({"events": events(1)})
            run.add({"events": events(2)})
        changes = itertools.count(1)
        seen = [0]

        def fault(request, changes=changes, seen=seen, count=count):
            if seen[0] > count:
                return "down"
            seen[0] = next(changes) if request.method in ("PUT", "POST") else seen[0]
            return "drop" if seen[0] > count else None

        with s3_proxy.failing(fault):
            try:
                assert not tidy(store, at=LATER).damaged
            except StoreAway:
                assert seen[0] > count
        assert exact(store) == [1, 2]
        assert globbed(store) in ([], [1, 2])
        assert tidy(store, at=LATER).problems == []
        assert (len(store.files("events")), globbed(store)) == (1, [1, 2])
        if seen[0] <= count:
            break
    assert count > 8


def test_a_worker_outlasts_a_failing_object_store(on_s3, s3_proxy, globbed, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(consumer, "_LAST_RETRY_S", 0.01)
    monkeypatch.setattr(bucket, "REST_S", 0.2)
    log, dice = FileTransport(tmp_path, per_poll=4), random.Random(0)
    with workers.running(partial(run_stages, *toy_roles(), log, on_s3)) as worker:
        workers.wait_until(lambda: log.has_read("samples") or worker.done())
        with s3_proxy.failing(lambda _: dice.choice([503, "drop", "down", *[None] * 30])):
            log.publish("samples", numbers(range(12)))
            workers.wait_until(lambda: log.reports.get(("samples", 0)) == 12 or worker.done())
        workers.wait_until(lambda: len(globbed(on_s3, "findings", "id")) >= 12 or worker.done())
    columns = {"gpu_samples": "gpu", "features": "job", "findings": "id"}
    assert {table: globbed(on_s3, table, name) for table, name in columns.items()} == expected(12)
    assert "waits, and loses nothing" in caplog.text
    assert not [secret for secret in (KEY_ID, SECRET, "127.0.0.1") if secret in caplog.text]


def test_alerting_outlasts_an_outage_and_is_taken_over_with_no_repeat(on_s3, s3_proxy):
    inbox, settings = Inbox(), settings_of()
    first, second = (Process(on_s3, settings, chat=inbox).look(0) for _ in range(2))
    publish(on_s3, [live("a", 0, severity="critical")])
    with s3_proxy.failing(lambda _: 503):
        first.look(1, 2)
    first.look(3, 100, 200)
    publish(on_s3, [live("b", 200, severity="critical", node="n2")], seconds=200)
    second.look(201, 240, 400)
    first.look(401)
    assert [story[1:] for story in inbox.story()] == [("a",), ("b",)]


def test_requests_are_few(on_s3, s3_proxy, monkeypatch):
    monkeypatch.setattr(bucket, "REST_S", 60)
    for number in range(1, 6):
        s3_proxy.requests.clear()
        staged(on_s3, number, *range(5)).commit(1)
    assert len(s3_proxy.requests) <= 2 * 5 + 9  # a partition adds 4, to check its lane and prune
    s3_proxy.requests.clear()
    for _ in range(9):
        on_s3.check_present()
    files = on_s3.files("events")
    assert len(files) == 25
    assert all(disk.stat(file).st_size for file in files)
    assert len(s3_proxy.requests) == 10


@pytest.mark.parametrize("answer", ["unconditional", 501])
def test_a_server_that_ignores_the_condition_is_refused(on_s3, seaweed, s3_proxy, answer):
    location = seaweed.location()
    bucket._probed.clear()
    with s3_proxy.failing(lambda request: answer if "if-none-match" in request.headers else None):
        for start in (on_s3.check_writable, partial(Store.create, location)):
            with pytest.raises(UserError, match="does not honour If-None-Match"):
                start()
    assert seaweed.objects(location) == {}


def test_a_prefix_in_other_use_is_not_taken_over(on_s3):
    disk.write(on_s3.root / "theirs" / "thesis.tex", b"x")
    with pytest.raises(UserError, match=r"not a gpulens store.*thesis\.tex"):
        Store.create(f"{on_s3.root}/theirs/")


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("AWS_SECRET_ACCESS_KEY", "", "needs credentials. Set AWS_ACCESS_KEY_ID"),
        ("AWS_ACCESS_KEY_ID", "hush\n", "AWS_ACCESS_KEY_ID holds a space, a line break"),
        ("AWS_ENDPOINT_URL_S3", "127.0.0.1:1/hush", "must be like https://HOST"),
        ("AWS_ENDPOINT_URL_S3", "http://me:hush@127.0.0.1:1", "no password in it"),
        ("AWS_ENDPOINT_URL_S3", "http://127.0.0.1:99999/hush", "must be like https://HOST"),
    ],
)
def test_bad_variables_are_refused_before_there_is_a_client(monkeypatch, name, value, message):
    for each in [each for each in os.environ if each.startswith("AWS_")]:
        monkeypatch.delenv(each)
    for each, text in {"AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b", name: value}.items():
        monkeypatch.setenv(each, text)
    monkeypatch.setattr(s3_client, "_client", lambda *_, **__: pytest.fail("a client was made"))
    with pytest.raises(UserError, match=message) as refusal:
        Store.create("s3://bucket/store")
    assert "hush" not in str(refusal.value)
