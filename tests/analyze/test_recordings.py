"""Real recordings, and what each must and must not raise."""

import csv
import os
from pathlib import Path

import polars as pl
import pytest

from support.logs import analyze

_FLAG_COLUMNS = ("clocks_event_reasons.", "clocks_throttle_reasons.")


def _cases(*, with_flags_only: bool = False) -> list[object]:
    folder = Path(os.environ.get("TEST_CORPUS", ""), "telemetry")
    if not (folder / "cases.tsv").is_file():
        return [None]  # one test, which the `corpus` fixture skips
    cases = csv.DictReader((folder / "cases.tsv").read_text(encoding="utf-8").splitlines(), delimiter="\t")
    return [
        pytest.param(case, id=case["file"])
        for case in cases
        if not with_flags_only or _has_flags(folder / case["file"])
    ]


def _has_flags(path: Path) -> bool:
    header = path.read_bytes().partition(b"\n")[0].decode(errors="replace")
    return any(name in header for name in _FLAG_COLUMNS)


def _check_kinds(case: dict[str, str], findings: pl.DataFrame, only: str | None = None) -> None:
    raised = findings.filter(pl.col("severity") != "info")
    raised = raised.filter(kind=only) if only else raised
    kinds, said = raised["kind"].to_list(), raised["summary"].to_list()
    must = {kind for kind in case["must"].split() if only in (None, kind)}
    assert must <= set(kinds), said
    assert not set(kinds) & set(kinds if case["never"] == "*" else case["never"].split()), said
    if "One incident" in case["what"]:
        assert all((findings["kind"] == kind).sum() == 1 for kind in must), findings["summary"].to_list()


@pytest.mark.parametrize("case", _cases())
def test_recording(corpus: Path, case: dict[str, str]) -> None:
    analysis = analyze(corpus / "telemetry" / case["file"])
    assert analysis.rows >= int(case["min_rows"] or 0)
    if case["gpus"]:
        assert analysis.gpu_count == int(case["gpus"])
    _check_kinds(case, analysis.findings)


@pytest.mark.parametrize("case", _cases(with_flags_only=True))
def test_heat_is_judged_the_same_without_flags(corpus: Path, case: dict[str, str], tmp_path: Path) -> None:
    lines = (corpus / "telemetry" / case["file"]).read_text(encoding="utf-8").splitlines()
    names = [name.strip() for name in lines[0].split(",")]
    kept = [number for number, name in enumerate(names) if not name.startswith(_FLAG_COLUMNS)]
    path = tmp_path / case["file"]
    path.write_text("".join(",".join(row[n] for n in kept) + "\n" for row in (s.split(",") for s in lines)))
    analysis = analyze(path)
    assert analysis.gpus["clock_reasons"].count() == 0
    _check_kinds(case, analysis.findings, only="thermal_throttling")
    assert all(
        "inferred" in s.lower() for s in analysis.findings.filter(kind="thermal_throttling")["summary"]
    )


def test_only_spliced_lines_are_rejected(corpus: Path) -> None:
    path = corpus / "telemetry" / "a100-spliced-rows.csv"
    analysis = analyze(path)
    assert analysis.rows + analysis.rejected == len(path.read_text().splitlines()) - 1
    assert 50 <= analysis.rejected <= 150
    assert analysis.gpu_count == 1


def test_columns_that_are_not_nvidia_smis_are_named(corpus: Path) -> None:
    analysis = analyze(corpus / "telemetry" / "h100-inference-renamed.csv")
    assert analysis.sources[0].notes.ignored == {"gpu.frequency(Ghz)", "vram.frequency(Ghz)"}
    assert analysis.gpus["sm_clock_mhz"].count() == 0
