"""Lateness, repeats, clock jumps and silence."""

import polars as pl
from hypothesis import given, settings
from hypothesis import strategies as st

from gpulens_core import wire
from gpulens_core.records import Event, EventKind, Sample, Subject
from gpulens_pipeline.nodes import AgentRun
from support.stages import message, micros, records, run_stages, steady, ticks

HEAT = {"utilization_pct": 100, "clock_reasons": 0x20}


def seconds(column):
    return [None if value is None else (value - micros(0)) / 1e6 for value in column.dt.epoch("us")]


def test_a_late_sample_is_stored_and_changes_no_closed_window():
    timeline = steady(0, 60)
    held = timeline.pop(1)[1]
    spike = message(held.sequence, 10, values={"power_w": 900})
    result = run_stages(records([*timeline, (41, spike)]))
    assert seconds(result["gpu_samples"].filter("late")["ts"]) == [5, 6, 7, 8, 9]
    assert result["features"]["power_w"].to_list() == [100] * 5
    assert result["features"]["sampled_pct"].to_list() == [50, 100, 100, 100, 100]


def test_a_resent_message_is_stored_once():
    timeline = steady(0, 30)
    result = run_stages(records(timeline + [(31, each) for _, each in timeline]), cuts=[6])
    assert seconds(result["gpu_samples"]["ts"]) == list(range(30))


@settings(derandomize=True, database=None)
@given(st.lists(st.integers(0, 40)))
def test_exactly_the_first_of_each_sequence_number_is_admitted(numbers):
    run = AgentRun()
    assert [run.admit(number) != "repeat" for number in numbers] == [
        number not in numbers[:position] for position, number in enumerate(numbers)
    ]


def test_a_clock_that_is_hours_wrong_harms_no_other_node():
    wrong = [(s, message(s // 5, s + 36_000, node="wrong")) for s in range(5, 61, 5)]
    result = run_stages(records(steady(0, 60) + wrong))
    assert not result["gpu_samples"]["late"].any()
    assert result["features"]["node"].value_counts(sort=True)["count"].to_list() == [5, 5]
    assert result["findings"].is_empty()


def test_a_jump_back_starts_the_node_afresh():
    jumped = [(s, message(s // 5, s - 3600, values=HEAT)) for s in range(65, 121, 5)]
    result = run_stages(records(steady(0, 60, values=HEAT) + jumped))
    assert not result["gpu_samples"]["late"].any()
    assert seconds(result["findings"]["start"]) == [60 - 3600, 0]
    assert seconds(result["findings"]["end"]) == [None, 59]


def test_a_row_far_ahead_of_its_message_is_stored_and_kept_out_of_the_state():
    stray = wire.pack_block("gpu_samples", [Sample(micros(10**6), Subject(gpu=0), {"power_w": 1})])
    result = run_stages(records([(5, wire.Message("lab", "n1", "a", 0, micros(5), [stray]))]))
    assert result["gpu_samples"]["late"].to_list() == [True]
    assert "open.gpu_samples" not in result["state"]


def test_silence_closes_the_last_window_and_is_a_gap_until_the_node_returns():
    silent = run_stages(records(steady(0, 25) + ticks(0, 100)))
    assert seconds(silent["features"]["ts"]) == [0, 10, 20]
    assert silent["findings"].select("kind", "node", "end").rows() == [("telemetry_gap", "n1", None)]

    back = run_stages(records(steady(0, 25) + ticks(0, 200) + steady(200, 220, run="b")))
    assert back["findings"]["id"].to_list() == silent["findings"]["id"].to_list()
    assert (seconds(back["findings"]["start"]), seconds(back["findings"]["end"])) == ([25], [205])


def test_silence_is_noticed_after_the_brokers_clock_is_set_back():
    log = records(steady(0, 25)) + records(ticks(-3600, -3500))
    assert run_stages(log)["findings"]["kind"].to_list() == ["telemetry_gap"]


def test_a_clean_shutdown_is_no_gap_and_its_findings_end_in_time():
    timeline = [*steady(0, 60, values=HEAT), (65, message(13, 65, values=HEAT, closing=True))]
    soon = run_stages(records(timeline + ticks(0, 300)))
    assert soon["findings"].select("kind", "end").rows() == [("thermal_throttling", None)]
    later = run_stages(records(timeline + ticks(0, 700)))
    assert seconds(later["findings"]["end"]) == [64]
    assert set(later["state"]) == {"intake"}


def test_an_outage_of_the_broker_is_no_gap():
    spooled = [(3620, each) for _, each in steady(20, 3620)]
    result = run_stages(records(steady(0, 20) + ticks(3600, 3620) + spooled))
    assert result["findings"].is_empty()
    assert not result["gpu_samples"]["late"].any()


def test_a_node_that_reports_once_a_minute_is_not_silent():
    timeline = [(0, message(0, 0)), *((s, message(s, s)) for s in range(59, 600, 62))]
    assert run_stages(records(timeline + ticks(0, 600)))["findings"].is_empty()


def test_only_a_collector_that_stays_failed_is_a_gap():
    def with_failure(recovery_s):
        happenings = {10: EventKind.COLLECTOR_FAILED, recovery_s: EventKind.COLLECTOR_RECOVERED}
        events = {s: [Event(micros(s), kind, source="nfs")] for s, kind in happenings.items()}
        timeline = [(s, message(s, s, events=events.get(s, []))) for s in range(5, 200, 5)]
        return run_stages(records(timeline))["findings"]

    assert with_failure(20).is_empty()
    gap = with_failure(150)
    assert (seconds(gap["start"]), seconds(gap["end"])) == ([10], [150])
    assert "the nfs collector" in gap["summary"].item()


def test_dropped_samples_are_counted_once():
    timeline = [
        (s, message(s, s, dropped_samples=count)) for s, count in ((5, 0), (10, 40), (15, 40), (20, 55))
    ]
    result = run_stages(records(timeline))
    assert result["events"].filter(kind="samples_dropped")["code"].to_list() == [40, 15]
    assert "drop 55 samples" in result["findings"]["summary"].item()


def test_a_hardware_fault_waits_for_no_window_and_ends_at_a_reboot():
    xid = Event(micros(4), EventKind.XID, Subject(gpu=0, gpu_uuid="GPU-n1"), code=79)
    first = [(5, message(0, 5, events=[xid], boot_id="one"))]
    assert run_stages(records(first))["findings"].select("severity", "end").rows() == [("critical", None)]
    quiet = first + steady(5, 2000, boot_id="one")
    assert run_stages(records(quiet))["findings"]["end"].to_list() == [None]
    rebooted = run_stages(records(quiet + steady(2000, 2010, run="b", boot_id="two")))
    assert seconds(rebooted["findings"]["end"]) == [2005]


def test_a_malformed_message_costs_only_itself():
    good = wire.encode(message(0, 5))
    bad = [b"", b"hello", good[:-3], b"GL\x09" + good[3:]]
    result = run_stages(records([(1, each) for each in bad] + steady(0, 20)))
    assert result["gpu_samples"].height == 20
    reasons = result["events"].filter(kind="message_rejected")["detail"]
    assert reasons.len() == 4
    assert "offset 3: wire version 9" in reasons[3]


def test_a_job_is_added_up_over_its_nodes_and_ends_when_it_is_gone():
    busy = {"utilization_pct": 80, "power_w": 300}
    timeline = [
        entry
        for node in ("n1", "n2")
        for entry in steady(0, 100, node=node, values=busy, owner="train") + steady(100, 600, node=node)
    ]
    log = records(timeline)
    (job,) = run_stages(log, cuts=range(0, len(log), 30))["jobs"].to_dicts()
    assert (job["job"], job["nodes"], job["gpus"], job["gpu_time_s"]) == ("train", ["n1", "n2"], 2, 200)
    assert (round(job["utilization_pct"]), job["energy_j"]) == (80, 60_000)
    assert (job["end"] - job["start"]).total_seconds() == 100


def test_a_long_incident_keeps_only_a_sum_of_its_ended_parts():
    def heat(end_s):
        hot = (0, 1) if end_s % 600 <= 100 else (0,)
        samples = [Sample(micros(end_s - age), Subject(gpu=gpu), HEAT) for age in (20, 10) for gpu in hot]
        return wire.Message("lab", "n1", "a", end_s, micros(end_s), [wire.pack_block("gpu_samples", samples)])

    def run(duration_s):
        result = run_stages(records([(s, heat(s)) for s in range(20, duration_s, 20)]))
        assert result["findings"]["gpus"].to_list() == [[0, 1]]
        return len(result["cluster_state"]["cluster"].item())

    assert run(30_000) < 1.1 * run(3000)


def test_state_does_not_grow_with_time():
    def rows_of_state(duration_s):
        state = run_stages(records(steady(0, duration_s, values=HEAT)))["state"]
        return {name: frame.select(pl.len()).item() for name, frame in state.items()}

    assert rows_of_state(100) == rows_of_state(5000)
