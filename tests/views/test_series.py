import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpulens_core.findings import KINDS
from gpulens_core.metrics.model import unit_of
from gpulens_core.settings.detectors import DetectorSettings
from gpulens_core.tables import SCHEMAS
from gpulens_dashboard.panels import BY_KIND, EARLY_WARNINGS, JOB, NODE, OVERVIEW, STOOD_OUT
from gpulens_dashboard.series import MOST_POINTS, draw, finding_figure, overlapping_nodes
from gpulens_detectors import all_rules, anomaly, hang, straggler
from support.results import at, features, finding, table


def figure_of(incident, rows):
    return finding_figure(incident, rows, table("findings", [incident]))


def only_points(rows):
    (chart,) = draw(rows.lazy(), OVERVIEW).charts
    return chart.points


def test_the_kinds_that_can_be_asked_for_are_those_that_the_detectors_raise():
    rules = [rule for of in (all_rules, hang.rules, straggler.rules) for rule in of(DetectorSettings())]
    assert set(KINDS) == {rule.kind for rule in rules}


@pytest.mark.parametrize("kind", [*KINDS, *EARLY_WARNINGS])
def test_each_chart_has_real_columns_of_one_unit(kind):
    for panel in (*(BY_KIND | EARLY_WARNINGS)[kind], *OVERVIEW, *NODE, *JOB, *STOOD_OUT.values()):
        assert panel.labels.keys() <= SCHEMAS["features"].keys()
        assert len({unit_of(column) for column in panel.labels}) == 1


def test_an_anomaly_leads_with_what_stood_out():
    assert STOOD_OUT.keys() == anomaly.JUDGED.keys()
    odd = finding("a", kind="anomaly", evidence='{"oddest": "memory_clock_mhz"}')
    figure = figure_of(odd, features([600], power_w=300.0, memory_clock_mhz=900.0).lazy())
    assert [chart.panel.title for chart in figure.charts] == ["Memory clock", "Power"]


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.dictionaries(st.integers(0, 20_000), st.floats(0, 1000), min_size=1))
def test_downsampling_keeps_the_peak_and_the_trough(spikes):
    values = [spikes.get(window, 300.0) for window in range(20_001)]
    rows = features([0], power_w=0.0).select(pl.exclude("ts", "power_w"))
    times = pl.datetime_range(at(0), at(200_000), "10s", eager=True)
    points = only_points(pl.DataFrame({"ts": times, "power_w": values}).join(rows, how="cross"))
    assert points.height <= MOST_POINTS + 1
    assert (points["low"].min(), points["high"].max()) == (min(values), max(values))


@pytest.mark.parametrize(
    ("seconds", "stretches"),
    [
        ([0, 10, 20, 30, 70, 80, 90], 2),
        ([0, 60, 120, 180], 1),
        ([0, 10, 30, 40, 60, 70], 1),  # a sample every 15 s
        ([0, 3600], 2),
        ([*range(0, 40_000, 10), *range(42_000, 80_000, 10)], 2),
    ],
)
def test_missing_time_is_a_gap_and_slow_sampling_is_not(seconds, stretches):
    assert only_points(features(seconds, power_w=300.0))["stretch"].n_unique() == stretches


def test_an_unknown_value_is_a_gap_and_never_zero():
    points = only_points(features([0, 10, 20], power_w=[300.0, None, 310.0]))
    assert points["mean"].to_list() == [300, 310]
    assert points["stretch"].n_unique() == 2


def test_empty_columns_and_lone_limits_get_no_chart():
    rows = features([0], gpu=None, host_cpu_busy_pct=5.0, power_limit_w=700.0)
    figure = draw(rows.lazy(), OVERVIEW)
    assert ([chart.panel.title for chart in figure.charts], figure.gpus) == (["CPU"], 0)


def test_bytes_are_shown_in_gibibytes():
    (chart,) = draw(features([0], memory_used_bytes=3 * 2**30).lazy(), OVERVIEW).charts
    assert (chart.panel.unit[0], chart.points["mean"].item()) == ("GiB", 3)


@pytest.mark.parametrize(
    ("subject", "watts"),
    [
        ({"gpu": 1}, (101, 101)),
        ({"gpu": None}, (100, 102)),
        ({"gpu": None, "gpus": [1, 2]}, (101, 102)),
        ({"gpu": 0, "gpu_uuid": "n1-2"}, (102, 102)),
        ({"gpu": None, "node": None, "nodes": ["n1", "n2"], "gpu_uuids": ["n1-1", "n2-0"]}, (101, 200)),
        ({"node": "log", "gpu_uuid": "known only to the kernel log"}, (300, 300)),
    ],
)
def test_a_finding_charts_its_own_gpus(subject, watts):
    rows = [
        features([600], f"n{node}", gpu, gpu_uuid=f"n{node}-{gpu}", power_w=100.0 * node + gpu)
        for node in (1, 2)
        for gpu in range(3)
    ]
    rows += [features([600], "log", power_w=300.0), features([600], cluster="other", power_w=999.0)]
    (chart,) = figure_of(finding("a", **subject), pl.concat(rows).lazy()).charts
    assert chart.points.filter(series="Mean").select("low", "high").rows() == [watts]


def test_the_axis_covers_the_incident_and_its_surroundings():
    rows = features(range(-3600, 3601, 10), power_w=300.0).lazy()
    ended = figure_of(finding("a", end=at(900)), rows)
    assert (ended.span, ended.incident) == ((at(0), at(1500)), (at(600), at(900)))
    assert figure_of(finding("a"), rows).incident == (at(600), at(3600))
    silent = figure_of(finding("a", kind="telemetry_gap", start=at(3610)), rows)
    assert silent.incident[0] < silent.incident[1] == silent.span[1]


def test_a_finding_without_features_has_no_figure():
    assert figure_of(finding("a", kind="hardware_fault"), features([]).lazy()) is None
    assert figure_of(finding("a", node="n2"), features([600], power_w=1.0).lazy()) is None


def test_recordings_of_different_times_do_not_share_an_axis():
    rows = pl.concat(
        [features([0, 9000], "a"), features([50], "b"), features([8000], "c"), features([1e6], "d")]
    )
    assert [group["node"].to_list() for group in overlapping_nodes(rows.lazy())] == [["a", "b", "c"], ["d"]]
