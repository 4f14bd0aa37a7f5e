"""Findings against the simulator's ground truth."""

from datetime import UTC, datetime, timedelta

import pytest

from gpulens_producers.simulator import Fault, Scenario, Simulator
from gpulens_producers.simulator.causes import CAUSES
from gpulens_producers.simulator.demo import HISTORY_S, demo_scenario
from support.ground_truth import diagnose, explains, mismatches

EVERY_FAULT = tuple(Fault(cause.kind, cause.name, start_s=300, duration_s=660) for cause in CAUSES)
BARE = {"clock_flags": False, "psi": False}


@pytest.mark.parametrize(("seed", "options"), [(0, {}), (1, {}), (2, BARE), (3, {"interval_s": 10})])
def test_each_fault_is_one_finding_that_ends_after_it(seed, options):
    simulator = Simulator(Scenario(seed, 8 * len(EVERY_FAULT), EVERY_FAULT, **options))
    findings = diagnose(simulator, 1800)
    assert mismatches(simulator.truth, findings) == []
    for truth in simulator.truth:
        (finding,) = (finding for finding in findings if explains(truth, finding))
        assert finding["simulated"]
        assert finding["end"] is not None, truth.cause
        assert abs(finding["end"] - truth.end) <= timedelta(seconds=120), truth.cause


@pytest.mark.parametrize(
    ("seed", "options", "seconds"),
    [(0, {}, 3600), (1, {}, 3600), (2, BARE, 3600), (3, {"interval_s": 10}, 14_400)],
)
def test_a_healthy_cluster_raises_no_warning(seed, options, seconds):
    assert mismatches([], diagnose(Simulator(Scenario(seed, **options)), seconds)) == []


@pytest.mark.parametrize("second", [0, 7])
def test_the_demo_s_findings_are_its_faults_wherever_the_windows_fall(second):
    simulator = Simulator(demo_scenario("demo", datetime(2026, 1, 1, 0, 10, second, tzinfo=UTC)))
    findings = diagnose(simulator, HISTORY_S)
    assert mismatches(simulator.truth, findings) == []
    assert {finding["kind"]: finding["end"] is None for finding in findings} == {
        "host_memory_pressure": False,
        "io_contention": False,
        "thermal_throttling": True,
        "gpu_memory_pressure": True,
        "cpu_contention": True,
    }
    named = [finding for finding in findings if finding["kind"].endswith("_contention")]
    culprits = [truth.culprit for truth in simulator.truth if truth.culprit]
    assert len(culprits) == 2
    assert all(any(culprit in finding["summary"] for finding in named) for culprit in culprits)
