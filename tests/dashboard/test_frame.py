"""Filters, links, the time axis, downloads, and what the frame says when a page cannot be shown."""

import csv
import io
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from urllib.parse import parse_qs
from zoneinfo import ZoneInfo

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as some

from gpulens_core.findings import KINDS, SEVERITIES
from gpulens_core.settings import Settings
from gpulens_dashboard import runbook_page
from gpulens_dashboard.access import Access
from gpulens_dashboard.filters import Filters
from gpulens_dashboard.plot import time_axis
from gpulens_dashboard.spreadsheet import safe_csv
from gpulens_dashboard.view import View
from support.pages import html_of, links_of, open_page, text_of
from support.results import HOSTILE, at, commit, features, finding, table

HOUR_S = 3600
NAMES = some.none() | some.text(min_size=1)


def view_of(store, now_s, **filters):
    return View(Settings(store=str(store.root)), Filters(**filters), now=at(now_s))


@settings(derandomize=True, max_examples=50, deadline=None)
@given(
    NAMES, NAMES, some.lists(some.sampled_from(KINDS), unique=True), some.sampled_from([None, *SEVERITIES])
)
def test_a_link_keeps_the_filters_whatever_the_names(cluster, user, kinds, severity):
    filters = Filters("6h", "2026-03-01T12:00+02:00", cluster, user, tuple(kinds), severity, "Etc/GMT+3")
    query = parse_qs(View(Settings(), filters).node_link("a&b", "n#1").removeprefix("?"))
    assert (Filters.parse(query), query["node_cluster"], query["node"]) == (filters, ["a&b"], ["n#1"])


def test_ages_count_from_now_until_the_store_goes_quiet(store):
    commit(store, features=features([0, 600]))
    assert view_of(store, 655).span == (at(660 - HOUR_S), at(660))
    assert view_of(store, 1e7).span == (at(610 - HOUR_S), at(610))
    assert view_of(store, 1e7, since="15m", until="2026-03-01T12:05Z").span == (at(-600), at(300))


def test_old_data_is_shown_back_to_its_last_weeks_first_finding(store):
    starts = {"recent": -3 * HOUR_S, "ancient": -900 * HOUR_S}
    rows = [finding(name, start=at(start), end=at(start + 60)) for name, start in starts.items()]
    commit(store, features=features([0]), findings=table("findings", rows))
    assert view_of(store, 1e7).chosen_findings()["id"].to_list() == ["recent"]
    assert [view_of(store, 1e7).since, view_of(store, 5).since] == ["6h", "1h"]


def test_a_store_with_no_samples_is_shown_at_the_time_of_what_it_has(store):
    commit(store, jobs=table("jobs", [{"id": "lab/1", "start": at(0), "end": at(95), "revision": 1}]))
    assert view_of(store, 1e7).span[1] == at(100)


@pytest.mark.parametrize(
    ("filters", "ids"),
    [
        ({}, {"open", "xid", "far"}),
        ({"since": "30d"}, {"open", "xid", "far", "over"}),
        ({"cluster": "other"}, {"far"}),
        ({"user": "u1"}, {"open"}),
        ({"kind": ("hardware_fault", "hang")}, {"xid"}),
        ({"severity": "warning"}, {"open", "xid"}),
    ],
)
def test_each_filter_chooses_findings(store, filters, ids):
    rows = [
        finding("open", start=at(-9 * HOUR_S), user="u1"),
        finding("over", start=at(-9 * HOUR_S), end=at(-8 * HOUR_S)),
        finding("xid", kind="hardware_fault", severity="critical"),
        finding("far", cluster="other", severity="info"),
    ]
    commit(store, features=features([900]), findings=table("findings", rows))
    assert set(view_of(store, 900, **filters).chosen_findings()["id"]) == ids


def test_the_controls_write_the_address_and_the_menu_carries_it(store):
    commit(store, features=features([0]), findings=table("findings", [finding("a", user=HOSTILE)]))
    app = open_page(store, page="incident", tz="Asia/Kolkata")
    app.selectbox(key="filter-user").select(HOSTILE).run()
    app.selectbox(key="filter-period").select("between").run()
    app.datetime_input(key="filter-since").set_value(datetime(2026, 3, 1, 6, 30)).run()  # noqa: DTZ001
    carried = Filters.parse(parse_qs(links_of(app)[1].removeprefix("?")))
    assert carried == Filters("2026-03-01T01:00:00Z", "2026-03-01T12:00:10Z", user=HOSTILE, tz="Asia/Kolkata")
    assert "2026-03-01 06:30 to 17:30" in text_of(app)
    assert links_of(app)[0] == "?tz=Asia/Kolkata"


@pytest.mark.parametrize("page", ["fleet", "incident", "node", "job"])
def test_a_past_period_tells_what_is_open_now_and_leads_back(store, page):
    now_s = (datetime.now(UTC) - at(0)).total_seconds()
    rows = [finding("a", severity="critical"), finding("b"), finding("over", end=at(700))]
    commit(store, features=features([now_s - 20]), findings=table("findings", rows))
    app = open_page(store, page=page, cluster="lab", since="2026-03-01T10:00Z", until="2026-03-01T11:00Z")
    assert "This period is in the past. Open now: 2 findings, 1 critical. Back to now" in text_of(app)
    assert f'href="?page={page}&amp;cluster=lab">Back to now' in html_of(app)
    assert "No open finding" not in text_of(app)
    assert "in the past" not in text_of(open_page(store, page=page, since="2026-03-01T10:00Z"))


@pytest.mark.parametrize(
    ("query", "choice", "pickers"),
    [
        ({"since": "5m"}, "Last 5m", 0),
        ({"since": "2026-03-01T11:00Z"}, "From … to now", 1),
        ({"since": "6h", "until": "2h"}, "From … to 2h ago", 1),
        ({"since": "6h", "until": "2026-03-01T11:00Z"}, "From … to …", 2),
    ],
)
def test_a_period_that_moves_does_not_look_pinned(store, query, choice, pickers):
    commit(store, features=features([0]))
    app = open_page(store, page="incident", **query)
    period = app.selectbox(key="filter-period")
    assert (period.options[period.index], len(app.datetime_input)) == (choice, pickers)


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ({"page": "<b>"}, "no page called <b>"),
        ({"kind": "heat"}, "kind=heat, which is none of thermal_throttling"),
        ({"tz": "../etc"}, "such as Europe/Berlin"),
        ({"since": "yesterday"}, "is not a time"),
        ({"since": "0001-01-01"}, "between 1970 and"),
        ({"until": "9999-12-31T23:59", "tz": "Asia/Tokyo"}, "between 1970 and"),
        ({"since": "2030-01-01"}, "not before its end"),
        ({"page": "incident", "state": "shut"}, "state=shut, which is none of open, ended"),
        ({"runbook": "<b>"}, "<b>"),
    ],
)
def test_a_bad_address_is_explained(store, query, cause):
    commit(store, features=features([0]))
    app = open_page(store, **query)
    assert cause in text_of(app)
    assert "<b>." not in html_of(app)
    assert "?" in links_of(app)


def test_an_empty_or_absent_store_says_how_to_get_data_in_and_still_has_runbooks(store, tmp_path):
    absent = Settings(store=str(tmp_path / "absent"))
    for where, cause in ((store, "holds no measurements"), (absent, "no gpulens store")):
        app = open_page(where)
        assert cause in text_of(app)
        assert "`" not in text_of(app)
        assert "gpulens up --demo --store " in app.code[0].value
    assert "What to do" in text_of(open_page(absent, runbook="hang"))


def test_a_failure_goes_to_the_log_and_not_to_the_page(store, monkeypatch, caplog):
    def fail(view):
        raise OSError("/srv/private")

    monkeypatch.setattr(runbook_page, "show", fail)
    with pytest.raises(AssertionError, match="This page failed") as failure:
        open_page(store, runbook="hang")
    assert "/srv/private" not in str(failure.value)
    assert "/srv/private" in caplog.text


def test_an_open_dashboard_warns_on_the_page(store):
    viewer = Access.of(Settings().dashboard, on_loopback=False).anonymous("http://gpus.example.org")
    assert "no sign-in, so it is read-only" in text_of(open_page(store, viewer))


def ticks(since, length, zone):
    labels = time_axis((since, since + length), ZoneInfo(zone)).labels
    return [(datetime.fromtimestamp(ms / 1000, UTC), label) for ms, label in labels.items()]


@pytest.mark.parametrize("zone", ["UTC", "Europe/Berlin", "Asia/Kathmandu"])
@pytest.mark.parametrize("hours", [0.02, 1, 3, 24, 240, 20_000])
@pytest.mark.parametrize("since", ["2026-03-28T23:50Z", "2026-10-24T23:50Z", "2026-10-25T01:05Z"])
def test_ticks_tell_the_zones_time_even_while_its_clocks_change(zone, hours, since):
    found = ticks(datetime.fromisoformat(since), timedelta(hours=hours), zone)
    assert 3 <= len(found) <= 10
    assert found == sorted(found)
    for moment, label in found:
        wall = moment.astimezone(ZoneInfo(zone))
        assert label in (f"{wall:{form}}" for form in ("%H:%M:%S", "%H:%M", "%b %d", "%Y-%m-%d"))


def test_no_cell_of_a_download_is_a_formula():
    names = ["=1+1", " @SUM(A1)", "-x", "a;=b", "\t=c", "plain, é", None]
    rows = pl.DataFrame({"=name": names, "n": -1.5, "ts": at(0), "d": Decimal("-2.5")}).with_columns(
        listed=pl.concat_list("=name"), kind=pl.col("=name").cast(pl.Categorical), took=timedelta(seconds=1.5)
    )
    head, *body = csv.reader(io.StringIO(safe_csv(rows).decode("utf-8-sig")))
    assert head == ["'=name", "n", "ts", "d", "listed", "kind", "took"]
    assert body[0] == ["'=1+1", "-1.5", "2026-03-01T12:00:00+00:00", "-2.5", "'=1+1", "'=1+1", "1.5"]
    assert [row[0] for row in body[1:]] == ["' @SUM(A1)", "'-x", "a;'=b", r"\t=c", "plain, é", ""]
    assert safe_csv(rows.clear()).decode("utf-8-sig").splitlines() == [",".join(head)]
