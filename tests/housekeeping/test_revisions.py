import random

import duckdb
import polars as pl
import pyarrow.parquet as pq
import pytest

from gpulens_core.store import revisions as reading
from gpulens_core.store.commit_rows import rows_of_commits
from gpulens_core.store.read import read, scan
from gpulens_core.store.revisions import SUPERSEDED_KEY
from gpulens_core.store.sql import IS_LATEST
from gpulens_pipeline.housekeeping import merging
from support.results import at, finding, table
from support.tidying import DAY, put, tidy

LANES = ("summaries-a-0", "import-a")


def keys(rows):
    return sorted(rows.select("id", "revision").rows())


def test_superseded_rows_come_first_in_groups_of_their_own_and_are_not_read(store):
    for revision, ids in enumerate(["ab", "ac", "a"], 1):
        put(store, findings=table("findings", [finding(name, revision=revision) for name in ids]))
    tidy(store)
    (merged,) = store.files("findings")
    footer = pq.read_metadata(merged)
    assert pl.read_parquet(merged)["id"].to_list() == list("aabca")
    assert (footer.metadata[SUPERSEDED_KEY.encode()], footer.row_group(0).num_rows) == (b"2", 2)

    data, second_group = bytearray(merged.read_bytes()), footer.row_group(1).column(0).dictionary_page_offset
    data[4:second_group] = bytes(second_group - 4)
    merged.write_bytes(data)
    for rows in (read(store, "findings"), scan(store, "findings").collect()):
        assert keys(rows) == [("a", 3), ("b", 1), ("c", 2)]


@pytest.mark.parametrize("seed", range(6))
def test_every_reader_has_the_latest_revisions_and_alerts_each_commit_however_they_are_merged(
    store, monkeypatch, seed
):
    chance = random.Random(seed)
    monkeypatch.setattr(merging, "_ROW_GROUP_BYTES", chance.choice([1, 2**20]))
    commits = {lane: [] for lane in LANES}
    # An import chooses its own revisions, and a job's start may move it to another day's folder.
    revisions = iter(chance.sample(range(1, 1000), 100))
    for turn in range(12):
        rows = [
            finding(
                name,
                revision=next(revisions),
                start=at(chance.randrange(2) * DAY),
                end=chance.choice([None, at(2 * DAY)]),
            )
            for name in chance.sample("abcdefgh", chance.randint(1, 5))
        ]
        commits[lane := chance.choice(LANES)].append(table("findings", rows))
        put(store, lane, findings=commits[lane][-1])
        if turn in (4, 9):
            assert tidy(store, at=3 * DAY).problems == []

    written = pl.concat([rows for own in commits.values() for rows in own])
    latest = written.filter(pl.col("revision") == pl.max("revision").over("id"))
    size = sum(file.stat().st_size for file in store.files("findings"))
    for read_whole in (0, size // 2, size):
        monkeypatch.setattr(reading, "_READ_WHOLE_BYTES", read_whole)
        assert keys(read(store, "findings")) == keys(latest)
        for wanted in (pl.col("end").is_null(), pl.col("end").is_not_null(), pl.col("id") == "a"):
            assert keys(read(store, "findings", wanted)) == keys(latest.filter(wanted))
    assert keys(scan(store, "findings").collect()) == keys(latest)
    glob = f"'{store.root}/findings/**/*.parquet'"
    assert keys(duckdb.sql(f"FROM {glob}").pl()) == keys(written)
    assert keys(duckdb.sql(f"FROM {glob} QUALIFY {IS_LATEST}").pl()) == keys(latest)
    for lane, own in commits.items():
        for number, rows in enumerate(own, 1):
            assert keys(rows_of_commits(store, "findings", lane, number, number)) == keys(rows)
