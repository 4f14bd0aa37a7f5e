"""The command itself, as a process."""

import contextlib
import gzip
import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from gpulens.cli import app
from gpulens.options import print_json
from gpulens_core.errors import UserError
from support.logs import HEADER, command, smi_rows, text

ROWS = smi_rows(200, hot_from_s=100)
LOG = text(HEADER + ", pstate", *(f"{row}, P0" for row in ROWS), "oops")


@pytest.fixture
def log(tmp_path: Path) -> Path:
    (tmp_path / "n1.csv").write_text(LOG)
    return tmp_path / "n1.csv"


def test_json_from_gzip_on_standard_input_leaves_nothing(tmp_path: Path) -> None:
    (packed := tmp_path / "log.gz").write_bytes(gzip.compress(LOG.encode()))
    with packed.open("rb") as stdin:
        done = command("-", "--json", stdin=stdin, cwd=tmp_path, env=os.environ | {"TMPDIR": str(tmp_path)})
    result = json.loads(done.stdout)
    assert result | {"findings": None} == {"rows": 400, "rejected": 1, "gpus": 2, "findings": None}
    assert [(f["kind"], f["node"], f["end"]) for f in result["findings"]] == [
        ("thermal_throttling", "stdin", None)
    ]
    assert "Not checked" in done.stderr
    assert list(tmp_path.iterdir()) == [packed]


def test_verdict_and_page(log: Path, tmp_path: Path) -> None:
    done = command(log, "--node", "<b>\x1b[2J[red]", "--html", tmp_path / "report.html")
    assert done.returncode == 0, done.stderr
    parts = ["thermal_throttling", "Busy %", 'line 402: "oops"', "pstate", "Not checked", "--query-gpu="]
    places = [done.stdout.index(part) for part in parts]
    assert places == sorted(places)
    assert "\x1b" not in done.stdout
    assert "[red]" in done.stdout
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert all(part in page for part in ("<svg", "&lt;b&gt;", "Busy %", "Not checked", "pstate"))


def test_page_is_saved_under_a_closed_pipe_and_names_no_folder(tmp_path: Path) -> None:
    files = [tmp_path / "secret" / rack / "gpu.csv" for rack in ("a", "b")]
    for file, tail in zip(files, ("oops", ""), strict=True):
        file.parent.mkdir(parents=True)
        file.write_text(text("power.draw", "70", tail))
    ours, theirs = os.pipe()
    os.close(ours)
    words = [sys.executable, "-m", "gpulens", "analyze", *files, "--html", tmp_path / "report.html"]
    done = subprocess.run(words, stdout=theirs, stderr=subprocess.PIPE, check=False)
    os.close(theirs)
    assert b"Traceback" not in done.stderr
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "<title>gpulens: a/gpu.csv, b/gpu.csv</title>" in page
    assert "Rejected lines: a/gpu.csv: 1 line" in page
    assert "secret" not in page
    assert "Peak W" in page
    assert "Peak MHz" not in page


def test_a_full_disk_under_the_output_is_one_message(log: Path) -> None:
    with Path("/dev/full").open("w") as full:
        words = [sys.executable, "-m", "gpulens", "analyze", log]
        run = subprocess.run(words, stdout=full, stderr=subprocess.PIPE, text=True)
    assert run.returncode != 0
    assert "No space left" in run.stderr
    assert "Traceback" not in run.stderr


def test_name_that_the_locale_cannot_spell(log: Path) -> None:
    run = {"env": os.environ | {"PYTHONIOENCODING": "latin-1"}}
    assert "\\u65e5\\u672c" in command(log, "--node", "日本", encoding="latin-1", **run).stdout
    result = json.loads(command(log, "--node", "日本", "--json", encoding="utf-8", **run).stdout)
    assert result["findings"][0]["node"] == "日本"


def test_json_of_bytes_that_are_no_text(capsys: pytest.CaptureFixture[str]) -> None:
    name = os.fsdecode(b"a\xff")
    print_json({name: [name, Path(name), float("nan")]})
    assert json.loads(capsys.readouterr().out) == {"a\ufffd": ["a\ufffd", "a\ufffd", None]}


def test_a_fleet_is_a_row_for_each_node(tmp_path: Path) -> None:
    rows = [f"host{n // 8:02},{n % 8},{n % 100}" for n in range(248)]
    (path := tmp_path / "fleet.csv").write_text(text("hostname,index,utilization.gpu", *rows))
    lines = [line.split() for line in command(path).stdout.splitlines() if line.startswith("host")]
    assert len(lines) == 31
    assert lines[1] == ["host01", *map(str, range(8, 16))]


def test_progress_on_a_terminal(log: Path) -> None:
    ours, theirs = pty.openpty()
    words = [sys.executable, "-m", "gpulens", "analyze", "--json", str(log)]
    shown = b""
    with subprocess.Popen(
        words, stdout=subprocess.PIPE, stderr=theirs, env=os.environ | {"TERM": "xterm"}
    ) as run:
        os.close(theirs)
        with contextlib.suppress(OSError):  # how Linux ends a terminal's output
            while piece := os.read(ours, 4096):
                shown += piece
        assert json.loads(run.communicate()[0])["rows"] == 400
    os.close(ours)
    assert b"Reading" in shown
    assert b"Diagnosing" in shown


def test_exit_status(tmp_path: Path) -> None:
    missing = command(tmp_path / "none.csv", "--json")
    assert (missing.returncode, missing.stdout, missing.stderr.count("\n")) == (2, "", 1)
    quiet = command("-", "--json", input="[0.1] ACPI: ready\n")
    assert (quiet.returncode, json.loads(quiet.stdout)) == (
        0,
        {"rows": 0, "rejected": 0, "gpus": 0, "findings": []},
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--timezone", "../etc"], "Europe/Berlin"),
        (["--interval", "nan"], "--interval"),
        (["--memory-total", "80"], "80GiB"),
        (["--rename", "t=temperature.gpus"], "Did you mean temperature.gpu"),
        (["--rename", "t"], "OLD=NEW"),
        (["--columns", "a,b"], "no metric"),
        (["--job", ""], "--job"),
        (["--html", "n1.csv"], "would overwrite"),
        (["--html", "no/such.html"], "Cannot write"),
        (["--html", "x" * 300], "Cannot write"),
        (["--html", "n1.csv/report.html"], "folder that you can write to"),
    ],
)
def test_bad_flag(log: Path, flags: list[str], message: str, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(log.parent)
    with pytest.raises(UserError, match=message):
        CliRunner().invoke(app, ["analyze", log.name, *flags], catch_exceptions=False)
    assert log.read_text() == LOG
