"""The quick ways to order and aggregate samples give what the plain ones do."""

import polars as pl
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from gpulens_core.ordering import series_order
from gpulens_pipeline.grouping import Groups, aggregate

SCHEMA = {"node": pl.String, "ms": pl.Int64, "value": pl.Float64, "flag": pl.Boolean, "label": pl.String}
rows = st.tuples(
    st.sampled_from(["a", "b", "", None]),
    st.integers(0, 25),
    st.none() | st.floats(-1e6, 1e6),
    st.none() | st.booleans(),
    st.sampled_from(["x", "y", None]),
)
frames = st.lists(rows, max_size=30).map(
    lambda drawn: pl.DataFrame(drawn, SCHEMA, orient="row").with_columns(window=pl.col("ms") // 10)
)
quick = settings(derandomize=True, database=None, deadline=None)


@quick
@given(frames, st.booleans())
def test_the_order_is_that_of_a_stable_sort(samples, in_time):
    samples = (samples.sort("ms") if in_time else samples).with_row_index()
    order = series_order(samples, ["node"], ["window", "ms"])
    expected = samples.sort("node", "window", "ms", maintain_order=True)
    assert order["place"].to_list() == expected["index"].to_list()
    assert order["begins"].to_list() == expected["node"].is_first_distinct().to_list()


@quick
@given(frames)
def test_each_figure_is_that_of_a_group_by(samples):
    value, flag, label = pl.col("value"), pl.col("flag"), pl.col("label")
    cases = {
        (Groups.mean, "value"): value.mean(),
        (Groups.max, "value"): value.max(),
        (Groups.min, "value"): value.min(),
        (Groups.min, "ms"): pl.col("ms").min(),
        (Groups.count, "value"): value.count().cast(pl.Int64),
        (Groups.distinct, "ms"): pl.col("ms").n_unique().cast(pl.Int64),
        (Groups.any, "flag"): flag.any(),
        (Groups.first, "flag"): flag.first(ignore_nulls=True),
        (Groups.last, "label"): label.last(ignore_nulls=True),
        (Groups.rises, "flag"): (flag.drop_nulls().cast(pl.Int8).diff() == 1).sum().cast(pl.Float64),
    }
    figures = {f"{how.__name__}_{column}": (how, column) for how, column in cases}
    expected = (
        samples.sort("node", "window", "ms", maintain_order=True)
        .group_by("node", "window", maintain_order=True)
        .agg(**{name: cases[figure] for name, figure in figures.items()})
    )
    assert_frame_equal(aggregate(samples, ["node"], figures), expected)
