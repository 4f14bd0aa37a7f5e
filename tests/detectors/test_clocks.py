"""Thermal throttling and clock slowdowns, and what only looks like them."""

import polars as pl
import pytest

from support.traces import at, during, findings, kinds, t, trace


def gpu(seconds=900, interval=1.0, **columns):
    healthy = {"gpu": 0, "utilization_pct": 100, "temperature_c": 60, "sm_clock_mhz": 1800, "power_w": 300}
    return trace(seconds, interval, **healthy | {"power_w": 300 + t % 7} | columns)


def throttled(**columns):
    hot = {"temperature_c": during(200, 500, 87, 60), "sm_clock_mhz": during(200, 500, 1620, 1800)}
    return gpu(**hot | {"power_w": during(200, 500, 260, 300)} | columns)


@pytest.mark.parametrize("interval", [0.1, 1, 10])
@pytest.mark.parametrize(
    "flags", [{"clock_reasons": during(200, 500, 0x20, 0)}, {}], ids=["flagged", "inferred"]
)
def test_throttling_has_its_span_and_cost_at_any_interval(interval, flags):
    (finding,) = findings(gpu_samples=throttled(interval=interval, **flags))
    assert (finding["kind"], finding["severity"], finding["start"]) == (
        "thermal_throttling",
        "warning",
        at(200),
    )
    assert finding["end"] == at(500 - interval)
    assert finding["lost_gpu_seconds"] == pytest.approx(30, abs=0.1)
    assert finding["evidence"]["inferred"] == ("inferred" in finding["summary"]) == (not flags)


def test_a_flag_that_flickers_for_an_hour_is_one_incident():
    flicker = pl.when((t >= 100) & (t % 45 < 15) & (t % 2 == 0)).then(0x20).otherwise(0)
    clock = during(0, 100, 1800, 1700)
    samples = gpu(3700, clock_reasons=flicker, temperature_c=during(0, 100, 60, 84), sm_clock_mhz=clock)
    assert kinds(gpu_samples=samples) == [("thermal_throttling", "warning")]


def test_throttling_that_returns_much_later_is_another_incident():
    samples = gpu(2000, clock_reasons=during(100, 200, 0x20, during(1500, 1600, 0x20, 0)))
    assert [finding["start"] for finding in findings(gpu_samples=samples)] == [at(100), at(1500)]


def test_gpus_that_throttle_together_are_one_incident():
    (finding,) = findings(gpu_samples=[throttled(gpu=1), throttled(gpu=3), gpu(gpu=2)])
    assert (finding["gpus"], finding["lost_gpu_seconds"]) == ([1, 3], 60)


def test_a_flag_needs_no_hot_core_and_the_hardware_flag_is_critical():
    samples = throttled(temperature_c=70, memory_temperature_c=96, clock_reasons=during(200, 500, 0x48, 0))
    (finding,) = findings(gpu_samples=samples)
    assert (finding["kind"], finding["severity"]) == ("thermal_throttling", "critical")
    assert "70 °C (memory 96 °C)" in finding["summary"]


def test_a_log_that_begins_throttled_is_judged_against_the_cards_limits():
    samples = gpu(temperature_c=86, sm_clock_mhz=900, sm_clock_max_mhz=1410, power_limit_w=400)
    assert kinds(gpu_samples=samples) == [("thermal_throttling", "critical")]


@pytest.mark.parametrize(
    "samples",
    [
        pytest.param(gpu(temperature_c=88), id="hot at full speed"),
        pytest.param(throttled(power_w=300), id="hot under a power cap"),
        pytest.param(throttled(sm_clock_mhz=1800), id="a lighter load"),
        pytest.param(throttled(clock_reasons=0x4), id="the driver denies heat"),
        pytest.param(throttled(thermal_margin_c=15), id="far from the card's own limit"),
        pytest.param(gpu(utilization_pct=0, sm_clock_mhz=210, clock_reasons=0x21), id="flagged while idle"),
        pytest.param(gpu(interval=60, clock_reasons=during(120, 121, 0xC8, 0)), id="one sample"),
        pytest.param(gpu(clock_reasons=pl.when(t % 60 == 0).then(0x8).otherwise(0)), id="clock changes"),
        pytest.param(
            gpu(sm_clock_mhz=660, sm_clock_max_mhz=1590, clock_reasons=0x4), id="a small card's cap"
        ),
        pytest.param(
            gpu(sm_clock_mhz=500, sm_clock_max_mhz=1980, clock_reasons=0x2), id="clocks set by hand"
        ),
        pytest.param(
            gpu(utilization_pct=None, sm_clock_mhz=during(0, 5, 1410, 210)), id="idle, no utilization"
        ),
    ],
)
def test_look_alikes_raise_nothing(samples):
    assert findings(gpu_samples=samples) == []


@pytest.mark.parametrize("interval", [1, 50])
def test_a_power_brake_is_critical_and_costed(interval):
    braked = {"sm_clock_mhz": during(200, 400, 450, 1800), "clock_reasons": during(200, 400, 0x88, 0)}
    samples = gpu(interval=interval, **braked)
    (finding,) = findings(gpu_samples=samples)
    assert (finding["kind"], finding["severity"]) == ("clock_slowdown", "critical")
    assert finding["lost_gpu_seconds"] == 150
    assert "power brake" in finding["summary"]


def test_a_cool_gpu_at_a_fraction_of_its_clock_is_slow_even_at_its_power_limit():
    samples = gpu(sm_clock_mhz=500, sm_clock_max_mhz=1980, power_limit_w=300, clock_reasons=0x4)
    assert kinds(gpu_samples=samples) == [("clock_slowdown", "warning")]
