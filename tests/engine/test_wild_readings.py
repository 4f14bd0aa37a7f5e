"""Readings that are each possible, but absurd together, stop neither stage."""

import json
import math

import numpy as np
import polars as pl

from gpulens_core.metrics import METRICS
from support.traces import diagnose, trace

SAMPLES, PHASE = 96, 12
JOBS, SIZE = 40, 4


def wild(rng, table, **labels):
    """Each metric jumps, phase by phase, between its extremes, ordinary values and nothing."""
    columns = {}
    for metric in METRICS[table]:
        low, high = metric.range
        choices = np.clip([low, low, high, 1, 30, 100, 100, 700, 1e9, np.nan], low, high)
        columns[metric.name] = rng.choice(choices, SAMPLES // PHASE).repeat(PHASE)
    return trace(SAMPLES * 10, 10, **labels).hstack(pl.DataFrame(columns).fill_nan(None))


def job(rng, name):
    """Its GPUs agree but for one, since gangs are judged only where most do."""
    owner = {"job": name, "run_id": name}
    most, odd = (wild(rng, "gpu_samples", **owner) for _ in range(2))
    gpus = [
        (most if rank else odd).with_columns(
            node=pl.lit(f"{name}-{rank % 2}"), gpu=rank, memory_used_bytes=1e10
        )
        for rank in range(SIZE)
    ]
    return (
        gpus,
        wild(rng, "host_samples", node=f"{name}-0"),
        wild(rng, "cgroup_samples", node=f"{name}-0", **owner),
    )


def test_findings_stay_finite():
    rng = np.random.default_rng(0)
    gpus, hosts, cgroups = zip(*(job(rng, f"job{number}") for number in range(JOBS)), strict=True)
    _, found = diagnose(
        gpu_samples=[rows for each in gpus for rows in each], host_samples=[*hosts], cgroup_samples=[*cgroups]
    )
    assert len({finding["kind"] for finding in found}) >= 8
    for finding in found:
        assert 0 <= (finding["lost_gpu_seconds"] or 0) < math.inf, finding
        assert "null" not in json.dumps(finding["evidence"]), finding
        assert not {"nan", "inf", "nan%", "inf%"} & set(finding["summary"].split()), finding
