"""Clusters on which gpulens has been wrong."""

from detection.scenarios import trials
from gpulens_producers.simulator import Simulator
from support.ground_truth import diagnose


def test_full_power_after_a_long_brake_is_not_failing_cooling():
    trial = trials("faults", 3, 10, 1, ["clock_slowdown"])[5]
    findings = diagnose(Simulator(trial.scenario), trial.seconds)
    assert {each["kind"] for each in findings if each["severity"] != "info"} == {"clock_slowdown"}
