"""Hand-shaped timelines of one node, and what gpulens makes of them."""

import json
from datetime import UTC, datetime, timedelta

import polars as pl

from gpulens_core.settings import Settings
from gpulens_pipeline.offline import Diagnosis

T0 = datetime(2026, 1, 1, tzinfo=UTC)
GIB = 2**30
t = pl.col("t")


def at(seconds):
    return T0 + timedelta(seconds=seconds)


def during(start, end, inside, outside):
    return pl.when(t.is_between(start, end, closed="left")).then(inside).otherwise(outside)


def noise(size):
    """Even between -size and size, and the same at every run."""
    return ((t * 12.9898).sin() * 43758.5453 % 1 * 2 - 1) * size


def trace(seconds, interval=1.0, **columns):
    """Each column is a number, a text, or an expression in `t`, the seconds since T0."""
    return (
        pl.DataFrame({"t": [step * interval for step in range(round(seconds / interval))]})
        .with_columns(ts=T0 + pl.duration(milliseconds=(t * 1000).round().cast(pl.Int64)))
        .with_columns(
            **{
                name: value if isinstance(value, pl.Expr) else pl.lit(value)
                for name, value in ({"cluster": "lab", "node": "n1"} | columns).items()
            }
        )
        .drop("t")
    )


def events(*rows):
    """Each is (seconds, kind, other columns)."""
    return pl.DataFrame(
        [
            {"ts": at(second), "cluster": "lab", "node": "n1", "kind": kind} | more
            for second, kind, more in rows
        ]
    )


def diagnose(settings=None, **tables):
    """The features, and the findings in order of their start."""
    diagnosis = Diagnosis(settings or Settings())
    frames = {
        name: pl.concat(rows, how="diagonal_relaxed") if isinstance(rows, list) else rows
        for name, rows in tables.items()
    }
    outputs = [diagnosis.feed(frames), diagnosis.finish(revision=1)]
    features = [output["features"] for output in outputs if "features" in output]
    found = [row | {"evidence": json.loads(row["evidence"])} for row in outputs[1]["findings"].to_dicts()]
    return pl.concat(features) if features else None, found


def findings(settings=None, **tables):
    return diagnose(settings, **tables)[1]


def kinds(**tables):
    return [(finding["kind"], finding["severity"]) for finding in findings(**tables)]
