import json
import shutil
import sys
from datetime import UTC, datetime, timedelta
from itertools import groupby

import polars as pl
import pytest

from gpulens.cli import main
from gpulens_core.records import Event, EventKind, Subject
from gpulens_core.settings import Settings
from gpulens_core.store.commit import add_tables
from gpulens_core.store.footers import row_groups_of
from gpulens_core.store.lane import Draft
from gpulens_core.store.layout import Store
from gpulens_core.store.models import TimedModel, add_model
from gpulens_core.store.read import read
from gpulens_core.transport.base import Record
from gpulens_pipeline.cluster_stage import ClusterStage
from gpulens_pipeline.node_stage import NodeStage
from gpulens_pipeline.replay import slices
from gpulens_pipeline.replay.period import Period
from gpulens_pipeline.replay.recordings import recordings
from gpulens_pipeline.stage import Stamp
from support import fleet
from support.logs import HEADER, START, analyze, smi_rows, text
from support.stages import START_S, message, micros, records, steady

COOL = {"utilization_pct": 99, "temperature_c": 60, "sm_clock_mhz": 1800, "clock_reasons": 0}
HOT = COOL | {"temperature_c": 88, "sm_clock_mhz": 1200, "clock_reasons": 0x20}
COMMIT_S = 160
SAME = {"added": [], "removed": [], "changed": []}


@pytest.fixture
def gpulens(capsys, monkeypatch):
    def run(store, *arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["gpulens", *map(str, arguments), "--store", str(store.root)])
        with pytest.raises(SystemExit) as stop:
            main()
        output = capsys.readouterr()
        assert stop.value.code == status, output.err
        return output.err if status else json.loads(output.out) if "--json" in arguments else output.out

    return run


def outcome(result):
    return {name: result[name] for name in (*SAME, "unchanged")}


def contents(store):
    paths = [store.root, *store.root.rglob("*")]
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in paths}


def live_store(folder, timeline):
    """As a worker writes it."""
    store, node, cluster = Store.create(str(folder)), NodeStage(Settings()), ClusterStage(Settings())
    lanes = [store.partition_lanes(topic, "live", 1)[0] for topic in ("samples", "summaries")]
    commits = groupby(records(timeline), key=lambda record: record.arrived_us // (COMMIT_S * 10**6))
    for number, (_, batch) in enumerate(commits, 1):
        stamp = Stamp("lane", number, micros(number * COMMIT_S))
        node.consume(list(batch))
        drained = node.drain(stamp)
        cluster.consume([Record(0, number, 0, drained.summary)])
        for lane, tables in zip(lanes, (drained.tables, cluster.drain(stamp).tables), strict=True):
            draft = Draft(lane, number)
            add_tables(draft, tables)
            draft.commit(stamp.time_us)
    return store


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    """A node for each thing that a plain run over the samples would get wrong."""
    hot = steady(0, 100, node="hot", values=COOL) + steady(100, 595, node="hot", values=HOT)
    late = steady(0, 595, node="late", values=COOL)
    # It is heard again after a silence, and then what it sent in the meantime arrives, too late.
    late = [(s, m) for s, m in late if not 100 < s <= 250] + [
        (320, message(s // 5, s, node="late", values=HOT)) for s in range(105, 251, 5)
    ]
    # Two incidents, which only its clock going back by 450 s makes look like one.
    jumper = [
        (s, message(s // 5, s % 450, node="jumper", values=HOT if 20 < s <= 80 or s > 500 else COOL))
        for s in range(5, 596, 5)
    ]
    xid = Event(micros(-3 * 86_400), EventKind.XID, Subject(gpu=0, gpu_uuid="GPU-broken"), code=79)
    old_news = Event(micros(-3600), EventKind.XID, xid.subject, code=31)
    broken = [(5, message(1, 5, node="broken", events=[xid, old_news])), *steady(5, 595, node="broken")]
    odd = [(0, fleet.toy_record()), *fleet.node("odd", 595, fleet.from_second(0, memory_clock_mhz=1600))]
    # The pipeline has yet to close the window that will open its finding.
    unjudged = steady(500, 580, node="unjudged", values=COOL) + steady(580, 600, node="unjudged", values=HOT)
    store = live_store(tmp_path_factory.mktemp("live"), hot + late + jumper + broken + odd + unjudged)
    add_model(store, TimedModel(datetime.fromtimestamp(START_S, UTC), fleet.toy_record()))
    return store


def test_the_same_settings_find_what_the_pipeline_did_and_no_byte_changes(live, gpulens, monkeypatch):
    stored = read(live, "findings")
    assert sorted(stored.select("node", "kind").rows()) == [
        ("broken", "application_fault"),
        ("broken", "hardware_fault"),
        ("hot", "thermal_throttling"),
        ("jumper", "thermal_throttling"),
        ("jumper", "thermal_throttling"),
        ("late", "telemetry_gap"),
        ("odd", "anomaly"),
    ]
    assert read(live, "gpu_samples")["late"].sum() > 100
    monkeypatch.setattr(slices, "SLICE_ROWS", 1600)
    with live.single_process():  # as a running `up` holds it
        before = contents(live)
        result = gpulens(live, "replay", "--json")
    assert outcome(result) == SAME | {"unchanged": 7}
    assert contents(live) == before


def test_slices_are_small_and_hold_each_row_once(live, monkeypatch):
    monkeypatch.setattr(slices, "SLICE_ROWS", 500)
    (recording,) = recordings(live, *Period().read_span)
    parts = list(slices.slices(recording, pl.lit(True), Settings().pipeline))
    samples = [tables["gpu_samples"] for tables, _ in parts if "gpu_samples" in tables]
    assert max(rows.height for rows in samples) < 1000
    assert sum(rows.height for rows in samples) == (~read(live, "gpu_samples")["late"]).sum()
    assert sum(share for _, share in parts) == pytest.approx(1)


def test_a_period_keeps_what_was_open_at_its_edges(live, gpulens):
    since, until = (datetime.fromtimestamp(START_S + s, UTC).isoformat() for s in (400, 500))
    result = gpulens(live, "replay", "--json", "--since", since, "--until", until, "--warm-up", "1m")
    # The hot GPU is not seen cool, and the Xid is three days old. Three others had ended.
    assert outcome(result) == SAME | {"unchanged": 4}


def add_log(folder, hot_from_s):
    log = text(HEADER, *smi_rows(120, hot_from_s=hot_from_s))
    (folder / "n1.csv").write_text(log.replace(", Active, 28", ", Active, 18"))  # power falls too
    analyze(folder / "n1.csv", store=str(folder / "store"))
    return Store.open(str(folder / "store"))


@pytest.fixture(scope="module")
def imports(tmp_path_factory):
    return add_log(tmp_path_factory.mktemp("imports"), hot_from_s=60)


def test_imports_are_kept_apart_and_resolving_by_hand_is_no_difference(imports, gpulens, tmp_path):
    shutil.copytree(imports.root, tmp_path / "store")
    store = add_log(tmp_path, hot_from_s=999)  # the same node and minutes
    (stored,) = gpulens(store, "findings", "--json")
    gpulens(store, "resolve", stored["id"])
    assert gpulens(store, "replay").startswith("No difference: 1 finding would stay.")


def test_a_file_of_settings_is_compared_with_the_store(imports, gpulens, tmp_path):
    (tmp_path / "calm.toml").write_text("[detectors.thermal]\ncritical_loss_pct = 50")
    result = gpulens(imports, "replay", "--json", "--config", tmp_path / "calm.toml")
    (change,) = result["changed"]
    assert (change["before"]["severity"], change["after"]["severity"]) == ("critical", "warning")
    assert (result["compared_with"], result["rows"], result["unchanged"]) == ("store", 240, 0)


def test_set_compares_two_runs_whatever_the_store_holds(imports, gpulens, monkeypatch):
    monkeypatch.setenv("GPULENS_DETECTORS__THERMAL__HOLD_S", "600")
    # It begins in the period, and opens after it.
    until = (START + timedelta(seconds=70)).isoformat()
    shown = gpulens(imports, "replay", "--set", "detectors.thermal.hold_s=30", "--until", until)
    assert shown.startswith("Would come:\nCRITICAL  thermal_throttling")
    assert "1 finding would come, 0 would go, 0 would change and 0 would stay." in shown
    assert "detectors.thermal.hold_s = 30 in place of 600." in shown


def test_a_simulation_replays_to_its_own_findings(tmp_path, gpulens):
    store = Store.create(str(tmp_path))
    faults = ("--fault", "io_contention", "--fault", "telemetry_gap")
    found = gpulens(store, "simulate", "--json", "--nodes", 2, "--duration", 480, *faults)["findings"]
    assert len(found) >= 2
    assert outcome(gpulens(store, "replay", "--json")) == SAME | {"unchanged": len(found)}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--set", "hold_s"], "KEY=VALUE"),
        (["--set", "pipeline.silence_s=5"], "changes no replay"),
        (["--set", "detectors.thermal.hold=5"], "unknown key `hold`"),
        (["--set", "detectors.thermal.hold_s=soon"], "hold_s"),
        (["--set", "detectors.starvation.serving_names=[vllm]"], "TOML"),
        (["--until", "later"], "--until 'later' is not a time"),
        (["--warm-up", "5"], "not a length"),
        (["--since", "1h", "--until", "2h"], "not before"),
        (["--since", "9999-01-01"], "no samples or events in that period"),
        (["--until", "0001-01-01"], "no samples or events in that period"),
        (["--cluster", "elsewhere"], "of the cluster 'elsewhere'"),
    ],
)
def test_bad_input_is_refused(imports, gpulens, arguments, cause):
    assert cause in gpulens(imports, "replay", *arguments, status=2)


def test_compaction_changes_no_finding_not_even_across_a_jump_of_a_clock(
    live, gpulens, tmp_path, monkeypatch
):
    monkeypatch.setattr("gpulens_pipeline.housekeeping.merging._ROW_GROUP_BYTES", 100_000)
    monkeypatch.setattr("gpulens_core.store.commit_rows._BATCH_ROWS", 700)
    store = Store(shutil.copytree(live.root, tmp_path / "store"))
    gpulens(store, "tidy")
    (merged,) = store.files("gpu_samples")
    assert len(row_groups_of(merged)) > 2
    assert outcome(gpulens(store, "replay", "--json")) == SAME | {"unchanged": 7}
