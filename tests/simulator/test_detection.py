"""Findings against the simulator's ground truth."""

from datetime import UTC, datetime, timedelta

import pytest

from gpulens_producers.simulator import Fault, Scenario, Simulator
from gpulens_producers.simulator.causes import CAUSES
from gpulens_producers.simulator.demo import HISTORY_S, demo_scenario
from support.ground_truth import diagnose, explains, mismatches

BARE = {"clock_flags": False, "psi": False}
# Anomalies need a model that has learned, and a cooler decays for days: the benchmark has both.
BY_RULE = [cause for cause in CAUSES if cause.kind != "anomaly" and cause.name != "cooling_decay"]
KIND_OF = {cause.name: cause.kind for cause in CAUSES}


def fault(cause, nodes=None, duration_s=660):
    return Fault(KIND_OF[cause], cause, start_s=300, duration_s=duration_s, nodes=nodes)


ON_ONE_NODE = tuple(fault(cause.name) for cause in BY_RULE if cause.nodes == 1 and cause.lasts_s <= 900)
ON_SEVERAL = (
    *(fault(cause.name) for cause in BY_RULE if cause.nodes > 1),
    *(fault(cause, nodes=2) for cause in ("cooling", "disk", "cpu_hog")),
)
# Faults of the network that begin together cannot be told from one, so each is in a cluster of its own.
IN_THREE = [ON_SEVERAL[first::3] for first in range(3)]
SLOW = tuple(fault(cause.name, duration_s=cause.lasts_s) for cause in BY_RULE if cause.lasts_s > 900)


@pytest.mark.parametrize(
    ("faults", "seed", "options"),
    [
        (ON_ONE_NODE, 0, {}),
        (ON_ONE_NODE, 1, {}),
        (ON_ONE_NODE, 2, BARE),
        (ON_ONE_NODE, 3, {"interval_s": 10}),
        *((faults, 4, {"interval_s": 5}) for faults in IN_THREE),
        (SLOW, 5, {"interval_s": 10}),
    ],
)
def test_each_fault_is_one_finding_that_ends_after_it(faults, seed, options):
    simulator = Simulator(Scenario(seed, 8 * Scenario.nodes_needed(faults), faults, **options))
    findings = diagnose(simulator, faults[0].duration_s + 1140)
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
