"""The Fleet page over made-up stores."""

import re
from datetime import UTC, datetime
from html import unescape

import polars as pl
import pytest

from gpulens_core.feature_columns import FEATURE_DOCS
from gpulens_dashboard.fleet import standing
from gpulens_dashboard.fleet.heat_map import MOST_NODES, heat_map
from support.job_history import HOUR, jobs_of, run, watched
from support.pages import html_of, links_of, open_page, text_of
from support.results import HOSTILE, at, commit, features, finding, table

NO_TROUBLE = standing.troubled_nodes(table("findings", []))


def listed(app):
    return re.findall(r"Summary of (\w+)", text_of(app))


def hints(html):
    """What each node of the heat map says under the pointer."""
    return [unescape(hint).splitlines() for hint in re.findall(r'<a href="[^"]*" title="([^"]*)"', html)]


def drawn(rows, metric="utilization_pct", troubled=NO_TROUBLE):
    schema = {"cluster": pl.String, "node": pl.String, "gpu": pl.Int64, "value": pl.Float64}
    readings = pl.DataFrame([("lab", *row) for row in rows], schema, orient="row")
    return heat_map(readings, troubled, metric, lambda cluster, node: f"?node={node}")


def test_findings_rank_by_cost_but_a_critical_one_with_none_stays_in_sight(store):
    rows = [
        finding("cheap", severity="critical", lost_gpu_seconds=HOUR),
        finding("dear", severity="info", lost_gpu_seconds=9 * HOUR),
        finding("unpriced"),
        finding("xid", kind="hardware_fault", severity="critical"),
        finding("over", end=at(700), lost_gpu_seconds=99 * HOUR),
    ]
    commit(store, features=features([900]), findings=table("findings", rows))
    app = open_page(store)
    assert listed(app) == ["xid", "dear", "cheap", "unpriced", "over"]
    assert "Open findings 4 2 critical, 1 warning, 1 info" in text_of(app)
    assert "Their cost so far 10.0 GPU-hours and 2 with no estimate" in text_of(app)
    assert "?finding=dear" in links_of(app)

    earlier = open_page(store, until=at(650).isoformat())
    assert listed(earlier) == ["xid", "over", "dear", "cheap", "unpriced"]
    assert "No open finding passes the filters" in text_of(open_page(store, kind="hang"))


def test_a_long_list_is_cut_and_leads_to_the_rest(store):
    rows = [finding(f"f{n}", lost_gpu_seconds=n) for n in range(10)]
    rows[0]["severity"] = "critical"
    commit(store, features=features([900]), findings=table("findings", rows))
    app = open_page(store)
    assert listed(app) == ["f9", "f8", "f7", "f6", "f5", "f4"]
    assert "4 more, 1 of them critical" in text_of(app)


def test_a_cell_is_the_mean_of_the_last_minutes_or_the_peak_of_a_peak(store):
    values = {"utilization_pct": [0.0, 40.0, 80.0], "temperature_max_c": [99.0, 88.0, 60.0]}
    rows = [
        features([0, 890, 900], "n10", 2, user="ada", **values),
        features([900], "n2", 0, utilization_pct=float("nan")),
        features([0], "silent", 0, utilization_pct=50.0),
    ]
    commit(store, features=pl.concat(rows), findings=table("findings", [finding("gap", node="silent")]))
    app = open_page(store)
    assert hints(html_of(app)) == [
        ["n2", "GPU 0: no reading"],
        ["n10", "GPU 0: no reading", "GPU 1: no reading", "GPU 2: 60%"],
        ["silent", "thermal_throttling", "no reading"],
    ]
    app.selectbox(key="filter-metric").select("temperature_max_c").run()
    assert hints(html_of(app))[1][-1] == "GPU 2: 88 °C"
    assert [hint[0] for hint in hints(html_of(open_page(store, user="ada")))] == ["n10"]
    assert "No node was heard running a job of eve in" in text_of(open_page(store, user="eve"))
    assert "metric=node, which is no measured column" in text_of(open_page(store, metric="node"))


def test_a_pipeline_that_lags_does_not_empty_the_map(store):
    heard = (datetime.now(UTC) - at(0)).total_seconds() - 120
    commit(store, features=pl.concat([features([heard], "a"), features([heard - 240], "b")]))
    assert [hint[0] for hint in hints(html_of(open_page(store)))] == ["a", "b"]


def test_columns_are_numbered_only_where_the_nodes_agree():
    rows = [("a", 0, 1), ("a", 1, 1), ("b", 1, 1), ("storage", None, 1)]
    assert re.findall(r"<small>(\d)", drawn(rows)) == ["0", "1"]
    assert "<small>" not in drawn([*rows, ("c", 3, 1)])


def test_a_domain_that_all_nodes_share_is_left_out_of_their_names_but_not_their_links():
    html = drawn([("a.example.org", 0, 1), ("b.example.org", 0, 1)])
    assert re.findall(r"<bdi>(.*?)<", html) == ["a", "b"]
    assert "?node=a.example.org" in html
    assert "<bdi>10.0.0.1<" in drawn([("10.0.0.1", 0, 1)])


def test_a_card_under_mig_is_one_cell_and_a_log_needs_no_index(store):
    rows = [
        features([0], "mig", 0, gpu_uuid="card", power_w=300.0),
        features([0], "mig", 0, gpu_uuid="a", parent_uuid="card", sm_active_pct=20.0, power_w=1.0),
        features([0], "mig", 0, gpu_uuid="b", parent_uuid="card", sm_active_pct=40.0),
        features([0, 0], "log", None, gpu_uuid=["y", "x"], power_w=[2.0, 1.0]),
        features([0], "storage", None),
    ]
    commit(store, features=pl.concat(rows))

    def read(metric):
        rows = standing.readings(store, metric, (at(-60), at(60))).rows()
        return {(node, gpu): value for _, node, gpu, value in rows}

    assert read("power_w") == {("mig", 0): 300, ("log", 0): 1, ("log", 1): 2, ("storage", None): None}
    assert read("sm_active_pct")["mig", 0] == 30


def test_every_metric_can_be_drawn(demo_store):
    for metric in FEATURE_DOCS:
        readings = standing.readings(demo_store, metric, (at(1500), at(1800)))
        assert heat_map(readings, NO_TROUBLE, metric, "{}/{}".format).count(" title=") == 8, metric


@pytest.mark.parametrize(
    ("metric", "values", "shades"),
    [
        ("utilization_pct", [99, 100], "77"),
        ("utilization_pct", [0, 50, 100], "047"),
        ("utilization_pct", [10, 63], "05"),
        ("memory_used_pct", [5, 20], "01"),
        ("io_stall_pct", [0, 0.2], "00"),
        ("clock_loss_pct", [0, 10, 29], "014"),
        ("temperature_max_c", [40, 60, 80], "047"),
        ("power_w", [70, 70], "00"),
    ],
)
def test_shades_span_the_values_and_a_share_has_fixed_ends(metric, values, shades):
    cells, _ = drawn([("n", gpu, value) for gpu, value in enumerate(values)], metric).split("gl-legend")
    assert "".join(re.findall(r'class="s(\d)"', cells)) == shades


def test_ten_thousand_gpus_are_all_drawn_and_the_odd_one_is_named():
    html = drawn((f"n{n}", gpu, 3 if (n, gpu) == (777, 5) else 95) for n in range(1250) for gpu in range(8))
    assert html.split("gl-legend")[0].count("<i ") == 10_000
    assert '<b>Lowest</b> <a class="gl-link" href="?node=n777">n777 GPU 5</a>: 3%</p>' in html
    assert "Highest" not in html


def test_a_fleet_too_large_to_draw_keeps_the_troubled_and_the_odd():
    rows = [(f"n{n}", 0, 0 if n == 2999 else 90) for n in range(3000)]
    troubled = standing.troubled_nodes(table("findings", [finding("a", nodes=["n2997", "n2998"])]))
    html = drawn(rows, troubled=troubled)
    names = [hint[0] for hint in hints(html)]
    assert (len(names), names[-3:]) == (MOST_NODES, ["n2997", "n2998", "n2999"])
    assert "Of 3,000 nodes" in html


def test_gpu_hours_add_up_and_simulated_ones_stand_apart(store):
    jobs = jobs_of(
        watched(0, HOUR, gpus=10, utilization_pct=60, findings=["slow"]),
        run(0, HOUR, user="bob", gpus=6),
        run(0, HOUR, cluster="demo", gpus=3, simulated=True),
    )
    slow = finding("slow", kind="io_contention", start=at(0), end=at(HOUR), lost_gpu_seconds=3 * HOUR)
    commit(store, jobs=jobs, findings=table("findings", [slow]))
    text = text_of(open_page(store, since="6h"))
    assert "2 runs held 16.0 GPU-hours" in text
    parts = re.findall(r"(\w+ [\d.]+) \((\d+)% of allocated\)", text)[:4]
    assert parts == [("used 6.0", "38"), ("lost 3.0", "19"), ("idle 1.0", "6"), ("unmeasured 6.0", "38")]
    assert "Lost to io_contention 3.0" in text
    assert "1 simulated run held 3.0 GPU-hours" in text
    assert "1 run held 6.0 GPU-hours" in text_of(open_page(store, since="6h", user="bob"))


def test_names_stay_text_and_old_data_is_called_old(store):
    names = {"cluster": HOSTILE, "node": f'"{HOSTILE}'}
    rows = [finding("a", job=HOSTILE, summary=HOSTILE, **names)]
    commit(store, features=features([900], **names), findings=table("findings", rows))
    app = open_page(store, tz="Asia/Kolkata")
    assert "<img" not in html_of(app)
    assert hints(html_of(app))[0][0].startswith('"<img src=x')
    assert "Newest data: 2026-03-01 17:45:00 IST" in text_of(app)
    assert "Nothing is known of the time since" in text_of(app)
    assert "What is wrong now" not in text_of(app)
