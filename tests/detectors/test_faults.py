"""Xids, memory errors, links and frozen readings."""

import pytest

from gpulens_detectors.coverage import unmade_checks
from support.traces import at, during, events, findings, kinds, t, trace


def xid(second, code, gpu=0, **more):
    return second, "xid", {"code": code, "gpu": gpu} | more


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        (79, [("hardware_fault", "critical")]),
        (119, [("hardware_fault", "critical")]),
        (94, [("hardware_fault", "warning")]),
        (31, [("application_fault", "warning")]),
        (999, [("hardware_fault", "info")]),
        (45, []),
    ],
)
def test_xids_are_graded_by_code(code, expected):
    assert kinds(events=events(xid(0, code))) == expected


def test_one_gpus_xids_and_counters_are_one_incident_told_by_the_worst():
    counters = trace(100, gpu=0, ecc_uncorrected_count=during(0, 20, 0, 1), remap_pending=during(0, 20, 0, 1))
    (finding,) = findings(gpu_samples=counters, events=events(xid(20, 63), xid(21, 48), xid(22, 45)))
    assert (finding["severity"], finding["start"], finding["evidence"]["xid"]) == ("critical", at(20), 48)


def test_a_reset_ends_only_that_gpus_fault():
    found = findings(events=events(xid(0, 119), xid(1, 119, gpu=1), (5000, "gpu_reset", {"gpu": 1})))
    assert [(finding["gpu"], finding["end"]) for finding in found] == [(0, None), (1, at(5000))]


def test_a_fault_after_a_reboot_is_a_new_incident():
    found = findings(events=events(xid(0, 79), (100, "reboot", {}), xid(200, 79)))
    assert [(finding["start"], finding["end"]) for finding in found] == [(at(0), at(100)), (at(200), None)]


def test_an_ecc_error_stays_open_until_the_counter_is_cleared():
    (finding,) = findings(gpu_samples=trace(3000, gpu=0, ecc_uncorrected_count=during(100, 2000, 2, 0)))
    assert (finding["start"], finding["end"]) == (at(100), at(2000))


def test_a_link_counts_only_under_load():
    link = {"gpu": 0, "pcie_generation": during(200, 600, 3, 5), "pcie_generation_max": 5}
    assert findings(gpu_samples=trace(900, utilization_pct=during(200, 600, 0, 100), **link)) == []
    (finding,) = findings(gpu_samples=trace(900, utilization_pct=100, **link))
    assert (finding["severity"], finding["start"], finding["end"]) == ("warning", at(200), at(600))
    assert "PCIe generation 3 instead of 5" in finding["summary"]


def test_a_narrow_link_is_a_warning_only_where_its_peers_are_wide():
    def card(gpu, lanes):
        return trace(200, gpu=gpu, utilization_pct=100, pcie_lanes=lanes, pcie_lanes_max=16)

    assert kinds(gpu_samples=card(0, 8)) == [("hardware_fault", "info")]
    assert kinds(gpu_samples=[card(0, 8), card(1, 16), card(2, 16)]) == [("hardware_fault", "warning")]


def test_frozen_readings_are_a_gap_and_an_idle_gpus_are_not():
    still = {"gpu": 0, "temperature_c": 70, "power_w": during(100, 1000, 251.3, 250 + t % 3)}
    (finding,) = findings(gpu_samples=trace(1100, utilization_pct=90, **still))
    assert (finding["kind"], finding["end"]) == ("telemetry_gap", at(1000))
    assert findings(gpu_samples=trace(1100, utilization_pct=0, **still)) == []


def test_a_jobs_name_stays_on_one_line():
    (finding,) = findings(events=events(xid(0, 31, job="a\nb\x1b[2J{x}", run_id="r")))
    assert finding["job"] == "a\nb\x1b[2J{x}"
    assert r"(job a\nb\x1b[2J{x})" in finding["summary"]


def test_unmade_checks_name_what_is_missing():
    checks = {check.kind: check.metrics for check in unmade_checks({"utilization_pct", "temperature_c"})}
    assert checks["thermal_throttling"] == ("sm_clock_mhz", "clock_reasons")
    assert "gpu_starvation" not in checks
    assert "thermal_throttling" not in {check.kind for check in unmade_checks({"clock_reasons"})}
