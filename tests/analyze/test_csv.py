"""nvidia-smi's CSV, as people really save it."""

import gzip
import re
import shlex
from collections.abc import Callable
from datetime import timedelta

import pytest
from polars.testing import assert_frame_equal

from gpulens_core.errors import UserError
from gpulens_producers.logs.source import MAX_LINE_CHARS
from support.logs import HEADER, MIB, START, read, smi_rows, stamp, text

ROWS = smi_rows(6, hot_from_s=3)
CLEAN = text(HEADER, *ROWS)
BARE = re.sub(r" (%|MiB|MHz|W)(?=,|\n)", "", CLEAN)
NAMES = re.sub(r" \[.*?\]", "", HEADER)


def _european(log: str) -> str:
    return re.sub(r"(?<=\d)\.(?=\d)", ",", log.replace(", ", ";"))


def _each_line(log: str, change: Callable[[list[str]], list[str]], joint: str = ",") -> str:
    return text(*(joint.join(change(line.split(", "))) for line in log.splitlines()))


def test_values_and_units() -> None:
    log = read(CLEAN)
    assert log.samples.row(-1, named=True) | {"ts": None} == {
        **dict.fromkeys(("ts", "gpu_uuid", "pci_bus_id", "parent_uuid", "job", "namespace", "user")),
        **{"node": "node0", "gpu": 1, "gpu_model": "NVIDIA L40S", "utilization_pct": 97},
        **{"memory_used_bytes": 21_504 * MIB, "temperature_c": 88, "sm_clock_mhz": 1200, "power_w": 285.25},
        **{"clock_reasons": 0x20, "clock_reasons_known": 0x20},
    }
    assert log("ts")[-1] == START + timedelta(seconds=5.002)


SAVED = {
    "units in the header": BARE,
    "units in the cells": text(NAMES, *ROWS),
    "no units": BARE.replace(HEADER, NAMES),
    "round brackets": BARE.replace(" [", "(").replace("]", ")"),
    "a row of units": BARE.replace(HEADER, NAMES + "\n,,,%,MiB,C,MHz,,W"),
    "old names": CLEAN.replace("clocks_event", "clocks_throttle").replace("current.sm", "sm"),
    "capitals": CLEAN.replace(HEADER, HEADER.upper()),
    "underscores": BARE.replace(HEADER, HEADER.replace(".", "_").replace(" [", "_").replace("]", "")),
    "header as a comment": "# " + CLEAN,
    "semicolons and decimal commas": _european(CLEAN),
    "thousands points": re.sub(r";(2\d|1)(\d{3});", r";\1.\2;", _european(BARE)),
    "thousands spaces": re.sub(r";(2\d|1)(\d{3});", ";\\1\u202f\\2;", _european(BARE)),
    "thousands commas": re.sub(r" (2\d)(\d{3}),", r' "\1,\2",', BARE),
    "tabs": CLEAN.replace(", ", "\t"),
    "quotes": _each_line(CLEAN, lambda cells: [f'"{cell}"' for cell in cells], ", "),
    "columns reversed": _each_line(CLEAN, lambda cells: cells[::-1]),
    "empty columns": _each_line(CLEAN, lambda cells: [*cells, "", ""]),
    "repeated headers": text(*(line for row in ROWS for line in (HEADER, row))),
    "a header only further down": text(*ROWS[:3], HEADER, *ROWS[3:]),
    "lists of processes": text(
        *(s for row in ROWS for s in (HEADER, row, "pid, used_gpu_memory [MiB]", "81, 9 MiB"))
    ),
    "a title": text("sep=,", "GPU log, March 2026,,,,,,,", "", "$ nvidia-smi -l 1") + CLEAN,
    "the command above it": text("nvidia-smi --query-gpu=timestamp,power.draw,index --format=csv") + CLEAN,
    "empty rows": text(HEADER, *ROWS[:2], "", "  ", ",,,,,,,,", *ROWS[2:], ""),
    "a code fence": text("```csv") + CLEAN + "```",
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "no last line end, and no units": BARE.rstrip(),
    "a hole left by logrotate": "\0" * 3000 + CLEAN,
    "colours": CLEAN.replace("Active", "\x1b[31mActive\x1b[0m"),
    "UTF-8 with a mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16, big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "Windows-1252": CLEAN.replace("temperature.gpu", "temperature.gpu [°C]").encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode("utf-16")),
}


@pytest.mark.parametrize("form", SAVED)
def test_saved_another_way(form: str) -> None:
    log = read(SAVED[form])
    assert_frame_equal(log.samples, read(CLEAN).samples, check_column_order=False)
    assert log.rejected == 0


@pytest.mark.parametrize(
    "cell", ["[N/A]", "N/A", "[Not Supported]", "[Unknown Error]", "", "-", "NaN", "#DIV/0!", "<<<NULL>>>"]
)
def test_unknown_cell_is_null(cell: str) -> None:
    log = read(text("power.draw, temperature.gpu", f"{cell}, 35", "70 W, 36"))
    assert (log("power_w"), log("temperature_c"), log.rejected) == ([None, 70], [35, 36], 0)


@pytest.mark.parametrize(
    ("name", "cell", "expected"),
    [
        ("memory.used [GiB]", "1.5", 1536 * MIB),
        ("memory.used [MiB]", "2 GiB", 2048 * MIB),
        ("memory_used_mb", "3", 3 * MIB),
        ("memory_used_bytes", "5", 5),
        ("DCGM_FI_DEV_FB_USED", "4", 4 * MIB),
    ],
)
def test_stated_unit_goes_before_the_usual_one(name: str, cell: str, expected: int) -> None:
    assert read(text(name, cell))("memory_used_bytes") == [expected]


def test_impossible_unit_in_header() -> None:
    log = read(text("freq (GHz), memory.used [%]", "1980, 50"), renames={"freq": "clocks.sm"})
    assert log("sm_clock_mhz") == [1980]
    assert log.notes.ignored == {"memory.used [%]"}
    assert any("impossible" in notice for notice in log.notes.notices)
    assert read(text("freq (GHz)", "1.98"), renames={"freq": "clocks.sm"})("sm_clock_mhz") == [1980]


def test_flags_say_which_reasons_are_known() -> None:
    header = "clocks_throttle_reasons.sw_power_cap, clocks_throttle_reasons.hw_slowdown"
    log = read(text(header, "Active, Active", "Not Active, [N/A]", "[N/A], [N/A]"))
    assert log("clock_reasons") == [0xC, 0, None]
    assert log("clock_reasons_known") == [0xC, 0x4, None]
    whole = read(text(f"clocks_event_reasons.active, {header}", "0x00000000000000A4, Active, Not Active"))
    assert (whole("clock_reasons"), whole("clock_reasons_known")) == ([0xA4], [None])


def test_malformed_lines_cost_only_themselves() -> None:
    bad = [
        ROWS[0][:40],
        ROWS[0] + ROWS[1],
        ROWS[0].replace("L40S", '"L40S'),
        ROWS[0].replace("99 %", "9x9 %"),
        ROWS[0][17:],
        ROWS[0].replace(", 0,", ", -1,"),
        "x" * (MAX_LINE_CHARS + 1),
    ]
    log = read(text(HEADER, *ROWS[:2], *bad, *ROWS[2:]))
    assert_frame_equal(log.samples, read(CLEAN).samples)
    assert sorted((lines.line, lines.count) for lines in log.notes.rejected.values()) == [
        *[(4, 3), (7, 1), (8, 1), (9, 1), (10, 1)]
    ]


def test_cut_gzip_gives_what_it_holds() -> None:
    rows = smi_rows(2000)
    log = read(gzip.compress(text(HEADER, *rows).encode())[:-300])
    assert 3000 < log.samples.height < len(rows)
    assert any("cut short" in notice for notice in log.notes.notices)


def test_appended_run_with_other_fields() -> None:
    log = read(
        text("timestamp, power.draw", f"{stamp(0)}, 70", "timestamp, temperature.gpu", f"{stamp(1)}, 41")
    )
    assert (log("power_w"), log("temperature_c")) == ([70, None], [None, 41])


def test_no_header_needs_columns() -> None:
    with pytest.raises(UserError, match="--columns"):
        read(text(*ROWS))
    columns = tuple(NAMES.split(", "))
    for log in (text(*ROWS), text("a,b,c,d,e,f,g,h,i", *ROWS), _european(text(*ROWS))):
        assert_frame_equal(read(log, columns=columns).samples, read(CLEAN).samples)
    assert_frame_equal(read(CLEAN, columns=columns[::-1]).samples, read(CLEAN).samples)


def test_renames() -> None:
    renames = {"mem": "memory.used [GiB]", "job": "job", "index": ""}
    log = read(text("index,mem,job,cpu", "7001,2,train,50"), renames=renames)
    assert (log("memory_used_bytes"), log("job"), log("gpu")) == ([2048 * MIB], ["train"], [0])
    assert log.notes.ignored == {"index", "cpu"}


def test_ambiguous_number_names_line_value_and_flag() -> None:
    log = text("index;memory.used", "0;512", "0;1,234")
    with pytest.raises(UserError, match=r'line 3: "1,234".*--decimal'):
        read(log)
    assert read(log, decimal_mark=".")("memory_used_bytes")[1] == 1234 * MIB
    assert read(log, decimal_mark=",")("memory_used_bytes")[1] == pytest.approx(1.234 * MIB)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        (text(HEADER), "no GPU sample"),
        (text("a,b", "1,2"), "--rename"),
        (text(HEADER, "1, 2"), "line 2"),
        (bytes(range(256)) * 40, "not text"),
        ("x" * 200_000, "no line shorter"),
        (text("| NVIDIA-SMI 550.54 |"), "plain nvidia-smi"),
        (text("timestamp,power.draw", "14th 9h30,70"), "--interval"),
    ],
    ids=range(8),
)
def test_nothing_readable_names_the_cause(content: str | bytes, cause: str) -> None:
    with pytest.raises(UserError, match=cause):
        read(content)


def test_labelled_lines_are_refused_with_a_fix_that_works() -> None:
    log = text(*(f"{node}: {line}" for line in (HEADER, *ROWS) for node in ("n1", "n2")))
    with pytest.raises(UserError, match="pdsh") as refusal:
        read(log)
    columns = shlex.split(str(refusal.value).splitlines()[-1])[-1]
    mended = read(log.replace(": ", ", "), columns=tuple(columns.split(",")))
    assert mended.rejected == 0
    assert_frame_equal(mended.samples.filter(node="n2").drop("node"), read(CLEAN).samples.drop("node"))


def test_log_of_a_failed_nvidia_smi_says_so() -> None:
    with pytest.raises(UserError, match=r"an error of nvidia-smi.*communicate"):
        read(text("NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver."))


def test_accounting_is_sent_to_the_command_that_reads_it() -> None:
    with pytest.raises(UserError, match="gpulens jobs import"):
        read(text("JobID|User|State|Elapsed", "7|u1|COMPLETED|00:10:00"))


def test_index_that_counts_rows_is_pointed_out() -> None:
    log = text("index,timestamp,power.draw", *(f"{n},{stamp(n)},70" for n in range(50)))
    assert any("--rename index=" in notice for notice in read(log).notes.notices)
    assert read(log, renames={"index": ""})("gpu") == [0] * 50
