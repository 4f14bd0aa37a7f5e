"""What takes hours to show does not depend on where the batches are cut."""

import random
from itertools import pairwise

import polars as pl
from polars.testing import assert_frame_equal

from gpulens_core.settings import Settings
from gpulens_pipeline.offline import Diagnosis
from support.many_nodes import tables_of
from support.traces import GIB, at, during, noise, t, trace

SECONDS = 7200


def card(gpu=0, interval=30, **columns):
    usual = {"utilization_pct": 100, "power_w": 600 + noise(9), "job": "train", "run_id": "r"}
    return trace(SECONDS, interval, gpu=gpu, **usual | columns)


def slow_faults():
    heat = [card(gpu, temperature_c=60 + noise(1) + (gpu == 1) * (t / 300 - 6).clip(0)) for gpu in range(3)]
    leak = trace(
        SECONDS,
        30,
        run_id="r",
        memory_limit_bytes=90 * GIB,
        memory_unreclaimable_bytes=GIB * (t / 60 - 40).clip(9),
    )
    busy = during(0, 900, 1, t % 900 == 0)
    return tables_of(
        {
            "cooling": {"gpu_samples": heat},
            # These columns appear only in some slices.
            "errors": {"gpu_samples": card(ecc_corrected_count=during(2000, 5000, t // 9, None))},
            "leak": {"gpu_samples": card(), "cgroup_samples": leak.filter(pl.col("ts") > at(2000))},
            "idle": {"gpu_samples": card(utilization_pct=100 * busy, power_w=120 + 400 * busy + noise(1))},
            "starved": {
                "gpu_samples": card(interval=3, utilization_pct=during(0, 900, 100, (t % 15 == 0) * 100))
            },
        }
    )


def findings_in_slices(tables, edges_s):
    diagnosis = Diagnosis(Settings())
    for low, high in pairwise([0, *edges_s, SECONDS]):
        within = pl.col("ts").is_between(at(low), at(high), closed="left")
        diagnosis.feed({name: rows.filter(within) for name, rows in tables.items()})
    return diagnosis.finish(revision=0)["findings"].sort("node")


def test_cuts_change_no_finding():
    tables = slow_faults()
    whole = findings_in_slices(tables, [])
    assert whole["node"].to_list() == ["cooling", "errors", "idle", "leak", "starved"]
    edges_s = sorted(random.Random(1).sample(range(SECONDS), 6))
    assert_frame_equal(findings_in_slices(tables, edges_s), whole)
