from datetime import timedelta

import pytest

from gpulens_core.errors import UserError
from support.logs import MIB, START, read, text

HEADER = (
    "# gpu    pwr  gtemp  mtemp     sm    enc   pclk  pviol  tviol     fb  rxpci ",
    "# Idx      W      C      C      %      %    MHz      %   bool     MB   MB/s ",
)
ROWS = (
    "    0    250     61      -     97      0   1755     40      0   9000     12 ",
    "    1    180     88      -     99      0   1200      0      1   9100      - ",
)


def test_values_flags_and_repeated_headers() -> None:
    log = read(text(*HEADER, *ROWS, *HEADER, *ROWS))
    assert log("gpu") == [0, 1, 0, 1]
    assert log("ts")[2] - log("ts")[0] == timedelta(seconds=1)
    assert log("memory_used_bytes")[0] == 9000 * MIB
    assert log("pcie_rx_bytes_per_s")[:2] == [12e6, None]
    assert (log("clock_reasons")[:2], log("clock_reasons_known")[0]) == ([0x4, 0x20], 0x24)
    assert (log.notes.ignored, log.rejected) == ({"enc"}, 0)


@pytest.mark.parametrize("joint", ["   ", ", "])
def test_date_and_time(joint: str) -> None:
    lines = ("#Date Time gpu sm", "#YYYYMMDD HH:MM:SS Idx %", "20260314 09:30:00 0 55")
    log = read(text(*(line.replace(" ", joint) for line in lines)))
    assert (log("ts"), log("utilization_pct")) == ([START], [55])


def test_date_alone_is_no_timestamp() -> None:
    log = read(text("#Date gpu sm", "#YYYYMMDD Idx %", " 20260314 0 55", " 20260314 0 56"))
    assert log("ts")[1] - log("ts")[0] == timedelta(seconds=1)


def test_no_header() -> None:
    assert read(text("0  250  61", "1  180  88"), columns=("gpu", "pwr", "gtemp"))("temperature_c") == [
        61,
        88,
    ]


def test_cut_last_line() -> None:
    log = read(text("# gpu sm pclk", "0 97 1755") + "0 98 17")
    assert log("sm_clock_mhz") == [1755, None]


def test_pmon_is_not_taken_for_it() -> None:
    with pytest.raises(UserError, match="no header that names"):
        read(text("# gpu pid type sm mem command", "0 812 C 50 10 python"))
