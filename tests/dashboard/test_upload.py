"""The page that analyzes a log."""

import gzip
import json
import tempfile
from pathlib import Path

import pytest
from typer.testing import CliRunner

from gpulens.cli import app as command
from gpulens_core.errors import UserError
from gpulens_core.settings import Settings, load_settings
from gpulens_dashboard.upload import outcome as outcomes
from gpulens_dashboard.upload import page
from gpulens_dashboard.upload.outcome import Log, diagnose, file_names, outcome
from gpulens_pipeline.analyze.flags import Flags
from support.logs import HEADER, XID_79, smi_rows, text
from support.pages import READER, charts_of, html_of, open_page, text_of

HOT = text(HEADER, *smi_rows(200, hot_from_s=60), "not a sample").encode()
NAME = "<img src=x onerror=alert(1)> **b** [x](y).csv"


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_the_outcome_is_the_commands(here, monkeypatch):
    monkeypatch.setattr("gpulens.commands.analyze.tune_for_throughput", lambda: None)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    Path("site.toml").write_text('cluster = "lab"')
    logs = [Log("n1.csv.gz", gzip.compress(HOT)), Log("dmesg.txt", f"[ 12.5] {XID_79}\n".encode())]
    shown = outcome(logs, Flags(job="train", timezone="Asia/Tokyo"), load_settings(Path("site.toml")))
    words = "analyze n1.csv.gz dmesg.txt --job train --timezone Asia/Tokyo --config site.toml --json"
    printed = CliRunner().invoke(command, words.split(), catch_exceptions=False)
    assert json.loads(shown.json) == json.loads(printed.stdout)
    assert {finding["kind"] for finding, _ in shown.findings} == {"thermal_throttling", "hardware_fault"}
    assert {"Rejected lines", "Not checked"} <= shown.sections.keys()
    assert all(line in printed.stderr for lines in shown.sections.values() for line in lines)


def test_the_page_shows_findings_and_leaves_nothing(here, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(here))
    app = open_page(Settings(store=str(here / "no-store")), page="analyze")
    app.file_uploader[0].set_value([(NAME, HOT, "text/csv")]).run()
    assert f"Thermal throttling on {NAME.removesuffix('.csv')}, GPU 1" in text_of(app)
    assert "Rejected lines" in text_of(app)
    assert "<img" not in html_of(app)
    assert charts_of(app)
    assert 0 < text_of(app).index("Flags go under Options") < text_of(app).index("--timezone changes that")
    assert not list(here.iterdir())

    app.text_input("timezone").set_value("Mars").run()
    assert "--timezone takes a name" in app.code[0].value
    assert "Thermal" not in text_of(app)


@pytest.mark.parametrize(("content", "flag_helps"), [(b"", False), (b"a,b\n1,2\n", True)])
def test_an_error_points_to_the_options_only_if_they_can_help(here, monkeypatch, content, flag_helps):
    monkeypatch.setattr(page, "diagnose", outcome)  # saves a process
    app = open_page(Settings(store=str(here / "no-store")), page="analyze")
    app.file_uploader[0].set_value([("log.csv", content, "text/csv")]).run()
    assert "Nothing was analyzed" in text_of(app)
    assert ("under Options" in text_of(app)) == flag_helps


def test_a_read_only_dashboard_takes_no_file(store):
    app = open_page(store, READER, page="analyze")
    assert "read-only" in text_of(app)
    assert not app.file_uploader


@pytest.mark.parametrize(
    ("content", "words"), [(b"", "my log.csv is empty"), (b"a,b\n1,2\n", "my log.csv has no header")]
)
def test_an_error_names_the_file_as_it_was_given(here, content, words):
    with pytest.raises(UserError, match=f"^{words}"):
        outcome([Log("my log.csv", content)], Flags(), Settings())


def test_too_much_is_refused(monkeypatch):
    monkeypatch.setattr(outcomes, "MAX_BYTES", 2**20)
    for logs in ([Log("a", bytes(2**19 + 1))] * 2, [Log("a", b"")] * 257):
        with pytest.raises(UserError, match="up to 256 files of 1 MiB"):
            diagnose(logs, Flags(), Settings())


def test_a_name_leads_nowhere_else_and_replaces_no_file(here):
    given = ["a.csv.gz", "a.csv.gz", "../a", "/a", "..", ".", "", "-", "a\0", "\ud800", "é" * 300, "é" * 301]
    names = file_names(given)
    assert names[:2] == ["a.csv.gz", "a (2).csv.gz"]
    assert "-" not in names  # which would be standard input
    for name in names:
        Path(name).touch()
    assert len(list(here.iterdir())) == len(given)
