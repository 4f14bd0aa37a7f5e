import re
from datetime import UTC
from math import inf, nan
from xml.etree import ElementTree

import polars as pl
import pytest

from gpulens_dashboard import plot
from gpulens_dashboard.charts import line_chart
from gpulens_dashboard.heat import happenings_chart
from gpulens_dashboard.panels import OVERVIEW
from gpulens_dashboard.series import draw
from support.pages import hints_in
from support.results import HOSTILE, at, features


def paths(rows):
    figure = draw(rows.lazy(), OVERVIEW)
    html = line_chart(figure.charts[0], figure, hover=True)
    return [path.attrib for path in ElementTree.fromstring(re.search("<svg.*</svg>", html)[0])]


def points(path):
    return [(float(x), int(y)) for x, y in re.findall(r"([\d.]+),(\d+)", path["d"])]


def test_a_gap_breaks_the_line_and_a_lone_reading_is_a_dot():
    drawn = paths(features([0, 10, 20, 500, 980, 990, 1000], utilization_pct=25.0))
    lines = [points(path) for path in drawn if path["stroke"] == "#0072b2"]
    assert lines == [[(x, 750) for x in line] for line in ([0, 10, 20], [500], [980, 990, 1000])]


def test_the_band_reaches_a_peak_that_the_line_averages_away():
    rows = features(range(0, 24_000, 10))
    band, line = paths(rows.with_columns(utilization_pct=pl.when(ts=at(5000)).then(80.0).otherwise(10.0)))
    assert min(y for _, y in points(band)) == 200
    assert min(y for _, y in points(line)) > 800


@pytest.mark.parametrize("value", [0.0, -5.0, nan, inf])
def test_an_odd_reading_stays_within_the_plot(value):
    for path in paths(features([0, 10], power_w=value)):
        assert [0 <= y <= plot.SIZE for _, y in points(path)] == [True, True]


@pytest.mark.parametrize(
    ("high", "labels"), [(0.3, "0 0.1 0.2 0.3"), (735, "0 200 400 600 800"), (25_000, "0 10k 20k 30k")]
)
def test_an_axis_has_round_numbers(high, labels):
    assert " ".join(plot.value_axis(0, high).labels.values()) == labels


def test_names_stay_text_in_labels_and_hints():
    bars = pl.DataFrame(
        {"name": HOSTILE, "ts": at(0), "end": at(5), "tone": "event", "words": "it's <b> &lt;"}
    )
    html = happenings_chart(bars, (at(0), at(60)), UTC, 100)
    assert "<img" not in html
    ((*_, hint),) = hints_in(html)
    assert hint.endswith("it's <b> &lt;")
