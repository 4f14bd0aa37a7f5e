import io
import itertools
import json
import random
import shutil
from pathlib import Path

import duckdb
import polars as pl
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal

import gpulens
from gpulens_core.store import disk
from gpulens_core.store.commit_rows import batches, rows_of_commits
from gpulens_core.store.layout import Store, store_identity
from gpulens_core.store.read import read
from gpulens_core.store.s3 import StoreAway
from gpulens_core.tables import SCHEMAS
from gpulens_pipeline.housekeeping import compaction, merging, tidying
from support.tidying import DAY, HOUR, contents, events, exact, globbed, put, tidy


def test_files_are_merged_after_an_hour_and_again_after_their_day(store):
    def count(at):
        tidy(store, at=at, patience_s=HOUR)
        return len(store.files("events"))

    for code in range(2):
        put(store, stored=code, events=events(code))
    assert [count(HOUR - 1), count(HOUR)] == [2, 1]
    for code in range(2, 4):
        put(store, stored=HOUR, events=events(code))
    assert [count(2 * HOUR), count(3 * HOUR), count(DAY)] == [2, 2, 1]
    before = contents(store)
    assert (count(2 * DAY), contents(store)) == (1, before)
    assert globbed(store) == [0, 1, 2, 3]


def test_a_crowd_of_tiny_files_is_merged_at_once_and_later_by_the_hour(store):
    def merged_into(table, at):
        return tidy(store, at=at, grace_s=HOUR, patience_s=HOUR).tables[table].merged_into

    for turn, at in enumerate([0, 600, HOUR]):
        for code in range(12 * turn, 12 * turn + 12):
            assert code != 11 or merged_into("events", at) == 0
            put(store, stored=at, events=events(code))
        assert merged_into("events", at) == 1
    # The first hour is known to be whole once a file of the next has settled.
    assert [merged_into("events", at) for at in (2 * HOUR, 2.5 * HOUR, 3 * HOUR, 6 * HOUR)] == [0, 0, 1, 0]
    assert (len(store.files("events")), exact(store)) == (2, list(range(36)))
    assert rows_of_commits(store, "events", "samples-a-0", 12, 13)["code"].to_list() == [11, 12]


def test_samples_and_larger_files_wait_for_their_hour(store, monkeypatch):
    for code in range(12):
        put(store, events=events(code), host_samples=events(code))
    with monkeypatch.context() as patched:
        patched.setattr(compaction, "TINY_BYTES", store.files("events")[0].stat().st_size // 2)
        assert tidy(store, patience_s=HOUR).lines() == []
    tidy(store, patience_s=HOUR)
    assert (len(store.files("events")), len(store.files("host_samples"))) == (1, 12)


def test_files_and_row_groups_are_bounded_and_each_commits_rows_can_still_be_told(store, monkeypatch):
    for number in range(1, 10):
        put(store, events=events(*[number] * 50))
    monkeypatch.setattr(compaction, "TARGET_BYTES", store.files("events")[0].stat().st_size * 4.5)
    monkeypatch.setattr("gpulens_core.store.commit_rows._BATCH_ROWS", 20)
    monkeypatch.setattr(merging, "_ROW_GROUP_BYTES", 10_000)
    monkeypatch.setattr(merging, "_LOOSE_BATCHES", 2)
    monkeypatch.setattr(tidying, "_SWAP_S", 0)
    report = tidy(store, grace_s=HOUR).tables["events"]
    assert (report.merged_files, report.merged_into) == (8, 2)
    footer = pq.read_metadata(store.files("events")[0])
    assert footer.num_rows == 200
    assert footer.num_row_groups > 1
    for first, last in [(1, 1), (2, 3), (4, 5), (8, 9), (9, 9), (10, 11)]:
        wanted = [number for number in range(first, min(last, 9) + 1) for _ in range(50)]
        assert rows_of_commits(store, "events", "samples-a-0", first, last)["code"].to_list() == wanted


def test_columns_of_older_and_newer_releases_survive(store):
    for code in range(3):
        put(store, events=events(code))
    older, _, newer = store.files("events")
    pl.read_parquet(older.read_bytes()).drop("node").write_parquet(older)
    pl.read_parquet(newer.read_bytes()).with_columns(added=pl.lit(["x"])).write_parquet(newer)
    tidy(store)
    (merged,) = store.files("events")
    rows = pl.read_parquet(merged)
    assert rows.schema == {**SCHEMAS["events"], "added": pl.List(pl.String)}
    assert rows.select("code", "node", "added").rows() == [(0, None, None), (1, "n1", None), (2, "n1", ["x"])]


def test_other_tools_read_merged_files_beside_new_ones(store):
    for code in range(3):
        tidy(store)
        put(store, events=events(code))
    files = f"{store.root}/events/**/*.parquet"
    assert len(store.files("events")) == 2
    for rows in (
        pl.read_parquet(files),
        pq.read_table(store.root / "events"),
        duckdb.read_parquet(files).pl(),
    ):
        assert sorted(pl.DataFrame(rows)["code"]) == [0, 1, 2]


def test_a_lazy_frame_made_before_is_exact_after(store):
    for code in range(2):
        put(store, events=events(code))
    frames = []
    for hours in range(3):
        frames = [*frames[-1:], gpulens.open(store.root).events]
        tidy(store, at=hours * HOUR, grace_s=HOUR)
        assert frames[-1].collect()["code"].to_list() == [0, 1]


def test_the_format_rises_with_the_first_swap_and_the_store_stays_itself(store):
    def version():
        return json.loads((store.root / "_gpulens/format.json").read_text())["format"]

    identity = store_identity(str(store.root))
    for expected in (1, 2):
        put(store, events=events(0))
        tidy(store, grace_s=HOUR)
        assert (version(), store_identity(str(store.root))) == (expected, identity)


def test_a_released_store_keeps_its_rows(tmp_path):
    store = Store(shutil.copytree(Path(__file__).parents[1] / "released/alerts-v1", tmp_path / "store"))
    before = read(store, "findings")
    assert tidy(store).tables["findings"].merged_files == 2
    assert_frame_equal(read(store, "findings"), before, check_row_order=False)


def test_the_pipelines_half_of_the_free_space_is_not_used(store, monkeypatch):
    for code in range(2):
        put(store, events=events(code))
    monkeypatch.setattr(disk, "free_bytes", lambda _: sum(f.stat().st_size for f in store.files("events")))
    assert tidy(store).lines() == []


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-20])


def spoil_the_rows(path):
    data = path.read_bytes()
    path.write_bytes(data[:4] + b"\xff" * 60 + data[64:])


def change_a_type(path):
    pl.read_parquet(path.read_bytes()).cast({"node": pl.Binary, "code": pl.String}).write_parquet(path)


@pytest.mark.parametrize("harm", [cut_short, spoil_the_rows, change_a_type])
def test_a_damaged_file_is_named_and_left_alone_and_the_rest_is_read_and_merged(store, caplog, harm):
    for code in range(4):
        put(store, events=events(code))
    damaged = store.files("events")[1]
    harm(damaged)
    before = damaged.read_bytes()
    assert read(store, "events")["code"].to_list() == [0, 2, 3]
    assert caplog.text.count(f"{damaged} is damaged") == 1
    report = tidy(store)
    assert (report.damaged, report.tables["events"].merged_files) == ([str(damaged)], 3)
    assert damaged.read_bytes() == before
    damaged.unlink()
    assert exact(store) == [0, 2, 3]


def test_a_file_that_cannot_be_opened_is_not_called_damaged(store, monkeypatch):
    for code in range(2):
        put(store, events=events(code), host_samples=events(code))
    opened = disk.opened

    def forbidden(path):
        if "events" in path.parts:
            raise PermissionError(13, "Permission denied", str(path))
        return opened(path)

    monkeypatch.setattr(disk, "opened", forbidden)
    report = tidy(store)
    assert (report.damaged, report.tables["host_samples"].merged_files) == ([], 2)
    assert [problem.startswith("Cannot tidy events") for problem in report.problems] == [True]


def test_new_files_that_wait_out_their_grace_count_against_that_half(store, monkeypatch):
    def used():
        return sum(path.stat().st_size for path in store.root.glob("_gpulens/swaps/**/*.staged"))

    dice = random.Random(0)
    for lane in "abcdef" * 2:
        rows = events(*range(200)).with_columns(node=pl.Series(dice.randbytes(99).hex() for _ in range(200)))
        put(store, lane, events=rows, host_samples=rows)
    free = 5 * sum(file.stat().st_size for file in store.files("events")[:2])
    monkeypatch.setattr(disk, "free_bytes", lambda _: free - used())
    for turn in range(3):
        tidy(store, at=turn * 600, grace_s=HOUR)
    assert 0 < used() <= free / 2


def test_a_request_that_fails_within_a_file_is_not_taken_for_damage(store, monkeypatch):
    class Failing(io.FileIO):
        def read(self, size=-1):
            if next(reads_left) == 0:
                raise StoreAway("status code: 503", store.root)
            return super().read(size)

    put(store, events=events(*range(50_000)))
    monkeypatch.setattr(disk, "opened", Failing)
    for good_reads in range(4):
        reads_left = itertools.count(good_reads, -1)
        with pytest.raises(StoreAway):
            list(batches(store.files("events")[0]))
