import contextlib
import tempfile
from pathlib import Path
from unittest.mock import patch

import polars as pl
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from gpulens_core.errors import UserError
from gpulens_core.tables import TIME
from gpulens_producers.logs import source, spill
from support.logs import HEADER, XID_79, read, smi_rows, stamp, text

quick = settings(derandomize=True, deadline=None, max_examples=25, database=None)
ROWS = smi_rows(8, gpus=3, hot_from_s=4)
LOGS = (
    text(HEADER, *ROWS),
    text("timestamp, temperature.gpu", *(f"{stamp(n // 3 + n % 3 / 500)}, {100 + n}" for n in range(24))),
    text("power.draw,index", *(f"{100 + n},{n % 12}" for n in range(24))),
    text("index,power.draw", *(f"0,{100.25 + n}" for n in range(24))),
    text("# gpu sm pclk", *(f"{n % 2} 97 {1700 + n}" for n in range(24))),
    text(*(f'DCGM_FI_DEV_SM_CLOCK{{gpu="{n % 2}"}} {1700 + n}' for n in range(24))),
    text("time,gpu,metric,value", *(f"{stamp(n)},0,DCGM_FI_DEV_SM_CLOCK,{1700 + n}" for n in range(24))),
)
OTHER_LOGS = (
    text(f"Mar 14 09:30:00 a kernel: {XID_79}", f"[Sat Mar 14 09:30:00 2026] {XID_79}"),
    '{"data":{"result":[{"metric":{"__name__":"DCGM_FI_DEV_GPU_UTIL","gpu":"0"},"values":[[1773480600,"5"]]}]}}',
)


@quick
@given(st.sampled_from(LOGS), st.integers(600, 900), st.sampled_from(["utf-8", "utf-16"]))
def test_size_of_pieces_changes_nothing(log: str, chunk_bytes: int, encoding: str) -> None:
    with patch.object(source, "CHUNK_BYTES", chunk_bytes):
        in_pieces = read(log.replace("\n", "\r\n").encode(encoding))
    assert_frame_equal(in_pieces.samples, read(log).samples)


@settings(quick, max_examples=60)
@given(st.sampled_from(LOGS), st.integers(1, 12))
def test_cut_line_is_never_misread(log: str, cut: int) -> None:
    whole, part = read(log).samples, read(log[:-cut]).samples
    assert part.height >= whole.height - 2
    for name in part.columns:
        assert (part[name] == whole[name].head(part.height)).all(), name


@quick
@given(st.text(st.characters(codec="utf-8", exclude_characters="\r\n"), max_size=60), st.integers(0, 24))
def test_stray_line_costs_no_other(stray: str, place: int) -> None:
    log = read(text(HEADER, *ROWS[:place], stray, *ROWS[place:]))
    assert_frame_equal(log.samples, read(LOGS[0]).samples)


@settings(quick, max_examples=80)
@given(st.sampled_from(LOGS + OTHER_LOGS), st.data())
def test_damage_gives_a_result_or_a_message(log: str, data: st.DataObject) -> None:
    damaged = bytearray(log.encode()[: data.draw(st.sampled_from([60, 120, 400]))])
    scraps = st.sampled_from([b'"', b",", b"\n", b"#", b"{", b"-", b"9" * 30, b"e999", b"\xff", b"\t", b""])
    for _ in range(data.draw(st.integers(1, 4))):
        place = data.draw(st.integers(0, len(damaged)))
        damaged[place : place + data.draw(st.integers(0, 4))] = data.draw(scraps)
    with contextlib.suppress(UserError):
        assert read(bytes(damaged)).samples.height <= damaged.count(b"\n") + 1


@quick
@given(st.lists(st.lists(st.integers(0, 40), max_size=30), max_size=6), st.integers(1, 50))
def test_spill_gives_every_row_once_in_time_order(pieces: list[list[int]], rows: int) -> None:
    with tempfile.TemporaryDirectory() as folder, patch.multiple(spill, _BLOCK_ROWS=8, _MARK_ROWS=2):
        sorter = spill.Spill(Path(folder, "rows"))
        for times in pieces:
            sorter.add("table", pl.DataFrame({"ts": pl.Series(times, dtype=pl.Int64).cast(TIME)}))
        slices = [tables["table"]["ts"].to_physical().to_list() for tables in sorter.slices(rows)]
    everything = sorted(time for times in pieces for time in times)
    assert [time for times in slices for time in times] == everything
    assert sum(len(set(times)) for times in slices) == len(set(everything))
