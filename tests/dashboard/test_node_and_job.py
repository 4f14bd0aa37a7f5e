"""The pages of a node and a job: what they lead with, their periods, and their ways on."""

from urllib.parse import parse_qsl

import polars as pl
import pytest

from gpulens_core.tables import SCHEMAS, conform
from support.pages import charts_of, html_of, links_of, open_page, text_of
from support.results import HOSTILE, at, commit, features, finding, table

DAY_S = 86_400
NODE, JOB = {"page": "node", "node": "n1"}, {"page": "job", "job": "lab/r1"}
RUN = {"id": "lab/r1", "cluster": "lab", "run_id": "r1", "job": "train", "nodes": ["n1"], "revision": 1}


def query_of(app, words):
    """Where the link with those words leads."""
    before = html_of(app).split(f'">{words}</a>')[0]
    return dict(parse_qsl(before.rsplit('href="?', 1)[1].replace("&amp;", "&")))


def test_a_job_leads_with_its_finding_and_dates_what_it_has_lost(store):
    figures = {"start": at(0), "run_s": 660.0, "gpu_time_s": 660.0, "lost_gpu_seconds": 66.0}
    hot = finding("hot", run_id="r1", lost_gpu_seconds=120.0, summary=HOSTILE)
    run = RUN | figures | {"bottleneck": "gpu", "findings": ["hot"]}
    commit(store, features=features([700]), jobs=table("jobs", [run]), findings=table("findings", [hot]))
    app = open_page(store, **JOB)
    words = text_of(app)
    assert words.index("Main finding. <img") < words.index("Next step. Check") < words.index("Bottleneck")
    assert "<img" not in html_of(app)
    assert "1.1 GPU-minutes, to 1 finding, as of 2026-03-01 12:11:00 UTC" in words
    assert "1.1 GPU-minutes lost in all as of 21:11" in text_of(open_page(store, **NODE, tz="Asia/Tokyo"))


@pytest.mark.parametrize(("since", "is_outside"), [("15m", True), ("6h", False)])
def test_a_job_outside_the_period_says_that_it_shows_its_whole_run(store, since, is_outside):
    run = RUN | {"start": at(0), "end": at(60)}
    commit(store, features=features([30, 9000], run_id="r1", power_w=300.0), jobs=table("jobs", [run]))
    assert ("did not run in the chosen period" in text_of(open_page(store, **JOB, since=since))) == is_outside


@pytest.fixture
def days(store):
    """Three days of a job on n1, whose last hourly row covers a quarter of its hour."""
    measured = {"run_id": "r1", "power_w": 300.0, "utilization_pct": 90.0}
    hours = features([0, 3600, 2 * DAY_S], sampled_s=[3600.0, 3600.0, 900.0], **measured)
    commit(
        store,
        features=features([0, 1.5 * DAY_S, 3 * DAY_S - 10], loaded_clock_mhz=1900.0, **measured),
        gpu_hourly=conform(hours, SCHEMAS["gpu_hourly"]),
        jobs=table("jobs", [RUN | {"start": at(0), "gpus": 1}]),
    )
    return store


def test_a_measure_without_hourly_figures_still_gets_a_map_that_ends_with_the_data(days):
    app = open_page(days, **NODE, since="7d", metric="loaded_clock_mhz")
    assert "Clock under load has no hourly figures" in text_of(app)
    charts = charts_of(app)
    assert list(charts)[:2] == ["Utilization (%, mean)", "Clock under load (MHz, lowest)"]
    widths = [right - left for left, right, *_ in sorted(charts["Utilization (%, mean)"].hints)]
    assert widths == pytest.approx([1000 / 72, 1000 / 72, 250 / 72], abs=0.2)


@pytest.mark.parametrize("page", [NODE | {"since": "3d"}, JOB])
def test_later_undoes_earlier_and_both_keep_the_measure(days, page):
    app = open_page(days, **page)
    assert "Later" not in text_of(app)
    earlier = query_of(open_page(days, **query_of(app, "Power")), "Earlier")
    assert earlier["metric"] == "power_w"
    app = open_page(days, **earlier)
    assert "aria-current=true>Power<" in html_of(app)
    assert query_of(open_page(days, **query_of(app, "Earlier")), "Later") == earlier
    assert query_of(app, "Later") == {name: value for name, value in earlier.items() if name != "until"}


def test_a_measure_that_is_not_there_is_said_to_be_missing(days):
    app = open_page(days, **NODE, metric=HOSTILE)
    assert "There is no <img" in text_of(app)
    assert "<img" not in html_of(app)
    assert "aria-current=true>Utilization<" in html_of(app)


@pytest.fixture
def crowded(store):
    """More of everything than a side column lists."""
    nodes = [f"n{n}" for n in range(1, 15)]
    runs = [RUN | {"id": f"lab/r{n}", "run_id": f"r{n}", "start": at(0), "nodes": nodes} for n in range(13)]
    own = [finding(f"f{n}", run_id="r1", jobs=["train"], nodes=["n1"]) for n in range(9)]
    other = finding("other", node="m2", nodes=["m2"], jobs=["serve"], end=at(700))
    events = features(range(600, 660)).with_columns(kind=pl.lit("xid"), code=pl.int_range(60))
    commit(
        store,
        features=features([900]),
        jobs=table("jobs", runs),
        findings=table("findings", [*own, other]),
        events=conform(events, SCHEMAS["events"]),
    )
    return store


@pytest.mark.parametrize("page", [NODE, JOB])
def test_each_short_list_leads_to_the_rest(crowded, page):
    app = open_page(crowded, **page, severity="critical", user="nobody")
    incidents = open_page(crowded, **query_of(app, "The rest, on Incidents"))
    found = {dict(parse_qsl(link[1:])).get("finding") for link in links_of(incidents)}
    assert found - {None} == {f"f{n}" for n in range(9)}
    assert all(words in text_of(app) for words in ("the newest 50", "42 more", "code 10 "))
    assert query_of(app, "All the cluster&#x27;s events, on Explore")["table"] == "events"
    if page == NODE:
        assert "13 runs" in text_of(open_page(crowded, **query_of(app, "The rest, on Jobs")))
    else:
        assert query_of(app, "n14")["node"] == "n14"


def test_the_list_of_nodes_tells_open_findings_from_ended_ones(crowded):
    words = text_of(open_page(crowded, page="node"))
    assert "9 \N{EN DASH} thermal_throttling 2026" in words
    assert "\N{EN DASH} 1 thermal_throttling (ended)" in words


def test_a_lone_hour_is_drawn_whole_since_its_samples_may_lie_anywhere_in_it(store):
    hours = conform(features([0], sampled_s=1200.0, power_w=300.0), SCHEMAS["gpu_hourly"])
    commit(store, features=features([2400, 2 * DAY_S - 10], loaded_clock_mhz=1900.0), gpu_hourly=hours)
    charts = charts_of(open_page(store, **NODE, since="7d", metric="loaded_clock_mhz"))
    ((left, right, *_),) = charts["Power (W, mean)"].hints
    assert right - left == pytest.approx(1000 / 48, abs=0.2)
