"""What the pages of an incident, a node and a job work out."""

import json
import os
from datetime import timedelta

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpulens_core.errors import UserError
from gpulens_core.tables import SCHEMAS, conform
from gpulens_dashboard import history, panels, ranks
from gpulens_dashboard.incident import evidence
from gpulens_dashboard.peers import during, peers_of
from gpulens_dashboard.series import context_span, finding_figure
from support.results import at, commit, features, finding, table


def grid(nodes, gpus, seconds, **columns):
    """Rows for each node, GPU and time. A column may be an expression of `number`, `gpu` and `second`."""
    axes = [pl.DataFrame({"number": nodes}), pl.DataFrame({"gpu": gpus}), pl.DataFrame({"second": seconds})]
    rows = axes[0].join(axes[1], how="cross").join(axes[2], how="cross")
    rows = rows.with_columns(
        ts=at(0) + pl.duration(seconds="second"),
        cluster=pl.lit("lab"),
        node=pl.format("n{}", "number"),
        gpu_uuid=pl.format("n{}-{}", "number", "gpu"),
        **columns,
    )
    return conform(rows, SCHEMAS["features"])


NUMBER, GPU, SECOND = pl.col("number"), pl.col("gpu"), pl.col("second")
# "train" has GPU 0 of n1 and n2. On n3, GPU 0 is idle and GPU 1 is of another model.
CLUSTER = grid(
    [1, 2, 3, 4],
    [0, 1],
    [600],
    run_id=pl.when(NUMBER <= 2, GPU == 0).then(pl.lit("train")).otherwise(pl.lit("other")),
    utilization_pct=pl.when(NUMBER == 3, GPU == 0).then(0).otherwise(90),
    gpu_model=pl.when(NUMBER == 3, GPU == 1).then(pl.lit("A100")).otherwise(pl.lit("H100")),
    temperature_max_c=10 * NUMBER + GPU,
    io_stall_pct=NUMBER,
).lazy()
HOT = finding("hot", gpu_uuid="n1-0", run_id="train")
NONE = table("findings", [])


@pytest.mark.parametrize(
    ("others", "peers", "words"),
    [
        ([], ["n2-0"], "1 healthy GPU of the job"),
        ([{"node": "n2", "start": at(-900), "end": at(-1)}], ["n2-0"], "1 healthy GPU of the job"),
        ([{"node": "n2", "start": at(0), "end": at(599)}], ["n1-1"], "1 healthy GPU on the same node"),
        ([{"node": "n2", "gpu": 1, "kind": "io_contention"}], ["n1-1"], "1 healthy GPU on the same node"),
        (
            [{"nodes": ["n1", "n2", "n4"], "gpu": None, "start": at(0), "end": at(599)}],
            ["n2-0"],
            "1 healthy GPU of the job, with findings only outside the shaded time",
        ),
        ([{"node": "n2", "cluster": "elsewhere"}], ["n2-0"], "1 healthy GPU of the job"),
        ([{"node": "n2"}], ["n1-1"], "1 healthy GPU on the same node"),
        (
            [{"node": "n2", "gpu": None}, {"gpu_uuid": "n1-1"}],
            ["n4-0", "n4-1"],
            "2 healthy GPUs on other nodes",
        ),
    ],
)
def test_peers_are_the_nearest_busy_gpus_of_the_model_that_no_finding_names(others, peers, words):
    findings = table("findings", [HOT, *(finding("other", **fields) for fields in others)])
    found = peers_of(HOT, CLUSTER, during(findings, *context_span(HOT)))
    assert finding_figure(HOT, CLUSTER, findings).peers == words
    assert (found.gpus["gpu_uuid"].to_list(), found.words) == (peers, words)


@pytest.mark.parametrize(("kind", "stalls"), [("thermal_throttling", []), ("io_contention", [2.0, 4.0])])
def test_a_host_is_never_compared_with_itself(kind, stalls):
    alone = HOT | {"kind": kind, "run_id": None}
    shown = panels.across_layers(panels.panels_of(alone))
    charts = finding_figure(alone, CLUSTER, table("findings", [alone]), shown).charts
    (host,) = (chart for chart in charts if chart.panel.of_host)
    peers = host.points.filter(series="Peers")
    assert [*peers["low"], *peers["high"]] == stalls


@pytest.mark.parametrize(
    ("kind", "figures", "compared"),
    [
        ("cpu_contention", {}, {"Peers: CPU", "Peers: Disk"}),
        ("host_memory_pressure", {"count": 1}, {"Peers: Memory", "Peers: Disk"}),
        (
            "io_contention",
            {"host_disk_latency_s": 0, "host_nfs_latency_s": 1},
            {"Peers: Storage", "Peers: NFS"},
        ),
    ],
)
def test_peers_are_compared_in_what_the_finding_rests_on(kind, figures, compared):
    columns = (
        "io_stall_pct",
        "cpu_stall_pct",
        "memory_stall_pct",
        "host_disk_latency_s",
        "host_nfs_latency_s",
    )
    rows = grid([1, 2], [0], [600], **dict.fromkeys(columns, NUMBER)).lazy()
    slow = finding("slow", kind=kind, evidence=json.dumps(figures))
    charts = finding_figure(slow, rows, NONE, panels.across_layers(())).charts
    assert {chart.points["series"][-1] for chart in charts} == compared


@pytest.mark.parametrize(
    ("fields", "seconds"),
    [
        ({}, [600]),
        ({"nodes": ["n1", "n2"]}, [600]),
        ({"jobs": ["train", "next"]}, [600, 610, 620]),
        ({"run_id": None}, [590, 600, 610, 620]),
    ],
)
def test_the_jobs_lines_leave_out_the_jobs_before_and_after_it(fields, seconds):
    runs = {
        "run_id": ["r0", "r1", "retry", "r3"],
        "job": ["before", "train", "train", "next"],
        "gpu_uuid": "u",
    }
    rows = features([590, 600, 610, 620], job_memory_working_set_bytes=1, utilization_pct=90.0, **runs)
    killed = finding("oom", kind="host_memory_pressure", job="train", run_id="r1", gpu_uuid="u") | fields
    job, gpu = finding_figure(killed, rows.lazy(), NONE).charts
    assert (job.points["ts"].to_list(), gpu.points.height) == (list(map(at, seconds)), 4)


def test_a_long_incident_is_drawn_from_its_start_and_new_data_shows(store):
    commit(store, features=features([-5000, 300, 600, 900_000], power_w=300.0))
    findings = table("findings", [HOT])
    figure, cut_short = evidence.evidence(store, HOT, findings, at(900_000))
    assert (figure.span[0], figure.charts[0].points.height, cut_short) == (at(300), 2, True)
    commit(store, features=features([610], power_w=300.0))
    figure, cut_short = evidence.evidence(store, HOT, findings, at(700))
    assert (figure.charts[0].points.height, cut_short) == (3, False)


@pytest.mark.parametrize("delay_s", [30, 3600])
def test_peers_are_found_however_late_their_rows_were_stored(store, delay_s):
    commit(store, features=CLUSTER.collect())
    (file,) = store.files("features")
    os.utime(file, (at(600 + delay_s).timestamp(),) * 2)
    figure, _ = evidence.evidence(store, HOT, table("findings", [HOT]), at(5000))
    assert figure.peers == "1 healthy GPU of the job"


def test_files_stored_long_before_the_period_are_not_opened(store):
    for name in ("features", "jobs"):
        run = {"id": "old", "cluster": "lab", "start": at(0), "revision": 1}
        commit(store, **{name: features([0]) if name == "features" else table("jobs", [run])})
        (file,) = store.files(name)
        file.write_bytes(b"not Parquet, but for PAR1")
        os.utime(file, (at(30).timestamp(),) * 2)
    later = HOT | {"start": at(7200)}
    assert history.history_of(store, pl.lit(True), 8, (at(3600), at(7200)), panels.NODE).rows.is_empty()
    assert evidence.runs_around(store, later).is_empty()


def test_a_damaged_file_is_an_error_in_words(store):
    commit(store, features=features([600]))
    (file,) = store.files("features")
    file.write_bytes(b"not Parquet, but for PAR1")
    with pytest.raises(UserError, match="tidy --verify"):
        evidence.evidence(store, HOT, table("findings", [HOT]), at(700))


def test_harmed_and_competing_runs_are_told_from_their_namesakes(store):
    def run(name, job, **fields):
        usual = {"cluster": "lab", "start": at(0), "nodes": ["n1"], "revision": 1}
        return usual | {"id": name, "run_id": name, "job": job} | fields

    runs = [
        run("named", "a", lost_gpu_seconds=5.0),
        run("charged", "z", nodes=["n9"], findings=["slow"], lost_gpu_seconds=9.0),
        run("earlier", "a", end=at(10)),
        run("later", "a", start=at(2000)),
        run("on another node", "a", nodes=["n9"]),
        run("in another cluster", "a", cluster="far"),
        run("rival", "etl"),
        run("rival's namesake", "etl", nodes=["n9"]),
    ]
    commit(store, jobs=table("jobs", runs))
    slow = finding("slow", jobs=["a", "b"], end=at(900), evidence=json.dumps({"competing_job": "etl"}))
    around = evidence.runs_around(store, slow)
    assert evidence.harmed(slow, around)["id"].to_list() == ["charged", "named"]
    assert evidence.competing(slow, around)["id"].to_list() == ["rival"]


def test_the_slow_one_of_512_ranks_leads_in_the_measure_that_shows_it():
    slow = pl.when(NUMBER == 40, GPU == 5).then(1200).otherwise(1900 + GPU)
    rows = grid(range(64), range(8), range(0, 100, 10), utilization_pct=100 - GPU, loaded_clock_mhz=slow)
    gpus = ranks.ranks(rows, NONE)
    column = ranks.most_telling(gpus, list(ranks.MEASURES), NONE)
    names = ranks.cells(rows, gpus, column)["name"].unique(maintain_order=True)
    assert (column, names[0], names[-1], len(names)) == (
        "loaded_clock_mhz",
        "n40, GPU 5",
        "Median of 481 more",
        32,
    )


# Cards differ in temperature, n1's GPU 1 is far the coolest, and n5's GPU 4 works a little harder.
SPREAD = grid(
    range(8),
    range(8),
    [600],
    utilization_pct=100,
    sm_active_pct=pl.when(NUMBER == 5, GPU == 4).then(70).otherwise(60),
    temperature_max_c=pl.when(NUMBER == 1, GPU == 1).then(30).otherwise(60 + 2 * GPU),
    memory_used_pct=80,
)
EVERY_GPU = {"nodes": SPREAD["node"].unique().to_list(), "gpu_uuids": SPREAD["gpu_uuid"].to_list()}


@pytest.mark.parametrize(
    ("findings", "column", "marked"),
    [
        ([{"kind": "straggler", "gpu_uuid": "n5-4"}], "sm_active_pct", ["n5, GPU 4"]),
        ([{"kind": "hardware_fault", "gpu_uuid": "of a card in slices"}], "utilization_pct", ["n1, GPU 0"]),
        ([{"kind": "hang", "node": "n2", "gpu": 3} | EVERY_GPU], "utilization_pct", ["n2, GPU 3"]),
        ([{"kind": "cpu_contention"} | EVERY_GPU], "utilization_pct", []),
        ([{"kind": "gpu_memory_pressure"} | EVERY_GPU], "memory_used_pct", []),
        ([{"gpus": [2, 3]}, {"node": "n7"}], "utilization_pct", ["n7, GPU 0", "n1, GPU 2", "n1, GPU 3"]),
    ],
)
def test_gpus_that_findings_single_out_lead_and_choose_the_measure(findings, column, marked):
    findings = table("findings", [finding("a", **fields) for fields in findings])
    gpus = ranks.ranks(SPREAD, findings)
    measured = [name for name in ranks.MEASURES if gpus[name].count()]
    assert ranks.most_telling(gpus, measured, findings) == column
    names = ranks.cells(SPREAD, gpus, column)["name"].to_list()
    assert (
        names[: len(marked)] == [name for name in names if ranks.MARK in name] == [f"{n} ▲" for n in marked]
    )


def test_a_cool_gpu_is_not_odd_and_the_rest_look_like_most_of_them():
    gpus = ranks.ranks(SPREAD, NONE)
    assert ranks.most_telling(gpus, ["utilization_pct", "temperature_max_c"], NONE) == "utilization_pct"
    cells = ranks.cells(SPREAD, gpus, "temperature_max_c")
    assert cells["value"][:31].min() == 68
    assert cells.select("value", "low", "high").row(-1) == (64, 30, 68)


@settings(derandomize=True, max_examples=10, deadline=None)
@given(st.integers(0, 999), st.integers(0, 1))
def test_a_cell_keeps_one_windows_peak_of_heat_and_dip_of_clock(window, gpu):
    spike = pl.when(pl.col("second") == window * 10, pl.col("gpu") == gpu)
    values = {
        "temperature_max_c": spike.then(95).otherwise(60),
        "loaded_clock_mhz": spike.then(500).otherwise(1900),
    }
    rows = grid([1], [0, 1], range(0, 10_000, 10), **values)
    for column, extreme in (("temperature_max_c", 95), ("loaded_clock_mhz", 500)):
        cells = ranks.cells(rows, ranks.ranks(rows, NONE), column)
        ((name, start, end),) = cells.filter(value=extreme).select("name", "ts", "end").rows()
        assert name == f"GPU {gpu}"
        assert start <= at(window * 10) < end
        assert cells.height <= 2 * 121


@pytest.mark.parametrize(
    ("seconds", "blanks"),
    [([0], 0), ([0, 10, 30, 40, 60, 70, 90], 0), ([0, 60, 120], 0), ([*range(0, 100, 10), 400, 410], 1)],
)
def test_only_missing_time_is_blank_in_the_heat_map(seconds, blanks):
    rows = features(seconds, power_w=300.0)
    cells = ranks.cells(rows, ranks.ranks(rows, NONE), "power_w")
    assert (cells["ts"] > cells["end"].shift()).sum() == blanks


def test_slices_of_one_card_get_a_row_each():
    rows = pl.concat(features([0], gpu_uuid=uuid, power_w=1.0) for uuid in ("MIG-aaaaaa", "MIG-bbbbbb"))
    assert sorted(ranks.ranks(rows, NONE)["name"]) == ["GPU 0 aaaaaa", "GPU 0 bbbbbb"]


def test_a_wide_jobs_end_is_read_in_detail_and_the_rest_by_the_hour(store):
    hours = conform(features([0, 3600], power_w=300.0), SCHEMAS["gpu_hourly"])
    commit(store, features=features([1800, 35_000], power_w=300.0), gpu_hourly=hours)
    past = history.history_of(store, pl.col("node") == "n1", 512, (at(1800), at(36_000)), panels.JOB)
    assert past.part == (at(36_000) - timedelta(minutes=37.5), at(36_000))
    assert (past.rows["ts"].to_list(), past.hours["ts"].to_list()) == ([at(35_000)], [at(0), at(3600)])
