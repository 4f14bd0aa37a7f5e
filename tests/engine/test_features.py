"""Features have the values that their definitions give."""

import polars as pl
import pytest

from gpulens_core.feature_columns import FEATURE_DOCS
from gpulens_core.settings import Settings
from gpulens_pipeline.offline import Diagnosis
from support.traces import GIB, diagnose, during, t, trace


def last(**tables):
    return diagnose(**tables)[0].sort("ts", "gpu").row(-1, named=True)


@pytest.mark.parametrize("interval", [0.01, 1, 3, 7, 10, 15, 60])
def test_windows_stand_for_the_time_sampled_at_any_interval(interval):
    features, _ = diagnose(gpu_samples=trace(600, interval, power_w=100))
    assert features["sampled_s"].sum() == pytest.approx(600, abs=max(interval, 1))
    assert features["energy_used_j"].sum() == pytest.approx(features["sampled_s"].sum() * 100)


def test_shared_timestamps_and_holes_add_no_time():
    samples = trace(100, power_w=100)
    holed = pl.concat([samples[:21], samples[:21], samples[69:]])
    features, _ = diagnose(gpu_samples=holed)
    assert features["sampled_s"].sum() == 52


@pytest.mark.parametrize(
    ("metric", "value"),
    [
        ("temperature_c", 345),
        ("temperature_c", 9223372036854776000.0),
        ("memory_temperature_c", 0),
        ("utilization_pct", 2619),
        ("power_w", 140737488355328.0),
        ("ecc_uncorrected_count", 2147483632),
        ("memory_used_bytes", float("inf")),
    ],
)
def test_an_impossible_value_is_null_and_named(metric, value):
    stored = Diagnosis(Settings()).feed({"gpu_samples": trace(2, **{metric: during(0, 1, value, 50.0)})})
    assert stored["gpu_samples"].select(metric, "invalid").rows() == [(None, metric), (50, None)]


def test_what_was_not_measured_stays_null():
    row = last(gpu_samples=trace(60, temperature_c=40))
    known = {name for name in FEATURE_DOCS if row[name] is not None}
    assert known == {"temperature_c", "temperature_max_c", "sampled_s", "sampled_pct"}


def test_clock_loss_is_against_the_gpus_own_cool_clock():
    row = last(
        gpu_samples=trace(
            300,
            utilization_pct=100,
            temperature_c=during(0, 100, 60, 85),
            temperature_limit_c=87,
            sm_clock_mhz=during(0, 100, 1600, 1200),
            sm_clock_max_mhz=1980,
            clock_reasons=pl.when((t >= 100) & (t % 10 < 3)).then(0x20).otherwise(0x4),
        )
    )
    assert (row["cool_clock_mhz"], row["clock_loss_pct"]) == pytest.approx((1600, 25))
    assert row["thermal_margin_c"] == 2
    assert (row["throttled_thermal_pct"], row["throttled_power_cap_pct"]) == (30, 70)


def test_a_reason_that_the_source_does_not_report_is_unknown():
    row = last(gpu_samples=trace(20, clock_reasons=0, clock_reasons_known=0x4))
    assert (row["throttled_power_cap_pct"], row["throttled_thermal_pct"]) == (0, None)


def test_time_to_exhaustion_ignores_the_climb_at_start_up():
    used = pl.when(t < 20).then(t * 2 * GIB).otherwise(40 * GIB + (t - 20) * GIB / 100)
    row = last(
        gpu_samples=trace(420, utilization_pct=95, memory_used_bytes=used, memory_total_bytes=80 * GIB)
    )
    assert row["memory_growth_bytes_per_s"] == pytest.approx(GIB / 100, rel=0.01)
    assert row["memory_exhaustion_s"] == pytest.approx(3600, rel=0.01)


def test_waiting_lines_up_with_the_layer_that_stalls():
    stalled = t // 30 % 2
    row = last(
        gpu_samples=trace(300, utilization_pct=100 - 60 * stalled, run_id="r"),
        host_samples=trace(300, io_pressure_pct=5, cpu_pressure_pct=20 - 10 * stalled, memory_pressure_pct=0),
        cgroup_samples=trace(300, run_id="r", io_pressure_pct=50 * stalled),
    )
    assert (row["wait_pct"], row["host_io_pressure_pct"], row["io_stall_pct"]) == (60, 5, 50)
    assert (row["wait_io_correlation"], row["wait_cpu_correlation"]) == pytest.approx((1, -1))
    assert row["wait_memory_correlation"] is None


def test_peers_are_the_gpus_of_the_same_run():
    heat = {0: ("a", 60), 1: ("a", 62), 2: ("a", 80), 3: ("b", 30)}
    gpus = [trace(10, gpu=gpu, run_id=run, temperature_c=degrees) for gpu, (run, degrees) in heat.items()]
    assert diagnose(gpu_samples=gpus)[0].sort("gpu")["peer_temperature_gap_c"].to_list() == [-2, 0, 18, None]


def test_a_node_without_gpus_has_features_of_its_own():
    row = last(host_samples=trace(20, cpu_busy_pct=50))
    assert (row["gpu"], row["host_cpu_busy_pct"], row["sampled_pct"]) == (None, 50, 100)
