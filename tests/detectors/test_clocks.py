"""Thermal throttling and clock slowdowns, and what only looks like them."""

import polars as pl
import pytest

from support.traces import at, during, findings, kinds, noise, t, trace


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


@pytest.mark.parametrize("interval", [1, 5, 10])
def test_a_hot_card_with_noisy_power_at_its_cap_is_not_throttled(interval):
    warming = 1 - (-t / 150).exp()
    hot = {"temperature_c": 40 + 40 * warming, "sm_clock_mhz": 1200 - 300 * warming}
    assert findings(gpu_samples=gpu(7200, interval, power_w=67 + noise(5), power_limit_w=70, **hot)) == []


def test_lowering_the_power_limit_of_a_hot_card_is_not_throttling():
    lowered = {"power_w": during(0, 300, 349, 279) + noise(1), "power_limit_w": during(0, 300, 350, 280)}
    hot = {"temperature_c": during(0, 100, 60, 82), "sm_clock_mhz": during(0, 300, 1800, 1500)}
    assert findings(gpu_samples=gpu(**lowered, **hot)) == []


def test_an_earlier_and_hotter_load_hides_no_throttling():
    samples = gpu(
        1800,
        utilization_pct=during(300, 600, 0, 100),
        temperature_c=during(0, 300, 95, during(300, 800, 60, 83)),
        sm_clock_mhz=during(0, 800, 1800, 1700),
        power_w=during(0, 800, 300, 270) + noise(2),
    )
    assert [finding["start"] for finding in findings(gpu_samples=samples)] == [at(800)]


def test_with_nothing_to_compare_with_the_loss_is_unknown():
    (finding,) = findings(gpu_samples=gpu(temperature_c=84, sm_clock_max_mhz=3105, clock_reasons=0x20))
    assert (finding["severity"], finding["lost_gpu_seconds"]) == ("warning", None)


def test_a_flag_on_a_cold_gpu_is_only_a_note():
    samples = gpu(utilization_pct=20, temperature_c=45, sm_clock_mhz=210, clock_reasons=0x24)
    assert kinds(gpu_samples=samples) == [("thermal_throttling", "info")]


def test_a_hardware_slowdown_on_a_hot_gpu_is_heat_where_the_log_has_no_flag_for_that():
    samples = throttled(clock_reasons=during(200, 500, 0x8, 0), clock_reasons_known=0xC)
    assert kinds(gpu_samples=samples) == [("thermal_throttling", "warning")]


@pytest.mark.parametrize(
    "card",
    [
        pytest.param({"sm_clock_mhz": 900, "sm_clock_max_mhz": 3105, "power_w": 45}, id="a laptop"),
        pytest.param({"sm_clock_mhz": during(0, 3, 1590, 735), "power_w": 69}, id="70 W in a cold aisle"),
        pytest.param({"sm_clock_mhz": during(0, 300, 1410, 600), "power_w": 149}, id="a lowered limit"),
    ],
)
def test_a_low_cap_on_a_cool_card_is_no_slowdown(card):
    samples = gpu(temperature_c=45, clock_reasons=0x4, memory_busy_pct=50 + noise(5), **card)
    assert findings(gpu_samples=samples) == []


def test_a_gpu_that_was_always_slow_is_compared_with_its_like():
    cards = [gpu(gpu=n, gpu_model="H100", sm_clock_mhz=495 if n == 2 else 1980) for n in range(4)]
    (finding,) = findings(gpu_samples=cards)
    assert (finding["kind"], finding["gpus"], finding["lost_gpu_seconds"]) == ("clock_slowdown", [2], 675)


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
