import os
import signal
import subprocess
import sys

import pytest

from gpulens_core.tables import SCHEMAS
from support.results import GPULENS, HOSTILE, at, commit, features, finding, gpulens, table


@pytest.mark.parametrize("name", SCHEMAS)
def test_a_table_has_the_same_columns_empty_or_not(store, cli, name):
    assert cli.json("query", f"FROM {name}") == []
    empty = cli.json("query", f"SELECT column_name, column_type FROM (DESCRIBE {name})")
    assert [column["column_name"] for column in empty] == SCHEMAS[name].names()
    commit(store, **{name: table(name, [{"cluster": "lab", "ts": at(0), "start": at(0)}])})
    assert cli.json("query", f"SELECT column_name, column_type FROM (DESCRIBE {name})") == empty
    assert [row["cluster"] for row in cli.json("query", f"FROM {name}")] == ["lab"]


def test_views_show_the_latest_revision(store, cli):
    commit(store, findings=table("findings", [finding("a"), finding("b", gpus=[0, 1])]))
    commit(store, findings=table("findings", [finding("a", end=at(700), revision=2)]))
    assert cli.json("query", 'SELECT id, gpus FROM findings WHERE "end" IS NULL') == [
        {"id": "b", "gpus": [0, 1]}
    ]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("'nan'::DOUBLE", None),
        ("['inf'::FLOAT, 0.5]", [None, 0.5]),
        ("1e300", 1e300),
        ("0.1::DOUBLE + 0.2::DOUBLE", 0.30000000000000004),
        ("1.50::DECIMAL(9, 2)", 1.5),
        ("(2 ** 100)::HUGEINT + 1", 2**100 + 1),
        ("sum(1)", 1),
        ("NULL", None),
        ("'NaN'", "NaN"),
        ("'2026-03-01 12:00:00+00'", "2026-03-01 12:00:00+00"),
        ("TIMESTAMPTZ '2026-03-01 13:00:00.5+01'", "2026-03-01T12:00:00.5Z"),
        ("TIMESTAMP '2026-03-01 12:00:00'", "2026-03-01T12:00:00"),
        ("'infinity'::TIMESTAMPTZ", "infinity"),
        ("{t: [TIMESTAMPTZ '2026-03-01', NULL]}", {"t": ["2026-03-01T00:00:00Z", None]}),
        ("MAP {1: TIMESTAMPTZ '2026-03-01'}", {"1": "2026-03-01T00:00:00Z"}),
        ("DATE '2026-03-01'", "2026-03-01"),
        ("INTERVAL 90 SECOND", "00:01:30"),
        ("(1, 'a')", [1, "a"]),
        ("""'{"a": 1}'::JSON""", {"a": 1}),
        (r"'\xFF'::BLOB", r"\xFF"),
    ],
)
def test_json_is_valid_for_every_type(cli, expression, expected):
    assert cli.json("query", f"SELECT {expression} AS value") == [{"value": expected}]
    assert len(cli("query", f"SELECT {expression} AS value").splitlines()) == 2


def test_repeated_column_names_lose_no_value(cli):
    (row,) = cli.json("query", "SELECT 1 AS a, 2 AS a, 3 AS a_1")
    assert row == {"a": 1, "a_2": 2, "a_1": 3}


@pytest.mark.parametrize(
    ("statement", "rows"),
    [
        ("SHOW TABLES", len(SCHEMAS)),
        ("DESCRIBE jobs", len(SCHEMAS["jobs"])),
        ("SUMMARIZE SELECT 1", 1),
        ("EXPLAIN SELECT 1", 1),
        ("PRAGMA version", 1),
        ("CREATE TABLE t AS FROM range(3); FROM t; -- a comment", 3),
        ("PIVOT (SELECT 'a' AS k, 1 AS v) ON k USING sum(v)", 1),
        ("CREATE TABLE t (a INT)", 0),
        ("SELECT 'é;', 'ü'; /* a comment */ ;", 1),
    ],
)
def test_other_statements(cli, statement, rows):
    assert len(cli.json("query", statement)) == rows


def test_a_long_result_is_whole_and_in_order(cli):
    sql = "SELECT n FROM range(5000) AS t(n) ORDER BY n DESC"
    assert [row["n"] for row in cli.json("query", sql)] == list(range(4999, -1, -1))
    assert cli("query", sql).split() == ["n", *map(str, range(4999, -1, -1))]


def test_a_table_aligns_and_keeps_names_as_text(store, cli):
    commit(store, features=features([0, 10], job=[HOSTILE, None], power_w=[0.1 + 0.2, 700.0]))
    assert cli("query", "SELECT ts, power_w, job FROM features ORDER BY ts").splitlines() == [
        "ts                      power_w  job",
        "2026-03-01 12:00:00+00      0.3  " + HOSTILE.replace("\x1b", r"\x1b"),
        "2026-03-01 12:00:10+00      700  NULL",
    ]


def test_a_row_too_wide_for_the_terminal_becomes_a_block(store, cli, monkeypatch):
    commit(store, features=features([0]))
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    lines = cli("query", "FROM features").splitlines()
    assert [line.split()[0] for line in lines] == SCHEMAS["features"].names()


@pytest.mark.parametrize("flags", [[], ["--json"]])
@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        ("SELEC 1", "syntax error"),
        ("FROM feature", "features"),
        ("SELECT power FROM features", "power_w"),
        ("SELECT ('x' || n)::INT FROM range(3) AS t(n)", "Could not convert"),
        ("DELETE FROM findings", "base table"),
        (" -- nothing", "empty"),
        ("SELECT '\udcff'", "UTF-8"),
    ],
)
def test_bad_sql_gives_one_message(cli, sql, cause, flags):
    assert cause in cli.refused("query", sql, *flags)


def test_an_error_far_into_a_result_is_reported_too(store):
    sql = "SELECT (CASE WHEN n < 300000 THEN '1' ELSE 'x' END)::INT FROM range(300001) AS t(n)"
    done = gpulens("query", sql, "--store", store.root)
    assert (done.returncode, done.stderr.startswith("gpulens: Conversion Error")) == (2, True)


def test_times_are_utc_whatever_the_machine_keeps(store):
    commit(store, features=features([0]))
    sql = "SELECT hour(ts) AS hour FROM features WHERE ts = '2026-03-01 12:00'"
    done = gpulens("query", sql, "--store", store.root, env=os.environ | {"TZ": "Asia/Tokyo"})
    assert done.stdout.split() == ["hour", "12"]


def start_long_query(store, *flags):
    command = [*GPULENS, "query", "FROM range(1000000)", "--store", store.root, *flags]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    assert process.stdout.readline()
    return process


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_closed_pipe_ends_it_quietly(store, flags):
    with start_long_query(store, *flags) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


def test_ctrl_c_inside_duckdb_ends_it_quietly(store, tmp_path):
    started = tmp_path / "started"
    os.mkfifo(started)
    slow = "SELECT sum(hash(n)) FROM range(5000000000) AS t(n)"
    sql = f"COPY (SELECT 1) TO '{started}' (USE_TMP_FILE false); {slow}"
    with subprocess.Popen([*GPULENS, "query", sql, "--store", store.root], stderr=subprocess.PIPE) as process:
        started.read_bytes()
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.5)
        process.send_signal(signal.SIGINT)
        assert process.stderr.read().strip() == b""
    assert process.returncode == -signal.SIGINT
