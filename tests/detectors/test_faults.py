"""Xids, memory errors, links and frozen readings."""

import polars as pl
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


def test_a_reboot_ends_the_fault_of_a_replaced_card_and_not_of_one_that_stays():
    def card(uuid, seconds):
        return trace(seconds, gpu_uuid=uuid, remap_failed=1).filter(
            ~pl.col("ts").is_between(at(100), at(500))
        )

    found = findings(gpu_samples=[card("gone", 100), card("kept", 900)], events=events((450, "reboot", {})))
    assert sorted((finding["gpu_uuid"], finding["start"], finding["end"]) for finding in found) == [
        ("gone", at(0), at(450)),
        ("kept", at(0), at(450)),
        ("kept", at(501), None),
    ]


def test_a_later_and_different_xid_is_named_too():
    (finding,) = findings(events=events(xid(0, 74), xid(90_000, 79)))
    assert "Xid 79, the GPU has fallen off the bus" in finding["summary"]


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
    assert kinds(gpu_samples=[card(0, 8), card(1, 16)]) == [("hardware_fault", "info")]
    assert kinds(gpu_samples=[card(gpu, 16 if gpu else 8) for gpu in range(4)]) == [
        ("hardware_fault", "warning")
    ]


def test_frozen_readings_are_a_gap_and_an_idle_gpus_are_not():
    still = {"gpu": 0, "temperature_c": 70, "power_w": during(100, 1000, 251.3, 250 + t % 3)}
    (finding,) = findings(gpu_samples=trace(1100, utilization_pct=90, **still))
    assert (finding["kind"], finding["end"]) == ("telemetry_gap", at(1000))
    assert findings(gpu_samples=trace(1100, utilization_pct=0, **still)) == []
    assert findings(gpu_samples=trace(1100, utilization_pct=90, sm_clock_mhz=1700 + t % 7, **still)) == []


def test_a_jobs_name_stays_on_one_line():
    (finding,) = findings(events=events(xid(0, 31, job="a\nb\x1b[2J{x}", run_id="r")))
    assert finding["job"] == "a\nb\x1b[2J{x}"
    assert r"(job a\nb\x1b[2J{x})" in finding["summary"]


def test_unmade_checks_name_what_is_missing():
    checks = {check.kind: check.metrics for check in unmade_checks({"utilization_pct", "temperature_c"})}
    assert checks["thermal_throttling"] == ("sm_clock_mhz", "clock_reasons")
    assert "gpu_starvation" not in checks
    assert "thermal_throttling" not in {check.kind for check in unmade_checks({"clock_reasons"})}
