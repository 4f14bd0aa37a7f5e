import errno

import pytest

from gpulens_core.store import disk
from gpulens_core.store.commit import Import
from gpulens_core.store.models import TimedModel, add_model, models_between
from gpulens_core.store.read import read
from support.results import at, finding, table
from support.tidying import DAY, HOUR, NOW, contents, events, exact, globbed, put, tidy

KEEP = {"events": 3, "findings": 3, "jobs": 3}


def revised(store, name, day, end=None, start=0, lane="summaries-a-0"):
    """A revision of a finding and of a job, written on that day."""
    row = {"id": name, "start": at(start * DAY), "revision": int((NOW + day * DAY) * 1e6)}
    row["end"] = None if end is None else at(end * DAY)
    put(store, lane, day * DAY, findings=table("findings", [finding(name) | row]), jobs=table("jobs", [row]))


def ids(store):
    findings, jobs = (globbed(store, name, "id") for name in ("findings", "jobs"))
    assert findings == jobs
    return findings


def test_nothing_goes_unless_retention_is_set_for_that_table(store):
    put(store, events=events(1))
    revised(store, "a", 0, end=0)
    before = contents(store)
    tidy(store, at=9000 * DAY, keep={"gpu_samples": 1})
    assert contents(store) == before


def test_whole_days_go_once_they_are_old_enough(store):
    for day in range(5):
        put(store, stored=day * DAY, events=events(day, day=day))
    report = tidy(store, at=5 * DAY, keep=KEEP).tables["events"]
    assert (report.expired_files, report.held, globbed(store)) == (2, 0, [2, 3, 4])
    assert len(list((store.root / "events").iterdir())) == 3


def test_wrong_clocks_and_old_logs_are_kept_as_long_as_the_rest_and_that_is_said(store):
    for _ in range(2):  # merging must not make them younger
        put(store, events=events(1, 2, 3, day=[-9000, 0, 9000]))
    report = tidy(store, at=2 * DAY, keep=KEEP)
    assert "2 files kept despite old dates" in report.lines()[0]
    assert globbed(store) == [1, 1, 2, 2, 3, 3]
    tidy(store, at=4 * DAY, keep=KEEP)
    assert globbed(store) == []


def test_a_copy_that_lost_its_files_times_loses_no_recent_day(store):
    put(store, stored=-NOW, events=events(1))
    tidy(store, at=DAY, keep=KEEP)
    assert globbed(store) == [1]


def test_an_expired_import_is_not_stored_again(store):
    with Import(store, "log") as run:
        run.add({"events": events(1)})
    tidy(store, at=9000 * DAY, keep=KEEP)
    assert (exact(store), Import(store, "log").already_done) == ([], True)


@pytest.mark.parametrize("merged", [False, True])
def test_an_id_goes_with_all_its_revisions_once_the_latest_has_long_ended(store, merged):
    for name in ("open", "ended", "moved", "resolved", "lately"):
        revised(store, name, 0)
    revised(store, "reopened", 0, end=0)
    revised(store, "reopened", 1)
    revised(store, "ended", 1, end=1)
    revised(store, "moved", 1, end=1, start=1)
    revised(store, "resolved", 1, end=1, lane="import-x")
    revised(store, "lately", 9, end=9)
    revised(store, "future", 1, end=9000)
    revised(store, "old log", 9, end=-400, start=-400, lane="import-y")
    if merged:
        tidy(store, at=9 * DAY)
    report = tidy(store, at=10 * DAY, keep=KEEP).tables["findings"]
    assert (report.expired_ids, report.held) == (4, 1)
    assert ids(store) == ["lately", "lately", "old log", "open", "reopened", "reopened"]


def test_an_id_waits_while_one_of_its_revisions_is_being_merged(store):
    revised(store, "a", 0)
    revised(store, "a", 0.1)
    revised(store, "a", 1, end=1, lane="import-x")
    tidy(store, at=9 * DAY, grace_s=HOUR)
    tidy(store, at=9 * DAY, grace_s=HOUR, keep=KEEP)
    assert read(store, "findings")["end"].to_list() == [at(DAY)]
    for _ in range(2):
        tidy(store, at=9 * DAY, keep=KEEP)
    assert ids(store) == []


def test_no_id_goes_while_a_damaged_file_may_hold_one_of_its_revisions(store):
    revised(store, "a", 0)
    revised(store, "a", 1, end=1)
    damaged, latest = store.files("findings")
    damaged.write_bytes(b"")
    assert tidy(store, at=9 * DAY, keep=KEEP).damaged == [str(damaged)]
    assert latest.exists()


def test_retention_frees_a_disk_that_is_too_full_for_a_record(store, monkeypatch):
    put(store, events=events(0))
    put(store, stored=9 * DAY, events=events(9, day=9))

    def full(path):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(disk, "writing", full)
    assert "No space" in tidy(store, at=9 * DAY, grace_s=HOUR, keep=KEEP).problems[0]
    assert globbed(store) == [9]


def test_models_go_with_the_samples_that_they_could_replay(store):
    for day in (0, 1, 8):
        add_model(store, TimedModel(at(day * DAY), b""))
    tidy(store, at=9 * DAY, keep={"gpu_samples": 3})
    assert [model.since for model in models_between(store, None, None)] == [at(DAY), at(8 * DAY)]
