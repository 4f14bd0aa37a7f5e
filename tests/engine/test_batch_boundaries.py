"""However the input is cut, and wherever state is saved and loaded, the results are the same."""

import random
from datetime import UTC, datetime
from functools import cache
from itertools import pairwise

import msgspec
import polars as pl
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from gpulens_core import wire
from gpulens_core.settings import Settings
from gpulens_core.settings.detectors import DetectorSettings, Idle
from gpulens_pipeline.offline import Diagnosis
from gpulens_producers.simulator import Fault, Scenario, Simulator
from gpulens_producers.simulator.causes import KINDS
from support.stages import START_S, message, records, run_stages, steady

SECONDS = 900
BY_RULE = [kind for kind in KINDS if kind != "anomaly"]  # tests/learning cuts a log that has a model
SETTINGS = Settings(detectors=DetectorSettings(idle=Idle(hold_s=200)))
examples = settings(derandomize=True, deadline=None, database=None, phases=[Phase.generate])


@cache
def troubled_log():
    """Every kind of fault, over a network that repeats, delays and garbles, and a clock that jumps."""
    faults = tuple(Fault(kind, start_s=200, duration_s=350, strength=1) for kind in BY_RULE)
    start = datetime.fromtimestamp(START_S, UTC)
    simulator = Simulator(
        Scenario(seed=1, gpus=8 * Scenario.nodes_needed(faults), faults=faults, start=start, interval_s=2.5)
    )
    chance = random.Random(1)
    timeline = []
    for each in simulator.messages(SECONDS):
        sent_s = each.ts / 1e6 - START_S
        timeline.append((sent_s + (25 if chance.random() < 0.01 else 0), each))
        if chance.random() < 0.02:
            timeline.append((sent_s + 7, chance.choice([each, wire.Tick(), wire.encode(each)[:-9]])))
    heat = {"utilization_pct": 100, "clock_reasons": 0x20}
    timeline += steady(0, 300, node="jumper", values=heat)
    timeline += [(s, message(s // 5, s - 7200, "jumper", values=heat)) for s in range(305, 500, 5)]
    last = timeline.pop()
    timeline.append((last[0], msgspec.structs.replace(last[1], closing=True)))
    return records(timeline)


@cache
def uncut():
    return run_stages(troubled_log(), settings=SETTINGS)


def assert_same(left, right):
    assert_frame_equal(left["events"], right["events"], check_exact=True)
    for table in ("gpu_samples", "host_samples", "cgroup_samples"):
        # A step groups its samples by node, as a commit does. Each node's keep their order.
        by_node = (each[table].sort("node", maintain_order=True) for each in (left, right))
        assert_frame_equal(*by_node, check_exact=True)
    key = ["node", "gpu", "ts"]
    assert_frame_equal(left["features"].sort(key), right["features"].sort(key), rel_tol=1e-9, abs_tol=1e-6)
    assert_frame_equal(left["findings"], right["findings"], check_exact=True)


def test_the_log_exercises_every_kind_and_mishap():
    result = uncut()
    assert set(result["findings"]["kind"]) == set(BY_RULE)
    assert 0 < result["findings"]["end"].null_count() < result["findings"].height
    assert result["gpu_samples"]["late"].any()
    assert "message_rejected" in result["events"]["kind"]


@settings(examples, max_examples=3)
@given(st.randoms(use_true_random=False), st.integers(2, 16))
def test_cuts_between_messages_change_nothing(chance, count):
    log = troubled_log()
    cuts = random.Random(chance.getrandbits(32) + count).sample(range(len(log)), count)
    assert_same(run_stages(log, cuts, SETTINGS), uncut())


def test_a_cut_about_every_window_changes_nothing():
    log = troubled_log()
    per_window = 10 * len(log) // SECONDS
    assert_same(run_stages(log, range(0, len(log), per_window + 1), SETTINGS), uncut())


@cache
def diagnosed_in_slices(edges_s):
    stored = {name: uncut()[name] for name in ("gpu_samples", "host_samples", "cgroup_samples", "events")}
    diagnosis = Diagnosis(SETTINGS)
    second = pl.col("ts").dt.epoch("ms") / 1000 - START_S
    edges = [-1e9, *sorted(edges_s), 1e9]
    outputs = [
        diagnosis.feed({name: rows.filter(second >= low, second < high) for name, rows in stored.items()})
        for low, high in pairwise(edges)
    ]
    outputs.append(diagnosis.finish(revision=0))
    features = pl.concat(output["features"] for output in outputs if "features" in output)
    return features.sort("node", "gpu", "ts"), outputs[-1]["findings"]


@settings(examples, max_examples=4)
@given(st.lists(st.floats(1, SECONDS), min_size=3, max_size=8, unique=True))
def test_slices_of_a_log_change_nothing(edges_s):
    (features, findings), (whole_features, whole_findings) = map(diagnosed_in_slices, (tuple(edges_s), ()))
    assert_frame_equal(features, whole_features, rel_tol=1e-9, abs_tol=1e-6)
    assert_frame_equal(findings, whole_findings, check_exact=True)
