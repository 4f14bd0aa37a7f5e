"""Cooling that degrades, and corrected memory errors."""

import math
from functools import cache

import pytest

from support.many_nodes import findings_by_node, raised
from support.traces import at, during, events, noise, t, trace

HOUR, DAY = 3600, 86_400
PLACES = (0.045, 0.062, 0.05, 0.058)  # degrees per watt, by place on the board
DECAY_C = 5 * (t / DAY - 1).clip(0)


def board(extra_c=0, room_c=0, power_w=600, own_w=None, gpus=4, seconds=3 * DAY, interval=60, **own):
    """`extra_c`, `own_w` and `own` are GPU 2's, or the only GPU's."""

    def card(gpu):
        odd = gpu == min(2, gpus - 1)
        power = (own_w if odd and own_w is not None else power_w) + noise(5)
        heat = 29 + room_c + 2 * (t * 2 * math.pi / DAY).sin() + PLACES[gpu] * power + noise(1.5 - gpu)
        readings = {"power_w": power, "temperature_c": heat + (extra_c if odd else 0), "clock_reasons": 0}
        busy = {"utilization_pct": (power > 150) * 100, "temperature_limit_c": 87}
        return trace(seconds, interval, gpu=gpu, **readings | busy | (own if odd else {}))

    return {"gpu_samples": [card(gpu) for gpu in range(gpus)]}


def short(**changes):
    return board(seconds=8 * HOUR, **changes)


def later(value, before=0):
    return during(6 * HOUR, DAY, value, before)


def counter(count, busy=100, seconds=4 * HOUR):
    return {"gpu_samples": trace(seconds, 30, gpu=0, utilization_pct=busy, ecc_corrected_count=count)}


SOUND = {
    "a warm room": short(room_c=later(12)),
    "a heavier job": short(power_w=later(690, 350)),
    "a heavier job on one GPU": short(own_w=later(690, 300)),
    "a lighter job on one GPU, with slower fans": short(own_w=later(350, 690), extra_c=later(7)),
    "neighbours that begin to work": short(power_w=later(600, 100), own_w=600, extra_c=later(8)),
    "a lighter job in a warm room": short(own_w=later(400, 690), room_c=later(8)),
    "a hot spell of five minutes": short(extra_c=during(6 * HOUR, 6 * HOUR + 300, 12, 0)),
    "a lone GPU in a warm room": short(gpus=1, room_c=later(12)),
    "a count from long ago": counter(50_000),
    "a rare corrected error": counter(t // 1200),
    "one burst of errors": counter(during(0, HOUR, 0, 900)),
    "a counter that is reset": counter(during(0, HOUR, 50_000, 0) + t // 3000),
}
STORM = (t - HOUR).clip(0, 600) * 4647
FAILING = {
    "decay": board(DECAY_C),
    "decay under changing jobs": board(DECAY_C, power_w=450 + t // 5000 % 3 * 100),
    "sudden": short(extra_c=later(25), clock_reasons=(t > 6 * HOUR + 120) * 0x20),
    "repaired": short(extra_c=during(5 * HOUR, 6 * HOUR, 12, 0)),
    "rising": counter(((t - HOUR).clip(0) / 400) ** 2 // 1),
    "then idle": counter(STORM, busy=during(0, HOUR + 600, 100, 0)),
    "then idle, and the counter is reset": counter(
        STORM * (t < 2 * HOUR), busy=during(0, HOUR + 600, 100, 0)
    ),
    "then sound": counter(STORM),
    "then reset": counter(during(0, 5000, STORM, t // 6000))
    | {"events": events((5000, "gpu_reset", {"gpu": 0}))},
}


@cache
def found():
    return findings_by_node(SOUND | FAILING)


def test_sound_hardware_raises_nothing():
    assert [name for name in SOUND if found()[name]] == []


@pytest.mark.parametrize("name", ["decay", "decay under changing jobs"])
def test_cooling_that_degrades_is_found_before_it_throttles(name):
    (finding,) = found()[name]
    assert (finding["kind"], finding["severity"], finding["gpus"]) == ("hardware_fault", "warning", [2])
    assert (finding["evidence"]["early_warning"], finding["end"]) == ("cooling", None)
    assert finding["evidence"]["excess_heat_c"] == pytest.approx(10, abs=1.5)
    assert at(DAY) < finding["detected"] < at(2.3 * DAY)


def test_it_says_how_long_until_it_throttles():
    (finding,) = found()["decay"]
    assert finding["evidence"]["throttles_in_s"] == pytest.approx((87 - 69) / 5 * DAY, rel=0.25)
    assert "throttles in about" in finding["summary"]


def test_a_sudden_failure_is_thermal_throttling_alone():
    assert [kind for kind, _ in raised(found()["sudden"])] == ["thermal_throttling"]


def test_a_repair_ends_the_warning():
    (finding,) = found()["repaired"]
    assert at(6 * HOUR) < finding["end"] < at(6.3 * HOUR)


def test_corrected_errors_that_rise_are_a_warning():
    (finding,) = found()["rising"]
    assert (finding["severity"], finding["evidence"]["early_warning"]) == ("warning", "corrected_errors")


@pytest.mark.parametrize(
    ("name", "end"),
    [
        ("then idle", None),
        ("then idle, and the counter is reset", None),
        ("then sound", at(2 * HOUR + 600)),
        ("then reset", at(5000)),
    ],
)
def test_only_a_reset_or_sound_work_ends_corrected_errors(name, end):
    (finding,) = found()[name]
    assert (finding["severity"], finding["end"]) == ("warning", end)
    assert "about 4,647 a second under load" in finding["summary"]
