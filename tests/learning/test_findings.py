"""Models as inputs of the pipeline, and the findings that come of them."""

import json
import random
from datetime import UTC, datetime
from functools import cache

import msgspec
from polars.testing import assert_frame_equal

from gpulens_core import wire
from gpulens_core.settings import load_settings
from gpulens_core.settings.anomaly import Anomaly
from gpulens_core.store.models import TimedModel
from gpulens_pipeline.learning.learn import learn
from gpulens_pipeline.learning.record import decode_record, encode_record, models_of
from gpulens_pipeline.offline import Diagnosis
from support.fleet import from_second, history, node, toy_record
from support.stages import START_S, records, run_stages

SECONDS = 900
SLOW_MEMORY = from_second(200, memory_clock_mhz=1600)


def settings(**anomaly):
    return load_settings(
        flags={f"detectors.anomaly.{key}": value for key, value in anomaly.items()}, environ={}
    )


def scaled(name, factor, start_s=0, only_gpu=None):
    return lambda second, gpu, values: (
        {name: values[name] * factor} if second >= start_s and only_gpu in (None, gpu) else {}
    )


@cache
def troubled_log():
    return records(
        [
            (0, toy_record()),
            (450, toy_record()),
            (500, wire.Learned(b"damaged")),
            *node("healthy", SECONDS, gpus=4),
            *node("new-work", SECONDS, scaled("power_w", 1.6), work=0.1),
            *node("new-phase", SECONDS, from_second(300, sm_active_pct=85, power_w=560)),
            *node("brief", SECONDS, lambda s, *_: {"memory_clock_mhz": 1600} if 200 <= s < 440 else {}),
            *node("simulated", SECONDS, SLOW_MEMORY, simulated=True),
            *node("braked", SECONDS, from_second(200, memory_clock_mhz=1600, clock_reasons=0x88)),
            *node("clock-a", SECONDS, SLOW_MEMORY, gpus=2, run="wide"),
            *node("clock-b", SECONDS, from_second(400, memory_clock_mhz=1600), gpus=2, run="wide"),
            *node("replays", SECONDS, lambda s, *_: {"pcie_replay_count": 2 * max(s - 200, 0)}),
            *node("rise", SECONDS, scaled("power_w", 1.3, 300)),
            *node("odd-one", SECONDS, scaled("power_w", 1.3, only_gpu=2), gpus=4),
        ]
    )


@cache
def uncut():
    return run_stages(troubled_log())


def anomalies(result):
    found = result["findings"].filter(kind="anomaly").to_dicts()
    return {",".join(row["nodes"]): row | {"evidence": json.loads(row["evidence"])} for row in found}


def test_each_departure_is_one_warning_per_run_and_nothing_else_is():
    found = anomalies(uncut())
    assert {nodes: row["evidence"]["oddest"] for nodes, row in found.items()} == {
        "clock-a,clock-b": "memory_clock_mhz",
        "replays": "pcie_replays_per_s",
        "rise": "power_rise_pct",
        "odd-one": "power_above_peers_pct",
    }
    assert {(row["severity"], row["evidence"]["cause_known"]) for row in found.values()} == {
        ("warning", False)
    }
    assert found["odd-one"]["gpus"] == [2]
    assert uncut()["findings"].filter(node="braked")["kind"].to_list() == ["clock_slowdown"]


def test_a_finding_gives_what_stood_out_against_what_was_expected():
    finding = anomalies(uncut())["clock-a,clock-b"]
    assert "the memory clock is 1,600 MHz where this model runs at 2,600 MHz" in finding["summary"]
    evidence = finding["evidence"]
    assert (evidence["memory_clock_mhz"], evidence["expected_memory_clock_mhz"]) == (1600, 2600)
    assert "power_w" not in evidence


def test_a_bad_model_is_counted_and_the_last_good_one_stays():
    (detail,) = uncut()["events"].filter(kind="message_rejected")["detail"]
    assert "bad models" in detail
    assert anomalies(uncut())["rise"]["end"] is None


def test_cuts_and_restarts_change_nothing():
    log = troubled_log()
    alone = [
        index + step for index, record in enumerate(log) if record.value == toy_record() for step in (0, 1)
    ]
    cuts = [*alone[2:], *random.Random(1).sample(range(len(log)), 1)]
    assert_frame_equal(run_stages(log, cuts)["findings"], uncut()["findings"], check_exact=True)


def span_s(finding):
    return finding["start"].timestamp() - START_S, finding["evidence"]["observed_s"]


def test_a_model_applies_to_the_windows_that_close_after_it_live_and_offline():
    after_update = learn(history(memory_clock_mhz=1600), Anomaly())
    timeline = node("n", SECONDS, from_second(0, memory_clock_mhz=1600))
    live = run_stages(records([*timeline, (105, toy_record()), (605, after_update)]))
    assert span_s(anomalies(live)["n"]) == (100, 500)

    times = (datetime.fromtimestamp(START_S + second, UTC) for second in (615, 115))
    diagnosis = Diagnosis(settings(), list(map(TimedModel, times, (after_update, toy_record()))))
    for samples in live["gpu_samples"].iter_slices(35):
        diagnosis.feed({"gpu_samples": samples})
    assert span_s(anomalies(diagnosis.finish(revision=0))["n"]) == (100, 500)


def test_with_no_model_or_turned_off_it_is_silent():
    timeline = node("n", SECONDS, SLOW_MEMORY)
    unlearned = run_stages(records(timeline))
    assert not anomalies(unlearned)
    assert not [name for name in unlearned["state"] if "learned" in name]
    assert not anomalies(
        run_stages(records([(0, toy_record()), *timeline]), settings=settings(enabled=False))
    )


def test_a_valid_but_absurd_model_stops_nothing():
    (model,) = models_of(decode_record(toy_record()))
    absurd = [msgspec.structs.replace(each, level=1e29, spread=1e-29) for each in model.relations]
    record = encode_record([msgspec.structs.replace(model, relations=absurd)])
    assert list(anomalies(run_stages(records([(0, record), *node("n", 400)])))) == ["n"]


def updated_fleet(nodes, every_s, seconds):
    """A driver update lowers the memory clock and warms the memory of one node after another."""
    changed = {"memory_clock_mhz": 2000, "memory_temperature_c": 80}
    return [
        entry
        for index in range(nodes)
        for entry in node(f"n{index:02}", seconds, from_second(100 + index * every_s, **changed))
    ]


def test_a_fleet_that_changes_at_once_is_one_finding():
    (finding,) = anomalies(run_stages(records([(0, toy_record()), *updated_fleet(20, 0, 500)]))).values()
    assert (len(finding["nodes"]), finding["severity"]) == (20, "warning")


def test_the_budget_holds_through_a_rolling_update_however_it_is_cut():
    record = msgspec.structs.replace(decode_record(toy_record()), partitions=4)
    log = records([(0, record), *updated_fleet(12, 70, 1300)])
    result = run_stages(log)
    *warnings, rest = anomalies(result).values()
    assert [(row["nodes"], row["severity"]) for row in warnings] == [
        (["n00"], "warning"),
        (["n01"], "warning"),
    ]
    assert (len(rest["nodes"]), rest["severity"], rest["evidence"]["over_budget"]) == (10, "info", True)
    assert_frame_equal(run_stages(log, [700])["findings"], result["findings"], check_exact=True)


def test_the_budget_refills_with_the_gpu_time_that_is_watched():
    """At this budget a warning costs a GPU-day, which 96 GPUs make in 15 minutes."""
    timeline = [(0, toy_record()), *node("bulk", 1500, gpus=93)]
    for name, start_s in (("first", 0), ("too-soon", 700), ("later", 1000)):
        change = {"memory_temperature_c": 90} if name == "too-soon" else {"memory_clock_mhz": 1600}
        timeline += node(name, 1500, from_second(start_s, **change))
    found = anomalies(
        run_stages(records(timeline), settings=settings(budget_per_1000_gpu_days=1000, burst=1))
    )
    assert {name: row["severity"] for name, row in found.items()} == {
        "first": "warning",
        "too-soon": "info",
        "later": "warning",
    }
