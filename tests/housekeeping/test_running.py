"""The command, the worker's turns, and the outlook for the disk."""

import errno
import json
import logging
import math
import os
import sys
import threading

import polars as pl
import pytest

import gpulens
from gpulens.cli import main
from gpulens_core.freshness import freshness
from gpulens_core.monitoring.series import snapshot
from gpulens_core.settings import Settings
from gpulens_core.settings.housekeeping import HousekeepingSettings, KeepDays
from gpulens_core.store import disk
from gpulens_core.store.space import Growth, days_until_full, outlook
from gpulens_core.tables import SCHEMAS, TIME, conform
from gpulens_core.transport.local import LocalTransport
from gpulens_pipeline.housekeeping import background
from gpulens_pipeline.learning import refit
from gpulens_pipeline.worker import run_pipeline
from support.results import at, features, finding, table
from support.tidying import DAY, HOUR, NOW, contents, events, globbed, put, tidy
from support.workers import wait_until


@pytest.fixture
def cli(store, capsys, monkeypatch):
    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["gpulens", *arguments, "--store", str(store.root)])
        with pytest.raises(SystemExit) as stop:
            main()
        output = capsys.readouterr()
        assert stop.value.code == status, output.err
        return json.loads(output.out) if "--json" in arguments else output.out + output.err

    return run


def two_commits(store):
    for code in range(2):
        put(store, stored=-9000 * DAY, events=events(code, day=-9000))


def test_every_table_can_be_given_a_retention():
    assert set(KeepDays.__struct_fields__) == set(SCHEMAS)


def test_a_dry_run_changes_nothing_and_says_what_the_real_one_does(store, cli, monkeypatch):
    monkeypatch.setenv("GPULENS_HOUSEKEEPING__KEEP_DAYS__HOST_SAMPLES", "1")
    two_commits(store)
    put(store, stored=-9000 * DAY, host_samples=events(0, day=-9000), features=features([0]))
    before = contents(store)
    planned = cli("tidy", "--dry-run", "--json")
    assert contents(store) == before
    assert cli("tidy", "--json") == planned | {"dry_run": False, "waiting_files": 3}
    assert "3 old files will stay for 60 min" in cli("tidy")
    assert cli("tidy", "--now", "--verify") == "Nothing to merge or remove.\nEvery file can be read.\n"
    assert [len(list(store.root.glob(f"{name}/*/*"))) for name in ("events", "host_samples")] == [1, 0]


def test_readers_name_a_damaged_file_and_give_the_rest(store, cli, caplog):
    for name in "ab":
        put(store, findings=table("findings", [finding(name)]), features=features([ord(name)]))
    damaged = [store.files(name)[1] for name in ("features", "findings")]
    for path in damaged:
        path.write_bytes(b"not Parquet")
    assert cli("query", "SELECT id FROM Findings", "--json") == [{"id": "a"}]
    assert "Summary of a" in cli("findings")
    assert gpulens.open(store.root).features.collect().height == 1
    assert freshness(store, at(200)).newest == at(ord("a"))
    assert [caplog.text.count(f"{path} is damaged") for path in damaged] == [1, 1]
    assert cli("tidy", "--verify", "--dry-run", "--json")["damaged"] == [str(path) for path in damaged]


def test_a_worker_tidies_on_its_own(store, monkeypatch):
    monkeypatch.setattr(background, "_FIRST_LOOK_S", 0.01)
    two_commits(store)
    settings, stop = Settings(housekeeping=HousekeepingSettings(grace_s=0)), threading.Event()
    worker = threading.Thread(target=run_pipeline, args=(settings, LocalTransport(), store, stop))
    worker.start()
    try:
        wait_until(lambda: len(store.files("events")) == 1)
    finally:
        stop.set()
        worker.join()
    assert "housekeeping" not in [thread.name for thread in threading.enumerate()]


def test_one_worker_takes_each_turn_and_none_if_it_is_switched_off(store, caplog):
    def turn(seconds, **settings):
        two_commits(store)
        keeper = background.Housekeeper(HousekeepingSettings(grace_s=0, **settings), store, lambda: False)
        keeper.turn(lambda: NOW + seconds)
        return len(store.files("events"))

    caplog.set_level(logging.INFO)
    assert [turn(0), turn(599), turn(600, enabled=False), turn(600)] == [1, 3, 5, 1]
    assert "events: 7 files merged into 1." in caplog.text
    assert globbed(store) == [0] * 4 + [1] * 4


def test_a_clock_ahead_of_the_disks_is_not_believed(store, monkeypatch):
    two_commits(store)
    real = background.time.time
    monkeypatch.setattr(background.time, "time", lambda: real() + 400 * DAY)
    assert background.store_clock(store)() == pytest.approx(real(), abs=HOUR)


def test_the_learned_model_draws_the_same_rows_from_merged_files(store, monkeypatch):
    def drawn():
        return refit._sample(store, at(0), at(9))["ts"].to_list()

    monkeypatch.setattr(refit, "lessons_of", lambda rows: conform(rows, pl.Schema({"ts": TIME})))
    monkeypatch.setattr(refit, "MOST_STRETCHES", 2)
    monkeypatch.setattr(refit, "STRETCH_FILES", 1)
    for second in range(4):
        put(store, features=features([second, second]))
    before = drawn()
    tidy(store)
    assert (len(store.files("features")), len(before), drawn()) == (1, 4, before)


@pytest.mark.parametrize(
    ("growths", "days"),
    [
        ([], None),
        ([(10, math.inf)], 10),
        ([(10, 5)], None),
        ([(10, 20)], 10),
        ([(10, 5), (5, math.inf)], 10),
        ([(10, 0), (1, math.inf)], 100),
    ],
)
def test_each_table_grows_until_its_retention_begins(growths, days):
    assert days_until_full(100, [Growth(*each) for each in growths]) == days


def test_the_outlook_goes_by_yesterdays_live_rows(store, monkeypatch, cli, caplog):
    for day in (-2, -1, 0):
        put(store, stored=day * DAY, features=features([day * DAY]))
    daily = store.files("features")[1].stat().st_size
    put(store, "import-x", features=features([-DAY]))
    monkeypatch.setattr(disk, "free_bytes", lambda _: 3 * daily)

    def seen(now=NOW, **keep):
        return outlook(store, HousekeepingSettings(keep_days=KeepDays(**keep)), now)

    assert seen() == seen(features=30) == (3 * daily, daily, 3, True)
    assert seen(features=3)[2:] == (None, False)
    assert seen(NOW + 9 * DAY)[1:] == (None, None, False)

    background.Housekeeper(HousekeepingSettings(), store, lambda: False).watch_disk(NOW)
    assert snapshot()[background.TIME_LEFT] == {(): 3 * DAY}
    assert "full in 3.0 days" in caplog.text
    monkeypatch.setattr("time.time", lambda: NOW)
    monkeypatch.setattr("gpulens.checkup.check_collectors", lambda _: {})
    check = cli("doctor", "--json")["store"]
    assert (check["state"], "full in 3.0 days" in check["detail"], "keep_days" in check["fix"]) == (
        "failed",
        1,
        1,
    )


def test_a_young_store_goes_by_its_hours_so_far(store):
    os.utime(store.root / "_gpulens/format.json", (NOW, NOW))
    for stored in (0, HOUR):
        put(store, stored=stored, events=events(0))
    assert outlook(store, HousekeepingSettings(), NOW + 60).daily_bytes is None
    tidy(store)
    size, settings = store.files("events")[0].stat().st_size, HousekeepingSettings()
    assert outlook(store, settings, NOW + 6 * HOUR).daily_bytes == 4 * size


def test_a_clock_that_could_not_be_checked_deletes_nothing(store, monkeypatch, cli):
    def refused_once(path, data):
        if data:
            return write(path, data)
        monkeypatch.setattr(disk, "write", write)
        raise OSError(errno.EIO, "Input/output error")

    real, write = background.time.time, disk.write
    put(store, stored=real() - NOW, events=events(0, day=(real() - NOW) / DAY))
    monkeypatch.setattr(background.time, "time", lambda: real() + 400 * DAY)
    monkeypatch.setattr(disk, "write", refused_once)
    settings = HousekeepingSettings(grace_s=0, keep_days=KeepDays(events=9))
    background.Housekeeper(settings, store, lambda: False).turn(background.store_clock(store))
    assert globbed(store) == [0]
