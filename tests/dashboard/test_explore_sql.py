"""SQL typed into the dashboard. Every file and server that it is kept from is the test's own."""

import csv
import io
import os
import subprocess
import sys
import tempfile
import time
from decimal import Decimal
from functools import partial
from pathlib import Path

import duckdb
import polars as pl
import pytest

from gpulens_core.errors import UserError
from gpulens_core.store.layout import Store
from gpulens_core.tables import SCHEMAS
from gpulens_dashboard import confined as confinement
from gpulens_dashboard.confined import Limits, confined
from gpulens_dashboard.explore import answer as answers
from gpulens_dashboard.explore import guard
from gpulens_dashboard.explore.answer import answer, ask, download, file
from support.http_server import HttpServer
from support.object_store import KEY_ID, SECRET
from support.results import at, commit, features, finding, table
from support.workers import wait_until

ROOMY = Limits(120, 2**30, "Ask for less.")
# They are refused by the check of the statement, and without it by the sealed database.
REACHING = [
    "FROM read_text('{secret}')",
    "FROM '{secret}'",
    "FROM read_blob('{file}')",
    "FROM glob('{folder}/*')",
    "FROM query('FROM read_csv(''{secret}'')')",
    "FROM read_csv('{url}')",
    "COPY (SELECT 1) TO '{folder}/new.csv'",
    "WITH c AS (COPY (SELECT 1) TO '{file}') FROM c",
    "ATTACH '{folder}/new.db'",
    "LOAD '{secret}'",
    "INSTALL '{url}'",
    "SET enable_external_access = true",
    "SELECT 1; SET memory_limit = '1TB'",
]
PRYING = [
    "SELECT CURRENT_SETTING('home_directory')",
    "SELECT ('threads').current_setting()",
    "FROM jobs WHERE id = (SELECT system.main.\"Current_Setting\"('threads')::VARCHAR)",
    "SELECT json_serialize_plan('SELECT current_setting(''threads'')')",
    "FROM range(current_setting('threads'))",
    "SELECT getenv('HOME')",
    "FROM duckdb_settings()",
    "FROM duckdb_secrets()",
    "FROM pg_settings",
    "FROM pg_settings, (WITH pg_settings AS (SELECT 1) SELECT 1)",
    'WITH "pg_catalog.pg_settings" AS (SELECT 1) FROM pg_catalog.pg_settings',
    "SUMMARIZE pg_settings",
    "SHOW threads",
    "PRAGMA database_list",
    "EXPLAIN ANALYZE SELECT 1",
    "WITH d AS (DELETE FROM jobs RETURNING *) FROM d",
    "DROP VIEW jobs",
]


def fill(store):
    commit(store, features=features([0, 10], power_w=[100.0, 300.0], job="=cmd|' /c calc'!A0"))
    commit(store, findings=table("findings", [finding("a"), finding("a", revision=2, end=at(700))]))
    return store


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    return fill(Store.create(str(tmp_path_factory.mktemp("sql") / "it's [a] store*")))


def rows(store, sql):
    return pl.read_parquet(file(str(store.root), sql, "parquet")).rows()


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("SELECT sum(power_w), count(*) FROM Features WHERE power_w > 1; -- all", [(400, 2)]),
        ('WITH f AS (FROM findings) SELECT revision, "end" FROM f', [(2, at(700))]),
        ("SELECT count(*) FROM features a JOIN features b USING (node), range(2), jobs", [(0,)]),
        ("SELECT count(*) FROM (SHOW TABLES) UNION ALL SELECT count(*) FROM (DESCRIBE nodes)", None),
        ("PIVOT (SELECT node, power_w FROM features) ON node IN ('n1') USING max(power_w)", [(300,)]),
        (
            "SELECT sum(1), INTERVAL 90 SECOND, {a: 1}, [1, NULL], NULL, 1 AS a, 2 AS a",
            [(Decimal(1), "00:01:30", "{'a': 1}", [1, None], None, 1, 2)],
        ),
    ],
)
def test_reading_works(filled, sql, expected):
    assert rows(filled, sql) == (expected or [(len(SCHEMAS),), (len(SCHEMAS["nodes"]),)])


def test_neither_a_name_nor_a_heading_is_a_formula(filled):
    sql = 'SELECT job AS "=1+1", [job] AS jobs, -1 AS n FROM features'
    shown = answer(str(filled.root), sql)
    data = download(filled, sql, shown._replace(kept=None), "csv")
    assert data == download(filled, sql, shown, "csv")
    head, row, _ = csv.reader(io.StringIO(data.decode("utf-8-sig")))
    assert (head[0], row[0][:5], row[1][:5], row[2]) == ("'=1+1", "'=cmd", "'=cmd", "-1")


@pytest.mark.parametrize(
    ("sql", "words"),
    [
        ("SELEC 1", "Parser Error"),
        ("SELECT 'é',\n'éé' FROM WHERE", "line 2, column 11"),
        ("SELECT powr_w FROM features", "power_w"),
        ("FROM feature", "The tables are"),
        ("-- nothing", "Only one SELECT"),
        ("SELECT 'infinity'::DATE", "out of range"),
        ("SELECT " + "1, " * 501, "limit is 500"),
        ("SELECT " + "1" * 10_000, "10,000 characters"),
        ("SELECT list(i) FROM range(1_000_000_000) t(i)", "limit of memory"),
        ("SELECT error(repeat('x', 100000))", "xxx"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_is_one_short_message(filled, monkeypatch, sql, words):
    monkeypatch.setattr(guard, "_DUCKDB_MEMORY", "30MiB")
    with pytest.raises(UserError, match=words) as refusal:
        answer(str(filled.root), sql)
    assert len(str(refusal.value)) <= 2000


def test_a_result_past_the_limit_is_shown_but_not_offered(filled, monkeypatch):
    monkeypatch.setattr(answers, "MAX_VALUES", 5000)
    monkeypatch.setattr(answers, "MAX_BYTES", 100_000)
    assert answer(str(filled.root), "FROM range(5000)").is_whole
    for sql in ("FROM range(5001)", "FROM range(1_000_000_000_000)", "SELECT repeat('x', 100_001)"):
        cut = answer(str(filled.root), sql)
        assert not cut.is_whole
        assert 0 < cut.preview.estimated_size() < 2000
    with pytest.raises(UserError, match="A download holds"):
        file(str(filled.root), "FROM range(5001)", "csv")


def test_nothing_else_is_reached(filled, tmp_path):
    secret = tmp_path / "secret.csv"
    secret.write_text("password\nhunter2\n")
    (stored,) = filled.files("features")
    before = Path(stored).read_bytes()
    with HttpServer() as server, guard.sealed_database() as sealed:
        places = {
            "secret": secret,
            "folder": tmp_path,
            "file": str(stored).replace("'", "''"),
            "url": server.url,
        }
        for sql in (each.format(**places) for each in REACHING):
            with pytest.raises(UserError, match="here"):
                guard.tables_read(sealed, sql)
            with pytest.raises(duckdb.Error, match=r"disabled|locked"):
                sealed.execute(sql).fetchall()
        for sql in PRYING:
            with pytest.raises(UserError, match="here"):
                guard.tables_read(sealed, sql)
        assert not server.requests
    with pytest.raises(UserError, match="here"):
        answer(str(filled.root), PRYING[0])
    assert list(tmp_path.iterdir()) == [secret]
    assert Path(stored).read_bytes() == before


def test_on_s3_it_reads_the_tables_and_nothing_else(seaweed, s3_proxy):
    store = fill(Store.create(seaweed.location()))
    s3_proxy.requests.clear()
    assert ask(store, "SELECT sum(power_w) FROM features, findings").preview.item() == 400
    assert {request.method for request in s3_proxy.requests} <= {"GET", "HEAD"}
    s3_proxy.requests.clear()
    for sql in (f"FROM '{store.root}/_gpulens/other.csv'", f"COPY jobs TO '{store.root}/other.csv'"):
        with pytest.raises(UserError, match="here"):
            answer(str(store.root), sql)
        with guard.sealed_database() as sealed, pytest.raises(duckdb.Error):
            sealed.execute(sql.replace("jobs", "(SELECT 1)"))
    assert not [request for request in s3_proxy.requests if "other" in request.path]
    ours = s3_proxy.requests[-1].headers["user-agent"]
    with (
        s3_proxy.failing(lambda request: 403 if request.headers["user-agent"] != ours else None),
        pytest.raises(UserError, match="object store") as refusal,
    ):
        answer(str(store.root), "FROM features")
    assert not [each for each in (KEY_ID, SECRET, "127.0.0.1") if each in str(refusal.value)]


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    yield tmp_path
    assert not list(tmp_path.iterdir())


def test_a_query_that_outgrows_duckdbs_own_limit_is_stopped(filled, scratch, monkeypatch):
    """Long texts are not counted in that limit."""
    monkeypatch.setattr(answers, "LIMITS", ROOMY._replace(memory_bytes=300 * 2**20))
    with pytest.raises(UserError, match="limit of 300 MiB"):
        ask(filled, "SELECT repeat(i::VARCHAR, 1_000_000) FROM range(300) t(i)")


@pytest.mark.parametrize(
    ("work", "limits", "words"),
    [
        (partial(time.sleep, 600), ROOMY._replace(seconds=0.3), "limit of 0.3 s. Ask for less"),
        (os.abort, ROOMY, "crashed"),
    ],
)
def test_work_that_hangs_or_crashes_costs_only_itself(scratch, work, limits, words):
    with pytest.raises(UserError, match=words):
        confined(work, limits)
    assert confined(partial(sum, [1, 2]), ROOMY) == 3


def test_the_dashboards_secrets_are_not_handed_on(monkeypatch):
    monkeypatch.setenv("GPULENS_KAFKA__SASL_PASSWORD", "hunter2")
    assert confined(partial(os.getenv, "GPULENS_KAFKA__SASL_PASSWORD"), ROOMY) is None


def test_a_visitor_who_gets_no_turn_is_told(monkeypatch):
    monkeypatch.setattr(confinement, "_WAIT_FOR_TURN_S", 0.01)
    with confinement._TURN, pytest.raises(UserError, match="busy"):
        confined(os.getpid, ROOMY)


def test_work_and_its_files_go_with_a_killed_dashboard(scratch):
    script = (
        "import functools, time; from gpulens_dashboard.confined import *; "
        "confined(functools.partial(time.sleep, 600), Limits(600, 2**30, ''))"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script], env=os.environ | {"TMPDIR": str(scratch)}
    ) as parent:
        try:
            wait_until(lambda: list(scratch.glob("*/files")))
        finally:
            parent.kill()
    wait_until(lambda: not list(scratch.iterdir()))


def test_a_query_cannot_write_to_the_databases_log():
    with guard.sealed_database() as connection, pytest.raises(UserError, match="cannot be used here"):
        guard.tables_read(connection, "SELECT write_log('x')")
