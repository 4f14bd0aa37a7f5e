"""One pass through the commands with --store s3://..., on real SeaweedFS."""

import json
import logging
import re
import traceback
from pathlib import Path

import polars as pl
import pytest
from typer.testing import CliRunner

import gpulens
from gpulens.cli import app
from gpulens_core.errors import UserError
from gpulens_core.settings import Settings
from gpulens_core.store import read, s3_client
from gpulens_core.store.layout import Store
from gpulens_core.tables import SCHEMAS
from support import results
from support.logs import HEADER, smi_rows, text
from support.object_store import KEY_ID, SECRET, Proxy
from support.pages import html_of, open_page

SACCT = """JobID|JobIDRaw|JobName|User|State|Submit|Start|End|Timelimit|NodeList|NNodes|TotalCPU|AllocTRES
7|7|train|ada|COMPLETED|2026-03-01T12:00:00|2026-03-01T12:01:00|2026-03-01T13:01:00|02:00:00|n1|1|01:00:00|cpu=8,gres/gpu=4
"""
READERS = ["findings", "jobs", "advice", "report", "replay", "resolve open"]


def run(store, command, *more):
    arguments = [*command.split(), *map(str, more), "--store", store]
    outcome = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert outcome.exit_code in (0, 1), outcome.output  # `analyze` has found something
    return outcome.stdout


def answer(store, command, *more):
    return json.loads(run(store, command, *more, "--json"))


def page(location):
    return html_of(open_page(Settings(store=location), page="incident", since="2026-01-01"))


def leaks(said):
    return [secret for secret in (KEY_ID, SECRET, "127.0.0.1") if secret in said]


@pytest.fixture(scope="module")
def proxy(seaweed):
    with Proxy(seaweed) as proxy, pytest.MonkeyPatch.context() as patch:
        for name, value in proxy.environ.items():
            patch.setenv(name, value)
        patch.setattr(logging, "basicConfig", lambda **_: None)
        yield proxy


@pytest.fixture(scope="module")
def stores(seaweed, proxy, tmp_path_factory):
    """On S3 and on a disk, with the same in each."""
    folder = tmp_path_factory.mktemp("inputs")
    (folder / "n1.csv").write_text(text(HEADER, *smi_rows(300, hot_from_s=60)))
    (folder / "sacct.txt").write_text(SACCT)
    both = seaweed.location(), str(folder / "store")
    for store in both:
        run(store, "analyze", folder / "n1.csv")
        run(store, "jobs import", folder / "sacct.txt")
        revisions = [results.finding("open", kind="hardware_fault", revision=each) for each in (1, 2)]
        results.commit(Store.open(store), findings=results.table("findings", revisions))
    return both


@pytest.mark.parametrize("command", ["jobs", "advice", "replay", "actions list"])
def test_a_command_answers_as_it_does_for_a_disk(stores, command):
    on_s3, on_disk = (answer(store, command) for store in stores)
    assert on_s3 == on_disk


def test_results_are_read_and_tidied(stores, seaweed):
    store = stores[0]
    assert "ada" in run(store, "report --by user --since 2026-03-01")
    assert "thermal_throttling" in page(store)
    sql = (
        "SELECT revision, (SELECT count(*) FROM gpu_samples WHERE gpu = 1) n FROM findings WHERE id = 'open'"
    )
    assert answer(store, "query", sql) == [{"revision": 2, "n": 300}]
    assert {row["name"] for row in answer(store, "query", "SHOW TABLES")} == {*SCHEMAS}
    assert "does not tell its free space" in answer(store, "doctor")["store"]["detail"]
    assert "Every file can be read" in run(store, "tidy --now --verify")
    tables = gpulens.open(store)
    assert tables.gpu_hourly.collect()["sampled_s"].sum() == tables.features.collect()["sampled_s"].sum() > 0
    assert tables.gpu_samples.collect().equals(gpulens.open(stores[1]).gpu_samples.collect())
    assert not leaks(repr(seaweed.objects(store)))


def test_the_manuals_recipe_reads_the_store(stores, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs/store.md").read_text()
    names = {"BUCKET_AND_PREFIX": stores[0].removeprefix("s3://")}
    exec(re.search("## On S3.*?```python\n(.*?)```", manual, re.DOTALL)[1], names)
    rows = gpulens.open(stores[1]).features.collect().height
    assert [pl.DataFrame(names[f"with_{tool}"]).height for tool in ("polars", "duckdb")] == [rows, rows]


@pytest.mark.parametrize("failing", ["every request", "the rows"])
def test_a_refusal_is_one_message_that_shows_no_secret(stores, proxy, monkeypatch, caplog, failing):
    """Polars and Arrow fetch the rows themselves."""
    monkeypatch.setattr(s3_client, "RETRIES", 0)
    Store.open(stores[0])
    ours = proxy.requests[-1].headers["user-agent"]
    refused = []
    with proxy.failing(
        lambda r: 403 if failing == "every request" or r.headers["user-agent"] != ours else None
    ):
        for command, *more in [*zip(READERS), ("query", "FROM features")]:
            with pytest.raises(UserError, match="object store") as refusal:
                run(stores[0], command, *more)
            refused += traceback.format_exception(refusal.value)
        assert "refuses access" in (shown := page(stores[0]))
    assert not leaks(f"{refused} {shown} {caplog.text}")
    assert "damaged" not in caplog.text


def test_resolve_up_and_alerts_write_to_it(stores, tmp_path):
    store = stores[0]
    run(store, "resolve open")
    assert answer(store, "findings open")[0]["end"]
    done = results.gpulens("up", "--no-dashboard", "--duration=2", f"--store={store}", cwd=tmp_path)
    assert (done.returncode, leaks(done.stdout + done.stderr)) == (0, []), done.stderr
    assert read.read(Store.open(store), "host_samples").height
    run(store, "alerts silence --node n1 --for 1h --reason repairs")
    assert "repairs" in run(store, "alerts status")
