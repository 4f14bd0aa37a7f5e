"""Timestamps in their many spellings, and logs that lack them or an index."""

from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest

from gpulens_core.errors import UserError
from gpulens_producers.logs import source
from gpulens_producers.logs.times import UNDATED_START
from support.logs import START, read, stamp, text


def _times(*cells: str, **options: object) -> list[datetime]:
    return read(text("timestamp;index;power.draw", *(f"{cell};0;70" for cell in cells)), **options)("ts")


@pytest.mark.parametrize(
    "cell",
    [
        *("2026/03/14 09:30:00.000", "2026-03-14 09:30:00,000", "2026-03-14T09:30:00Z", "20260314 09:30:00"),
        *("2026-03-14T15:00:00+05:30", "2026-03-14 01:30:00 -0800", "2026-03-14 09:30:00 UTC"),
        *("14/03/2026 09:30:00", "3/14/2026 9:30:00 AM", "14.03.2026 09:30", "14.03.26 09:30:00"),
        *(
            "14 Mar 2026 09:30:00",
            "March 14, 2026 09:30:00",
            "Sat Mar 14 09:30:00 UTC 2026",
            "20260314093000",
        ),
        *("1773480600", "1773480600,0", "1773480600000", "1773480600000000000", "46095.395833333"),
    ],
)
def test_spelling(cell: str) -> None:
    assert _times(cell) == [START]


def test_date_and_time_in_two_columns() -> None:
    assert read(text("date,time,power.draw", "2026-03-14,09:30:00,70"))("ts") == [START]
    assert read(text("date,timestamp,power.draw", f"2026-03-14,{stamp(0)},70"))("ts") == [START]


def test_ambiguous_date_names_line_value_and_flag() -> None:
    with pytest.raises(UserError, match=r'line 3: "01/02/2026 10:00:00".*--date-order'):
        _times("01/01/2026 10:00:00", "01/02/2026 10:00:00")
    assert _times("01/02/2026 10:00:00", date_order="dmy")[0].month == 2
    assert _times("01/02/2026 10:00:00", date_order="mdy")[0].month == 1
    assert _times("12/02/2026 23:59:59", "13/02/2026 00:00:00")[0].month == 2


def test_zone_applies_only_where_none_is_named() -> None:
    assert _times("2026/03/14 18:30:00", timezone="Asia/Tokyo") == [START]
    assert _times("2026-03-14T09:30:00Z", timezone="Asia/Tokyo") == [START]


@pytest.mark.parametrize("chunk_bytes", [64, 2**20])
def test_hour_that_comes_twice(chunk_bytes: int, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(source, "CHUNK_BYTES", chunk_bytes)
    cells = [f"2026/10/25 0{hour}:{minute}0:00" for hour in (1, 2, 2, 3) for minute in range(6)]
    times = _times(*cells, timezone="Europe/Berlin")
    assert times[0] == datetime(2026, 10, 24, 23, tzinfo=UTC)
    assert {after - before for before, after in pairwise(times)} == {timedelta(minutes=10)}


def test_times_of_day_run_past_midnight() -> None:
    before, after = _times("23:59:59", "00:00:01")
    assert after - before == timedelta(seconds=2)


def test_excels_minutes_and_seconds_run_past_the_hour() -> None:
    times = _times("59:58.5", "59:59,5", "00:00.5", "29:00.0", "58:00.0", "01:00.0")
    assert [(time - UNDATED_START).total_seconds() for time in times] == [
        *(3598.5, 3599.5, 3600.5, 5340, 7080, 7260)
    ]


def test_elapsed_seconds() -> None:
    assert _times("0", "2.5") == [UNDATED_START, UNDATED_START + timedelta(seconds=2.5)]


def test_elapsed_time_in_the_headers_unit() -> None:
    assert read(text("time_ms,power.draw", "2500,70"))("ts") == [UNDATED_START + timedelta(seconds=2.5)]
    assert read(text("time_ms,power.draw", "1773480600000,70"))("ts") == [START]


def test_no_timestamps() -> None:
    log = text("index, power.draw", "0, 1", "1, 1", "0, 1", "1, 1")
    assert [(ts - UNDATED_START).seconds for ts in read(log)("ts")] == [0, 0, 1, 1]
    assert [(ts - UNDATED_START).seconds for ts in read(log, interval_s=5)("ts")] == [0, 0, 5, 5]
    assert any("--interval" in notice for notice in read(log).notes.notices)


def _rounds(gpus: int, apart_s: float, every_s: float = 1) -> list[str]:
    return [f"{stamp(n * every_s + gpu * apart_s)}, {40 + 9 * gpu}" for n in range(30) for gpu in range(gpus)]


@pytest.mark.parametrize(("gpus", "apart_s"), [(1, 0), (2, 0), (3, 0.002), (8, 0.02), (16, 0.001)])
def test_gpus_take_turns(gpus: int, apart_s: float) -> None:
    log = read(text("timestamp, temperature.gpu", *_rounds(gpus, apart_s)))
    assert log("gpu") == list(range(gpus)) * 30


@pytest.mark.parametrize("bad", [40, 41, 43])
def test_malformed_line_keeps_its_turn(bad: int) -> None:
    rows = _rounds(4, 0.002)
    rows[bad] = rows[bad][5:]
    log = read(text("timestamp, temperature.gpu", *rows))
    assert [40 + 9 * gpu for gpu in log("gpu")] == log("temperature_c")


def test_one_gpu_sampled_faster_than_its_timestamps_tick() -> None:
    rows = [f"{stamp(n // 4)}, {40 + n // 5}" for n in range(120)]
    assert set(read(text("timestamp, temperature.gpu", *rows))("gpu")) == {0}


def test_turns_without_timestamps() -> None:
    by_name = text("name, utilization.gpu", *["NVIDIA T4, 5", "NVIDIA L4, 90"] * 10)
    assert read(by_name)("gpu") == [0, 1] * 10
    assert read(text("memory.used", *["100", "9000", "9000"] * 10))("gpu") == [0, 1, 2] * 10
    # One GPU that works in bursts looks the same, so utilization alone proves nothing.
    bursts = text("utilization.gpu", *["0", "100"] * 10)
    assert set(read(bursts)("gpu")) == {0}
    assert read(bursts, gpus=2)("gpu") == [0, 1] * 10


def test_bus_ids_tell_gpus_apart() -> None:
    log = read(text("pci.bus_id, power.draw", "00000000:AF:00.0, 1", "00000000:3B:00.0, 2"))
    assert (log("gpu"), log("pci_bus_id")) == ([1, 0], ["0000:af:00", "0000:3b:00"])
