"""From files to findings: order, nodes, jobs, the store, and the checks that were not made."""

import shutil
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from gpulens_core.errors import UserError
from gpulens_core.store.layout import Store
from gpulens_core.store.read import scan
from gpulens_pipeline.analyze import run
from gpulens_pipeline.analyze.checks import better_command
from gpulens_pipeline.analyze.run import Analysis
from gpulens_producers.logs.fields import meaning
from support.logs import HEADER, START, XID_79, analyze, smi_rows, stamp, text

ROWS = smi_rows(300, hot_from_s=120)


def save(path: Path, *lines: str) -> Path:
    path.parent.mkdir(exist_ok=True)
    path.write_text(text(*lines))
    return path


def verdicts(analysis: Analysis) -> pl.DataFrame:
    return analysis.findings.select("id", "kind", "node", "gpu", "start", "end", "summary")


def reasons(analysis: Analysis) -> dict[str, str]:
    return {kind: check.reason for check in analysis.unchecked for kind in check.kinds}


@pytest.fixture
def hot(tmp_path: Path) -> Path:
    return save(tmp_path / "n1.csv", HEADER, *ROWS)


def test_findings_busy_share_and_peaks(hot: Path) -> None:
    analysis = analyze(hot)
    assert analysis.findings.select("kind", "node", "gpu").rows() == [("thermal_throttling", "n1", 1)]
    assert analysis.gpus["busy_pct"].to_list() == pytest.approx([98, 98], abs=0.1)
    assert analysis.gpus.select("temperature_c", "power_w").rows() == [(56, 286.25), (88, 286.25)]


def test_order_and_slices_change_nothing(hot: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    expected = verdicts(analyze(hot))
    monkeypatch.setattr(run, "SLICE_ROWS", 250)
    for parts in ([ROWS[::-1]], [ROWS[1::2] + ROWS[::2]], [ROWS[400:], ROWS[:400]]):
        files = [save(tmp_path / f"part{n}.csv", HEADER, *rows) for n, rows in enumerate(parts)]
        assert_frame_equal(verdicts(analyze(*files, nodes=["n1"])), expected)


def test_each_file_is_its_own_node(tmp_path: Path) -> None:
    names = ("a/gpu.csv", "b/gpu.csv", "b/other.csv.gz", "b/x.csv", "b/x.log")
    files = [save(tmp_path / name, HEADER, *ROWS[:2]) for name in names]
    analysis = analyze(*files, files[0])
    assert set(analysis.gpus["node"]) == {"a/gpu", "b/gpu", "other", "x.csv", "x.log"}
    assert (analysis.rows, analysis.gpu_count) == (10, 10)
    assert set(analyze(*files[:2], nodes=["p", "q"]).gpus["node"]) == {"p", "q"}


def test_kernel_log_joins_the_metrics(hot: Path, tmp_path: Path) -> None:
    analysis = analyze(save(tmp_path / "dmesg.txt", f"[Sat Mar 14 09:34:00 2026] {XID_79}"), hot)
    assert set(analysis.findings.select("kind", "node").rows()) == {
        *[("hardware_fault", "n1"), ("thermal_throttling", "n1")]
    }
    assert "hardware_fault" in reasons(analyze(hot))
    assert "hardware_fault" not in reasons(analyze(hot, save(tmp_path / "quiet.txt", "[0.1] ACPI: ready")))


def test_xid_gauge_gives_an_event_on_change_only(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(run, "SLICE_ROWS", 1)
    codes = [0] * 5 + [31] * 300 + [2147483632] + [31] * 5 + [79] * 300
    rows = [f"{stamp(n)},0,DCGM_FI_DEV_XID_ERRORS,{code}" for n, code in enumerate(codes)]
    analyze(save(tmp_path / "x.csv", "time,gpu,metric,value", *rows), store=str(tmp_path / "store"))
    events = scan(Store.open(str(tmp_path / "store")), "events").collect().sort("ts")
    assert [((ts - START).seconds, code) for ts, code in events.select("ts", "code").rows()] == [
        (5, 31),
        (311, 79),
    ]


def test_lost_gpu_is_a_fault(tmp_path: Path) -> None:
    rows = [f"{stamp(n)}, {'70' if n < 5 else '[GPU is lost]'}" for n in range(10)]
    analysis = analyze(save(tmp_path / "n.csv", "timestamp, power.draw", *rows))
    assert analysis.findings["kind"].to_list() == ["hardware_fault"]


def test_job_and_memory_size(hot: Path) -> None:
    first, second = (analyze(hot, job="train", memory_bytes=40 * 2**30) for _ in range(2))
    assert first.findings["job"].to_list() == ["train"]
    assert first.findings["run_id"][0] == second.findings["run_id"][0] is not None
    assert first.gpus["memory_used_pct"][0] == pytest.approx(50)
    assert "gpu_memory_pressure" not in reasons(first)
    assert "--memory-total" in reasons(analyze(hot))["gpu_memory_pressure"]


def test_importing_twice_changes_nothing(hot: Path, tmp_path: Path) -> None:
    store = tmp_path / "store"
    assert not analyze(hot, store=str(store)).was_stored_before
    files = sorted(store.rglob("*.parquet"))
    again = analyze(shutil.copy(hot, save(tmp_path / "copy" / hot.name)), store=str(store))
    assert (again.was_stored_before, again.findings.height) == (True, 1)
    assert sorted(store.rglob("*.parquet")) == files
    assert pl.read_parquet(store / "gpu_samples/**/*.parquet").height == len(ROWS)


def test_own_parquet_gives_the_same(hot: Path, tmp_path: Path) -> None:
    store = tmp_path / "store"
    expected = verdicts(analyze(hot, store=str(store)))
    for path in (store, store / "gpu_samples", next(store.glob("gpu_samples/*/*.parquet"))):
        assert_frame_equal(verdicts(analyze(path)), expected)
    with pytest.raises(UserError, match="not a table of"):
        analyze(next(store.glob("features/*/*.parquet")))
    with pytest.raises(UserError, match="another folder"):
        analyze(store, store=str(store))
    (cut := tmp_path / "cut.parquet").write_bytes(b"PAR1 and no more")
    with pytest.raises(UserError, match="damaged"):
        analyze(cut)


def test_bad_file_stores_nothing(hot: Path, tmp_path: Path) -> None:
    with pytest.raises(UserError, match="is empty"):
        analyze(hot, save(tmp_path / "empty.csv"), store=str(tmp_path / "store"))
    assert not (tmp_path / "store").exists()


def test_short_log_is_not_judged(hot: Path, tmp_path: Path) -> None:
    short = analyze(save(tmp_path / "short.csv", HEADER, *ROWS[:6]))
    assert "too short" in reasons(short)["thermal_throttling"]
    assert "thermal_throttling" not in reasons(analyze(hot))


def test_a_log_that_is_hot_throughout_is_not_called_healthy(tmp_path: Path) -> None:
    header = "timestamp, utilization.gpu, temperature.gpu, clocks.sm"
    for degrees, doubted in ((84, True), (60, False)):
        rows = (f"{stamp(n)}, 99, {degrees}, 1600" for n in range(200))
        analysis = analyze(save(tmp_path / "n.csv", header, *rows))
        assert ("cannot be ruled out" in reasons(analysis).get("thermal_throttling", "")) == doubted


def test_checks_are_counted_by_gpu(tmp_path: Path) -> None:
    rows = [f"{stamp(n)}, {row}" for n in range(200) for row in ("0, 90, 0", "1, [N/A], [N/A]")]
    analysis = analyze(
        save(tmp_path / "n.csv", "timestamp, index, utilization.gpu, remapped_rows.failure", *rows)
    )
    counts = [(kind, check.gpus) for check in analysis.unchecked for kind in check.kinds]
    assert counts.count(("gpu_starvation", 1)) == counts.count(("hardware_fault", 2)) == 1


def test_flag_for_the_power_cap_says_nothing_of_heat(tmp_path: Path) -> None:
    rows = [f"{stamp(n)}, Active" for n in range(200)]
    analysis = analyze(save(tmp_path / "n.csv", "timestamp, clocks_event_reasons.sw_power_cap", *rows))
    assert "no throttle flags" in reasons(analysis)["thermal_throttling"]


def test_suggested_command_allows_every_check_that_it_can(hot: Path, tmp_path: Path) -> None:
    suggestion = better_command(analyze(hot).unchecked)
    assert suggestion is not None
    names = suggestion.split()[1].removeprefix("--query-gpu=").split(",")
    assert all(map(meaning, names)), names
    rows = [
        ",".join([stamp(n), *("0" if "remap" in name else "60" for name in names[1:])]) for n in range(200)
    ]
    assert better_command(analyze(save(tmp_path / "new.csv", ",".join(names), *rows)).unchecked) is None


def test_memory_in_use_follows_from_what_is_free(tmp_path: Path) -> None:
    rows = (f"{stamp(n)}, 16384, {8000 - 10 * n}" for n in range(700))
    analysis = analyze(save(tmp_path / "n1.csv", "timestamp, memory.total, memory.free", *rows))
    assert analysis.gpus["memory_used_bytes"].to_list() == [(16384 - 1010) * 2**20]
    assert analysis.findings["kind"].to_list() == ["gpu_memory_pressure"]


def test_empty_name_is_not_the_current_folder() -> None:
    with pytest.raises(UserError, match="name is empty"):
        analyze("")  # type: ignore[arg-type]
