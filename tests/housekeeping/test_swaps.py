"""The protocol, under a death, a pause and a rival at every operation on the disk."""

import errno
import itertools
import os
import random
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from gpulens_core.store import disk
from gpulens_core.store.layout import Store
from gpulens_pipeline.housekeeping import tidying
from support.tidying import DAY, HOUR, column, events, exact, globbed, put, tidy

KEEP = {"events": 5}


class Killed(BaseException):
    pass


@pytest.fixture(autouse=True)
def one_table(monkeypatch):
    monkeypatch.setattr(tidying, "TABLES", ("events",))


def at_operation(patch, count, action):
    """Call `action(first)` before that change to the disk, and before each later one."""
    counter = itertools.count()

    def before(original):
        def operation(*arguments, **options):
            if (number := next(counter)) >= count:
                action(number == count)
            return original(*arguments, **options)

        return operation

    for name in ("link", "rename", "unlink", "rmdir", "mkdir"):
        patch.setattr(os, name, before(getattr(os, name)))
    patch.setattr(disk, "writing", before(disk.writing))


def life_of_a_swap(store):
    return [tidy(store, at=hours * HOUR, grace_s=HOUR, keep=KEEP) for hours in range(3)]


def copies(store, tmp_path):
    """Each has rows 1 to 3 to be merged, and row 0 to expire."""
    put(store, events=events(0, day=-9), stored=-9 * DAY)
    put(store, events=events(1, 2))
    put(store, events=events(3))
    for count in itertools.count():
        yield count, Store(shutil.copytree(store.root, tmp_path / str(count)))


def assert_finished(store, codes):
    assert exact(store) == globbed(store) == codes
    assert len(store.files("events")) == 1
    assert not list(store.root.glob("_gpulens/swaps/events/*"))


@pytest.mark.parametrize("fault", ["death", "full disk"])
def test_a_fault_at_any_step_loses_and_repeats_nothing(store, tmp_path, monkeypatch, fault):
    for count, copy in copies(store, tmp_path):
        struck = []

        def strike(first, struck=struck):
            struck.append(first)
            if fault == "death":  # and so no cleaning up either
                raise Killed
            if first:
                raise OSError(errno.ENOSPC, "No space left on device")

        with monkeypatch.context() as patch:
            at_operation(patch, count, strike)
            try:
                life_of_a_swap(copy)
            except Killed:
                assert fault == "death"
        assert exact(copy) in ([0, 1, 2, 3], [1, 2, 3])
        assert len(seen := globbed(copy)) == len(set(seen))
        assert tidy(copy, at=DAY, keep=KEEP).problems == []
        tidy(copy, at=DAY, keep=KEEP)
        assert_finished(copy, [1, 2, 3])
        if not struck:
            break
    assert count > 30


def test_one_that_wakes_at_any_step_after_a_rival_has_merged_again_does_no_harm(store, tmp_path, monkeypatch):
    for count, copy in copies(store, tmp_path):
        slept = []

        def sleep(first, copy=copy, slept=slept):
            if first:
                slept.append(put(copy, events=events(4)))
                for _ in range(2):
                    tidy(copy, at=DAY, keep=KEEP)

        with monkeypatch.context() as patch:
            at_operation(patch, count, sleep)
            reports = life_of_a_swap(copy)
        if not slept:
            break
        assert exact(copy) == globbed(copy) == [1, 2, 3, 4]
        assert [report.problems for report in reports] == [[]] * 3
        tidy(copy, at=DAY, keep=KEEP)
        assert_finished(copy, [1, 2, 3, 4])
    assert count > 30


@pytest.mark.parametrize("seed", range(2))
def test_a_listing_can_be_read_for_the_whole_grace_period(store, seed):
    dice, now, codes, listings = random.Random(seed), 0, [], []
    for _ in range(20):
        now += dice.choice([1, 600, 1800, HOUR - 1, HOUR])
        if dice.random() < 0.6:
            new = [len(codes), len(codes) + 1]
            put(store, dice.choice("ab"), now, events=events(*new, day=[0, dice.choice([-1, 0])]))
            codes += new
        listings = [each for each in listings if now - each[0] < HOUR] + [
            (now, store.files("events"), [*codes])
        ]
        tidy(store, at=now, grace_s=HOUR, patience_s=dice.choice([0, HOUR]))
        for _, files, then in listings:
            assert column(files) == then
        assert globbed(store) == codes
    for _ in range(2):
        tidy(store, at=9 * DAY)
    assert (exact(store), len(store.files("events"))) == (codes, 4)


def test_a_swap_with_no_grace_during_a_listing_hides_nothing(store, monkeypatch):
    for code in range(3):
        put(store, events=events(code, code, day=[0, 1]))
    names, looks = disk.names, itertools.count()

    def overtaken(folder):
        listed = names(folder)
        if folder.name.startswith("date=") and next(looks) == 2:
            tidy(store)
        return listed

    monkeypatch.setattr(disk, "names", overtaken)
    assert exact(store) == [0, 0, 1, 1, 2, 2]


def test_a_writer_two_tidyings_and_a_reader_at_once(store):
    done, hours = threading.Event(), itertools.count()

    def tidy_on():
        while not done.is_set():
            assert tidy(store, at=DAY + next(hours) * HOUR, grace_s=HOUR).problems == []

    def read_on():
        whole = 0
        while not done.is_set():
            try:
                seen = exact(store)
            except FileNotFoundError:  # hours pass in a moment here
                continue
            assert seen == sorted([*range(len(seen) // 2)] * 2)
            assert len(seen) >= whole
            whole = len(seen)

    with ThreadPoolExecutor(3) as pool:
        others = [pool.submit(work) for work in (tidy_on, tidy_on, read_on)]
        try:
            for code in range(15):
                put(store, events=events(code, code, day=[-1, 0]))
        finally:
            done.set()
        for other in others:
            other.result()
    assert exact(store) == sorted([*range(15)] * 2)
    tidy(store, at=9999 * DAY)
    assert globbed(store) == exact(store) == sorted([*range(15)] * 2)


def test_a_merged_file_is_not_merged_again_while_a_sleeper_could_link_it_back(store):
    def merged(hours):
        return tidy(store, at=DAY + hours * HOUR, grace_s=HOUR).tables["events"].merged_files

    for code in range(2):
        put(store, events=events(code))
    assert merged(0) == 2
    put(store, events=events(2))
    assert [merged(1), merged(2)] == [0, 2]


def test_old_files_stay_if_the_merged_one_comes_to_harm_before_its_time(store):
    for code in range(2):
        put(store, events=events(code))
    tidy(store, grace_s=HOUR)
    store.files("events")[0].write_bytes(b"")
    tidy(store, at=HOUR, grace_s=HOUR)
    assert exact(store) == globbed(store) == [0, 1]


def test_removals_are_synced_before_the_link_that_would_repeat_their_rows(store, monkeypatch):
    for code in range(2):
        put(store, events=events(code))
    tidy(store, grace_s=HOUR)
    (day,), seen, sync = (store.root / "events").iterdir(), [], disk.sync
    monkeypatch.setattr(
        disk, "sync", lambda folder: (folder == day and seen.append(globbed(store)), sync(folder))
    )
    tidy(store, at=HOUR, grace_s=HOUR)
    assert seen == [[], [0, 1]]


@pytest.mark.parametrize(("ahead", "grace_s"), [(60, 0), (900 * DAY, HOUR)])
def test_a_swap_made_by_a_clock_that_was_ahead_does_not_wait_for_that_time(store, ahead, grace_s):
    for code in range(2):
        put(store, events=events(code))
    old = store.files("events")
    tidy(store, at=ahead, grace_s=HOUR)
    tidy(store, grace_s=grace_s)
    assert all(path.exists() for path in old) == bool(grace_s)
    for turn in (1, 2):
        tidy(store, at=turn * grace_s, grace_s=grace_s)
    assert_finished(store, [0, 1])
