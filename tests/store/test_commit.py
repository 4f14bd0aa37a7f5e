import errno
import os
import threading
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import msgspec
import polars as pl
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpulens_core.errors import UserError
from gpulens_core.store import disk, layout
from gpulens_core.store.commit import ABANDONED_AFTER_S, Import, add_tables, sweep
from gpulens_core.store.lane import Commit, CommitLost, Draft, Lane, stagings
from gpulens_core.store.layout import Store
from gpulens_core.tables import SCHEMAS
from support.workers import plain_glob

DAY = datetime(2026, 3, 1, 23, 30, tzinfo=UTC)


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "_MOVE_WAIT_S", 0)
    return Store.create(str(tmp_path / "store"))


def samples(*values):
    """A file's worth for each value."""
    times = [DAY + timedelta(days=day) for day in range(len(values))]
    return {"gpu_samples": pl.DataFrame({"ts": times, "gpu": values})}


def staged(store, number, *values):
    draft = Draft(Lane(store.root, "lane"), number)
    add_tables(draft, samples(*values))
    return draft


def exact(store):
    return sorted(
        gpu for path in store.files("gpu_samples") for gpu in pl.read_parquet(path, glob=False)["gpu"]
    )


def globbed(store):
    return sorted(plain_glob(store.root, "gpu_samples")["gpu"])


def fail(monkeypatch, owner, name, after=0):
    original, calls = getattr(owner, name), iter(range(after))

    def failing(*arguments):
        if next(calls, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return original(*arguments)

    monkeypatch.setattr(owner, name, failing)


def test_files_are_sorted_zstd_parquet_with_the_full_schema_by_utc_date(store):
    times = [DAY + timedelta(minutes=minutes) for minutes in (40, 2, 1, 0)]
    with Import(store, "log") as run:
        run.add({"gpu_samples": pl.DataFrame({"ts": times, "node": ["a", "a", "b", "a"]})})
        run.add({"findings": pl.DataFrame({"id": ["x"], "start": DAY, "end": times[0]})})
        run.add({"events": pl.DataFrame(schema=SCHEMAS["events"])})
    first, second = store.files("gpu_samples")
    assert (first.parent.name, second.parent.name) == ("date=2026-03-01", "date=2026-03-02")
    assert pl.read_parquet(first).schema == SCHEMAS["gpu_samples"]
    assert pl.read_parquet(first)["ts"].to_list() == [times[3], times[1], times[2]]
    assert pq.read_metadata(first).row_group(0).column(0).compression == "ZSTD"
    assert [path.parent.name for path in store.files("findings")] == ["date=2026-03-01"]
    assert store.files("events") == []
    assert pq.read_table(store.root / "gpu_samples").num_rows == 4
    assert pl.read_parquet(store.root / "gpu_samples/**/*.parquet").height == 4


def test_odd_locations_work_and_names_reach_no_path(tmp_path):
    store = Store.create(str(tmp_path / "a [b] *?{c}%20é"))
    with Import(store, "../../evil\0\udcff" * 99) as run:
        run.add({"gpu_samples": samples(1)["gpu_samples"].with_columns(node=pl.lit("../evil"))})
    assert exact(store) == [1]
    assert not [path for path in tmp_path.rglob("*") if "evil" in path.name]


def test_an_import_shows_nothing_until_its_end_and_happens_once(store):
    with Import(store, "log") as first:
        first.add(samples(1, 2))
        first.add(samples(3))
        assert not first.already_done
        assert exact(store) == []
        assert not list(store.root.rglob("*.parquet"))
    with Import(store, "log") as second:
        assert second.already_done
        second.add(samples(4))
    assert exact(store) == globbed(store) == [1, 2, 3]


def test_of_two_imports_at_once_one_wins(store):
    with Import(store, "log") as slow:
        slow.add(samples(1))
        with Import(store, "log") as quick:
            quick.add(samples(2))
        slow.add(samples(3))
    assert slow.already_done
    assert globbed(store) == [2]
    assert not list(stagings(store.root))


def test_an_import_that_fills_the_disk_leaves_nothing_and_can_be_run_again(store, monkeypatch):
    with monkeypatch.context() as patch:
        fail(patch, disk, "write", after=1)
        with pytest.raises(UserError, match="No space left"), Import(store, "log") as run:
            run.add(samples(1, 2))
    assert not list(stagings(store.root))
    with Import(store, "log") as run:
        run.add(samples(1, 2))
    assert globbed(store) == [1, 2]


def test_an_idle_import_is_cleared_away_and_cannot_commit_if_it_wakes(store):
    asleep = Import(store, "log")
    asleep.add(samples(1))
    sweep(store)
    (staging,) = stagings(store.root)
    os.utime(staging.folder, (0, time.time() - ABANDONED_AFTER_S - 1))
    sweep(store)
    assert not list(stagings(store.root))
    with pytest.raises(UserError, match="Run it again"), asleep:
        asleep.add(samples(2))
    with Import(store, "log") as again:
        again.add(samples(3))
    assert globbed(store) == [3]


def test_the_loser_of_a_race_changes_nothing(store):
    loser, dead, winner = (staged(store, 1, value) for value in (1, 2, 3))
    winner.commit(1)
    assert not dead.staging.folder.exists()
    add_tables(loser, samples(4))
    with pytest.raises(CommitLost):
        loser.commit(1)
    assert globbed(store) == [3]
    assert not list(stagings(store.root))


def test_a_rival_that_commits_at_the_last_moment_wins(store, monkeypatch):
    loser, winner, link = staged(store, 1, 1), staged(store, 1, 2), os.link

    def overtaken(source, target):
        monkeypatch.undo()
        with monkeypatch.context() as patch:
            patch.setattr(Lane, "settle", lambda _: None)
            winner.commit(1)
        link(source, target)

    monkeypatch.setattr(os, "link", overtaken)
    with pytest.raises(CommitLost):
        loser.commit(1)
    sweep(store)
    assert globbed(store) == [2]


def test_a_draft_that_lost_a_file_is_not_committed(store):
    draft = staged(store, 1, 1, 2)
    draft.staging.path(0).unlink()
    with pytest.raises(CommitLost):
        draft.commit(1)
    assert draft.staging.lane.last() is None


@pytest.mark.parametrize("moved", [0, 1, 2])
def test_readers_are_exact_between_record_and_move_and_write_nothing(store, monkeypatch, moved):
    staged(store, 1, 1).commit(1)
    draft = staged(store, 2, 2, 3, 4)
    staged(store, 3, 99)
    with monkeypatch.context() as patch:
        fail(patch, disk, "move", after=moved)
        with pytest.raises(OSError, match="No space"):
            draft.commit(2)
    before = sorted(store.root.rglob("*"))
    assert exact(store) == [1, 2, 3, 4]
    assert sorted(store.root.rglob("*")) == before
    assert globbed(store) == [1, 2, 3][: 1 + moved]
    sweep(store)
    assert draft.commit(2).number == 2  # its writer tries again, and learns that it had won
    assert exact(store) == globbed(store) == [1, 2, 3, 4]


def test_a_commit_that_lands_during_a_listing_is_seen_whole_or_not_at_all(store, monkeypatch):
    staged(store, 1, 0, 0).commit(1)
    names, number = disk.names, 1

    def busy(folder):
        nonlocal number
        listed = names(folder)
        if folder.name.startswith("date="):
            number += 1
            staged(store, number, number, number).commit(number)
        return listed

    monkeypatch.setattr(disk, "names", busy)
    assert exact(store) == [0, 0, 2, 2]


def test_a_reader_waits_for_a_live_writers_move(store, monkeypatch):
    monkeypatch.setattr(layout, "_MOVE_WAIT_S", 60)
    with monkeypatch.context() as patch:
        patch.setattr(Lane, "settle", lambda _: None)
        staged(store, 1, 1).commit(1)
    mover = threading.Timer(0.2, sweep, [store])
    mover.start()
    assert [path.suffix for path in store.files("gpu_samples")] == [".parquet"]
    mover.join()


def test_everything_is_synced_before_the_record_and_the_record_before_the_moves(store, monkeypatch):
    synced, checked, fsync, link, rename = set(), [], os.fsync, os.link, Path.rename

    def spy_fsync(descriptor):
        synced.add(os.fstat(descriptor).st_ino)
        fsync(descriptor)

    def spy_link(source, target):
        needed = [source.parent.parent, source.parent, *source.parent.iterdir()]
        checked.append({path.stat().st_ino for path in needed} <= synced)
        synced.clear()
        link(source, target)

    def spy_rename(source, target):
        checked.append(Lane(store.root, "lane").record_path(1).parent.stat().st_ino in synced)
        rename(source, target)

    monkeypatch.setattr(os, "fsync", spy_fsync)
    monkeypatch.setattr(os, "link", spy_link)
    monkeypatch.setattr(Path, "rename", spy_rename)
    staged(store, 1, 1, 2).commit(1)
    assert checked == [True] * 3
    assert {path.parent.stat().st_ino for path in store.files("gpu_samples")} <= synced


@given(st.integers(0, 10**9))
@settings(derandomize=True, deadline=None)
def test_the_last_record_is_found_in_few_looks(count):
    looks = []

    class Long(Lane):
        def has(self, number):
            looks.append(number)
            return number <= count

        def read(self, number):
            return number

    assert Long(Path(), "lane").last() == (count or None)
    assert len(looks) <= 2 * count.bit_length() + 1


def test_a_record_keeps_its_meaning_in_later_releases(store):
    draft = staged(store, 10_001, 1)
    draft.commit(5, 7)
    path = store.root / "_gpulens/lanes/lane/commits/00000001/000000010001.json"
    record = msgspec.json.decode(path.read_bytes())
    files = ["gpu_samples/date=2026-03-01/lane-000000010001-0.parquet"]
    assert record == {
        "number": 10_001,
        "token": draft.staging.token,
        "time_us": 5,
        "files": files,
        "offset": 7,
    }
    path.write_bytes(msgspec.json.encode(record | {"added_later": 1}))
    assert draft.staging.lane.read(10_001) == Commit(10_001, draft.staging.token, 5, tuple(files), 7)


@pytest.mark.parametrize("content", [b"", b'{"number":1,"token":"a","time_us":1,"files":["../out.parquet"]}'])
def test_a_damaged_record_is_named(store, content):
    lane = Lane(store.root, "lane")
    disk.write(lane.record_path(1), content)
    with pytest.raises(UserError, match=r"000000000001\.json is damaged"):
        lane.last()
