"""Old commit records go, and those who followed or wrote a lane before are none the worse."""

import os

import pytest

from gpulens.announcer import Announcer
from gpulens_alerts import follower
from gpulens_core.errors import UserError
from gpulens_core.settings.worker import WorkerSettings
from gpulens_core.store import disk, lane
from gpulens_core.store.commit import add_tables, sweep
from gpulens_core.store.lane import CommitLost, Draft, Lane, Staging, stagings
from gpulens_pipeline.partition import Partition, Role
from support.results import at, features, finding, table
from support.tidying import DAY, NOW, events, exact, globbed, put, tidy


@pytest.fixture(autouse=True)
def small_folders(monkeypatch):
    monkeypatch.setattr(lane, "_RECORDS_PER_FOLDER", 3)


def go_on(store, commits=10):
    for _ in range(commits):
        put(store, "lane")
    return tidy(store)


def test_a_lane_keeps_its_latest_records_and_its_numbers(store):
    pruned = Lane(store.root, "lane")
    assert go_on(store).pruned_folders == 2
    assert [number for number in range(1, 12) if pruned.read(number)] == [6, 7, 8, 9, 10]
    assert put(store, "lane").number == 11
    assert '"format":2' in (store.root / "_gpulens/format.json").read_text()
    for folder in ("00000002", "00000003"):
        disk.remove_folder(pruned.folder / "commits" / folder)
    with pytest.raises(UserError, match="latest records"):
        pruned.last()


@pytest.mark.parametrize("dies", [False, True])
def test_a_writer_that_slept_through_a_pruning_cannot_use_its_number(store, monkeypatch, dies):
    draft, link = Draft(Lane(store.root, "lane"), 1), os.link
    go_on(store)
    add_tables(draft, {"events": events(1)})

    def link_and_die(*paths):
        link(*paths)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(os, "link", link_and_die if dies else link)
        with pytest.raises(KeyboardInterrupt if dies else CommitLost):
            draft.commit(1)
    assert exact(store) == []
    sweep(store)
    assert (globbed(store), list(stagings(store.root))) == ([], [])
    tidy(store)
    assert not draft.staging.lane.record_path(1).exists()


def test_a_commit_that_was_never_moved_is_finished_before_its_record_goes(store, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Staging, "settle", lambda _: None)
        put(store, "lane", events=events(1))
        for _ in range(9):
            put(store, "lane")
    assert tidy(store).pruned_folders == 2
    assert globbed(store) == [1]


@pytest.mark.parametrize("cursor", [0, 4, 7])
def test_alerts_that_were_stopped_meanwhile_miss_no_revision(store, cursor, caplog):
    for number in range(1, 11):
        rows = [finding(str(number), start=at(number % 2 * DAY)), finding(f"{number}b", start=at(0))]
        put(
            store,
            "summaries-a-0",
            findings=table("findings", rows),
            jobs=table("jobs", [{"id": str(number)}]),
        )
    tidy(store)
    news = follower.since(store, {"summaries-a-0": cursor}, NOW)
    wanted = [str(number) for number in range(cursor + 1, 11)]
    assert sorted(row["id"] for row in news.findings) == sorted([*wanted, *(f"{each}b" for each in wanted)])
    assert [row["id"] for row in news.jobs] == wanted
    assert (news.complete, news.cursors.get("summaries-a-0", cursor), caplog.text) == (True, 10, "")


def test_up_does_not_announce_a_merged_files_old_revisions(store, capsys):
    for revision in (1, 2):
        put(store, "summaries-a-0", findings=table("findings", [finding("a", revision=revision)]))
    put(store, "import-x", findings=table("findings", [finding("a", revision=3, end=at(900))]))
    announcer = Announcer(store)
    tidy(store)
    announcer.announce()
    assert capsys.readouterr().out == ""


def test_a_window_that_a_replay_closes_again_is_still_known_once_it_is_merged(store):
    for second in (0, 10):
        put(store, "lane", features=features([second]))
    Draft(Lane(store.root, "lane"), 3).commit(0, unreplayed=(1, 2))
    tidy(store)
    partition = Partition(
        Role("samples", lambda _: None, WorkerSettings()), None, Lane(store.root, "lane"), 0
    )
    assert partition._without_stored_windows({"features": features([10, 20])})["features"][
        "ts"
    ].to_list() == [at(20)]
