"""A last line with no line end: whole where the file shows it, and else never a smaller number."""

import pytest
from polars.testing import assert_frame_equal

from support.logs import read, text


def log(name: str, cells: str) -> str:
    return text(f"utilization.memory;{name}", *(f"1;{cell}" for cell in cells.split("|")))


@pytest.mark.parametrize(
    "clean",
    [
        log("temperature.gpu", "79"),
        log("utilization.gpu", "100|3|57"),
        log("utilization.gpu", "100|3|0"),
        log("memory.used", "20480|20490|20512"),
        log("memory.used", "81000|300|81000|300"),
        log("memory.used", "4|4|[N/A]|4"),
        log("power.draw", "250,5|251|250,25|249,75"),
        text("power.draw", "250.125", "251.500", "250.250", "249.750"),
        log("clocks_throttle_reasons.active", "0x0004|0x0004|0x0004|0x0020"),
        log("name", "NVIDIA A100-SXM4-80GB|Tesla T4|NVIDIA A100-SXM4-80GB|Tesla T4"),
        log("index", "2|10|2|10|2"),
        text("# gpu sm pclk", "0 97 1755", "0 98 1740"),
        text(*(f'DCGM_FI_DEV_GPU_UTIL{{gpu="{n}"}} {50 + n}' for n in range(4))),
        text("gpu,metric,value", "0,DCGM_FI_DEV_FB_USED,6100", *["0,DCGM_FI_DEV_GPU_TEMP,61"] * 2),
    ],
)
def test_whole_line_gives_the_clean_result(clean: str) -> None:
    with_end, without = read(clean), read(clean.rstrip())
    assert_frame_equal(without.samples, with_end.samples)
    assert without.notes == with_end.notes


@pytest.mark.parametrize(
    ("name", "cells", "column"),
    [
        ("temperature.gpu", "7", "temperature_c"),
        ("utilization.gpu", "100|100|10", "utilization_pct"),
        ("utilization.gpu", "0|9|3|9", "utilization_pct"),
        ("memory.used", "9990|9995|9998|1000", "memory_used_bytes"),
        ("memory.used", "2|2|2|437", "memory_used_bytes"),
        ("memory.used", "200|20000|200|200", "memory_used_bytes"),
        ("memory.used", "900 MiB|900 MiB|900 MiB|900", "memory_used_bytes"),
        ("power.draw", "250.25|250.25|250.25|250.2", "power_w"),
        ("clocks_throttle_reasons.active", "0x0004|0x0004|0x0004|0", "clock_reasons"),
    ],
)
def test_doubtful_value_is_left_out(name: str, cells: str, column: str) -> None:
    cut = read(log(name, cells).rstrip())
    assert cut(column) == [*read(log(name, cells))(column)[:-1], None]
    assert any("no line end" in notice for notice in cut.notes.notices)
