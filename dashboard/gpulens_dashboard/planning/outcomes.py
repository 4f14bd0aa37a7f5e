"""Comparisons, as tables and Vega-Lite specs."""

from collections.abc import Sequence

import polars as pl

from gpulens_dashboard.drawing import PALETTE, Spec
from gpulens_dashboard.planning.shape import UNITS
from gpulens_planner.pack.trial import OBSTACLES, Packing
from gpulens_planner.replay.comparison import POLICIES, Comparison

_BAR_PX = 18
_LEGEND = {"orient": "top", "title": None, "labelLimit": 0, "symbolOpacity": 1, "offset": 4}


def replay_table(found: Comparison) -> pl.DataFrame:
    """The first three columns say what was tried, and the next four are charted."""
    unit, rows = UNITS[found.resource], pl.DataFrame(found.results, infer_schema_length=None)
    longest_s = max(each.mean_wait_s for each in found.results)
    time, one_s = ("h", 3600) if longest_s >= 5400 else ("min", 60) if longest_s >= 90 else ("s", 1)
    columns = {
        "What if": pl.col("what_if").cast(pl.String).fill_null("as it is"),
        "Policy": pl.col("policy"),
        f"{unit}s": pl.col("capacity").struct[found.resource],
        f"Mean wait, {time}": pl.col("mean_wait_s") / one_s,
        f"95% wait, {time}": pl.col("p95_wait_s") / one_s,
        "Mean slowdown": pl.col("mean_bounded_slowdown"),
        f"{unit}s held, %": pl.col("utilization_pct"),
        f"Longest wait, {time}": pl.col("max_wait_s") / one_s,
        "Jobs": pl.col("jobs"),
    }
    optional = {"Fairness": "fairness", "Evictions": "evictions", "Cloud cost": "cloud_cost"}
    return rows.select(**columns, **{name: column for name, column in optional.items() if any(rows[column])})


def replay_spec(table: pl.DataFrame, figure: str) -> Spec:
    """A policy has the same colour in every comparison."""
    policies = table["Policy"].unique(maintain_order=True).to_list()
    colours = [PALETTE[list(POLICIES).index(name)] for name in policies]
    return {
        "height": 100 + _BAR_PX * (table.height + table["What if"].n_unique()),
        "data": {"values": table.select("What if", "Policy", figure).to_dicts()},
        "mark": {"type": "bar", "tooltip": True},
        "encoding": {
            "y": {"field": "What if", "sort": None, "axis": {"title": None, "labelLimit": 160}},
            "yOffset": {"field": "Policy", "sort": policies},
            "x": {"field": figure, "type": "quantitative", "format": ",.4~r", "axis": {"tickCount": 5}},
            "color": {"field": "Policy", "scale": {"domain": policies, "range": colours}, "legend": _LEGEND},
        },
    }


def packing_table(results: Sequence[Packing]) -> pl.DataFrame:
    names = {
        "policy": "Policy",
        "allocated_pct": "Allocated, %",
        "fragmentation_pct": "Unusable, %",
        "multi_gpu_pods": "Multi-GPU pods",
        "split_pods": "Split",
    }
    return pl.DataFrame(results).select(*names).rename(names)


def packing_spec(results: Sequence[Packing]) -> Spec:
    rows = [
        {"Policy": each.policy, "Why": words, "% of GPUs": each.fragmentation_by_obstacle_pct[name]}
        for each in results
        for name, words in OBSTACLES.items()
    ]
    title = "% of GPUs that are free, but unusable to a typical job"
    return {
        "height": 250,
        "data": {"values": rows},
        "mark": {"type": "bar", "tooltip": True},
        "encoding": {
            "y": {"field": "Policy", "sort": None, "axis": {"title": None}},
            "x": {"field": "% of GPUs", "type": "quantitative", "axis": {"title": title, "tickCount": 6}},
            "color": {"field": "Why", "sort": None, "legend": _LEGEND | {"columns": 3}},
        },
    }
