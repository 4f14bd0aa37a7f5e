"""The Explore page, and that the code which it shows gives the rows which it shows."""

import ast
import re
from html import unescape
from urllib.parse import parse_qsl

import polars as pl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from gpulens_core.errors import UserError
from gpulens_core.store.layout import Store
from gpulens_core.tables import SCHEMAS
from gpulens_dashboard.explore import page
from gpulens_dashboard.explore.answer import answer, download, file
from gpulens_dashboard.explore.code import _block, duckdb_code, polars_code
from gpulens_dashboard.explore.pick import Pick, quoted
from gpulens_dashboard.filters import Filters
from support.pages import html_of, links_of, open_page, text_of
from support.results import HOSTILE, at, commit, features, finding, table

ODD = ["o'brien", 'a"b\\', '"""\n); raise SystemExit #', "{x} $1 ? %s", "名前\u2028\r\0", HOSTILE]
SPAN = at(0), at(86_400)
PERIOD = {"page": "explore", "since": "2026-03-01T12:00:00Z", "until": "2026-03-02T12:00:00Z"}


def fill(store):
    seconds = [-10, 0, 86_390, 86_400]
    rows = [features(seconds, gpu=gpu, user=user, power_w=100.0 + gpu) for gpu, user in enumerate(ODD)]
    commit(store, features=pl.concat([*rows, features(seconds, gpu=None, cluster="other")]))
    findings = [
        finding("open", severity="critical", gpus=[0, 1]),
        finding("mild", severity="info"),
        finding("hang", kind="hang"),
        finding("late", start=at(86_400)),
        finding("over", start=at(-100)),
        finding("over", start=at(-100), end=at(-50), revision=2),
    ]
    jobs = [{"id": "waits", "submitted": at(5)}, {"id": "old", "start": at(-9), "end": at(-1)}]
    commit(store, findings=table("findings", findings), jobs=table("jobs", jobs))
    return store


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    store = fill(Store.create(str(tmp_path_factory.mktemp("explore") / "it's [a] \"store*")))
    older = store.files("features")[0]
    pl.read_parquet(older, glob=False).drop("temperature_c").write_parquet(older)
    return store


def run(code):
    names = {}
    exec(code, names)
    return pl.DataFrame(names["rows"])


def programs_of(app):
    return [unescape(program) for program in re.findall(r"<code>(.*?)</code>", html_of(app))]


def agreed_rows(store, pick):
    shown = pick.result(pick.rows(store)).collect()
    has_files = bool(store.files(pick.table))
    assert_frame_equal(run(polars_code(store.root, pick, has_files=has_files)), shown)
    assert_frame_equal(run(duckdb_code(store.root, pick.sql(), {pick.table: has_files})), shown)
    return shown


@pytest.mark.parametrize("user", ODD, ids=range(len(ODD)))
def test_the_code_gives_the_same_rows_for_any_name(filled, user):
    rows = agreed_rows(filled, Pick.parse("features", "", SPAN, Filters(user=user, cluster="lab")))
    assert rows.select("ts", "user").rows() == [(at(0), user), (at(86_390), user)]


@pytest.mark.parametrize(
    ("name", "filters", "ids"),
    [
        ("findings", Filters(), ["hang", "mild", "open"]),
        ("findings", Filters(kind=("thermal_throttling",), severity="warning"), ["open"]),
        ("jobs", Filters(kind=("hang",)), ["waits"]),
    ],
)
def test_the_code_takes_the_latest_revision(filled, name, filters, ids):
    assert agreed_rows(filled, Pick.parse(name, "*", SPAN, filters))["id"].to_list() == ids


@pytest.mark.parametrize("name", sorted(SCHEMAS.keys() - {"features", "findings", "jobs"}))
def test_the_code_runs_for_a_table_with_no_files(filled, name):
    assert agreed_rows(filled, Pick.parse(name, "", SPAN, Filters(user="ada"))).is_empty()


@pytest.mark.parametrize(
    ("name", "column"),
    [("cgroup_samples", "cgroup"), ("features", "gpu_uuid"), ("events", "detail"), ("gpu_hourly", "run_id")],
)
def test_rows_of_one_time_and_place_come_in_one_order(store, name, column):
    rows = [{"ts": at(0), "cluster": "lab", "node": "n1", column: value} for value in "cadb"]
    commit(store, **{name: table(name, rows)})
    assert agreed_rows(store, Pick.parse(name, column, SPAN, Filters()))[column].to_list() == list("abcd")


def test_the_code_runs_on_s3(seaweed, s3_proxy):
    store = fill(Store.create(seaweed.location()))
    assert agreed_rows(store, Pick.parse("features", "", SPAN, Filters(user=ODD[0]))).height == 2
    assert agreed_rows(store, Pick.parse("findings", "*", SPAN, Filters())).height == 3


def test_the_code_for_typed_sql_gives_its_rows(filled):
    sql = r'''SELECT features.user AS """who""", count(*) n
              FROM features, findings LEFT JOIN events USING (node)
              WHERE regexp_matches(features.user, '\w') GROUP BY 1 ORDER BY 1; -- "'''
    result = answer(str(filled.root), sql)
    rows = pl.read_parquet(file(str(filled.root), sql, "parquet"))
    assert rows["n"].to_list() == [4 * 5] * (len(ODD) - 1)  # one name has no ASCII letter
    assert_frame_equal(run(duckdb_code(filled.root, sql, result.tables)), rows)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.text("'\"\\\n\r\0 a{é"))
@example('ends in a quote"')
def test_any_text_becomes_a_literal(text):
    assert ast.literal_eval(quoted(text)) == text
    assert ast.literal_eval(_block(text)) in (text, f"\n{text}\n")


def test_the_choice_lives_in_the_address(filled):
    app = open_page(filled, **PERIOD, user=HOSTILE, severity="info")
    assert "2 rows" in text_of(app)
    assert "The filter on severity does not apply to features" in text_of(app)
    assert "<img" not in html_of(app)
    assert [run(program).height for program in programs_of(app)] == [2, 2]
    app.multiselect("explore-columns").set_value(["power_w", "ts"]).run()
    assert app.query_params["columns"] == "power_w,ts"
    app.selectbox("explore-table").set_value("events").run()
    assert (app.query_params["table"], "columns" in app.query_params) == ("events", False)
    assert "features has no column 'watts'" in text_of(open_page(filled, **PERIOD, columns="ts, watts"))


@pytest.mark.parametrize("user", ODD[1:5], ids=range(4))
def test_the_code_survives_being_shown(filled, user):
    app = open_page(filled, **PERIOD, user=user)
    assert [run(program)["user"].to_list() for program in programs_of(app)] == [[user, user]] * 2


def test_an_empty_result_says_why_and_leads_to_rows(filled):
    app = open_page(filled, **PERIOD, table="topology")
    assert "no rows of topology. It has features, findings, jobs." in text_of(app)
    app = open_page(filled, page="explore", since="2026-04-01", until="2026-04-02", columns="ts")
    assert "Try its last day, 2026-03-02" in text_of(app)
    assert "14 rows" in text_of(open_page(filled, **dict(parse_qsl(links_of(app)[-1][1:]))))


@pytest.mark.parametrize("name", ["jobs", "findings"])
def test_a_store_with_no_measurements_opens_on_what_it_has(store, name):
    commit(
        store, **{name: table(name, [finding("one") if name == "findings" else {"id": "a", "start": at(0)}])}
    )
    app = open_page(store, page="explore")
    assert "1 row" in text_of(app)
    app.multiselect("explore-columns").set_value(["id"]).run()
    assert app.query_params["table"] == name  # so that the address holds when measurements come


def test_the_preview_does_not_mislead(filled, monkeypatch):
    monkeypatch.setattr(page, "ask", lambda store, sql: answer(str(store.root), sql))
    sql = "SELECT 7734733123.4::DOUBLE, [1, NULL, 3], TIMESTAMPTZ '2026-03-01 00:00:00Z'"
    words = text_of(open_page(filled, **PERIOD, sql=sql, tz="Asia/Kolkata"))
    assert "7734733123 1, NULL, 3 2026-03-01 05:30:00 Times above are in Asia/Kolkata. Downloads" in words


def test_a_large_download_is_prepared_on_the_page_where_its_failure_can_be_told(filled, monkeypatch):
    def too_slow(*_):
        raise UserError("Stopped after 30 s.")

    monkeypatch.setattr("gpulens_dashboard.explore.answer.confined", lambda work, _: work())
    app = open_page(filled, page="explore", sql="FROM range(200000)")
    assert not app.get("download_button")
    (prepare,) = (button for button in app.button if button.label == "Prepare Parquet")
    assert [button.proto.label for button in prepare.click().run().get("download_button")] == [
        "Download Parquet"
    ]
    monkeypatch.setattr("gpulens_dashboard.explore.answer.confined", too_slow)
    next(button for button in app.button if button.label == "Prepare CSV").click().run()
    assert "The file could not be made. Stopped after 30 s." in text_of(app)


def test_a_small_download_holds_the_very_rows_that_were_shown(filled):
    sql = "SELECT random() FROM range(3)"
    shown = answer(str(filled.root), sql)
    assert_frame_equal(pl.read_parquet(download(filled, sql, shown, "parquet")), shown.preview)
    assert answer(str(filled.root), "FROM range(200_000)").kept is None


def test_too_many_rows_are_not_offered(filled, monkeypatch):
    monkeypatch.setattr(page, "MAX_VALUES", 27)
    app = open_page(filled, **PERIOD, columns="ts,gpu")
    assert "14 rows" in text_of(app)
    assert "up to 13 rows" in text_of(app)
    assert [button.proto.disabled for button in app.get("download_button")] == [True, True]


def test_sql_starts_from_the_pick_and_lives_in_the_address(filled, monkeypatch):
    monkeypatch.setattr(page, "ask", lambda store, sql: answer(str(store.root), sql))  # saves a process
    app = open_page(filled, **PERIOD)
    app.segmented_control("explore-mode").set_value("SQL").run()
    assert app.query_params["sql"].startswith('SELECT "ts"')
    assert "14 rows" in text_of(app)
    app.text_area("explore-sql").set_value("FROM nowhere")
    app.button[0].click().run()
    assert app.query_params["sql"] == "FROM nowhere"
    assert "no table 'nowhere'" in app.code[0].value
