"""From samples and rosters, through both stages, to `jobs`, `nodes` and `topology`."""

from datetime import UTC, datetime
from functools import cache
from types import SimpleNamespace

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from gpulens_core import wire
from gpulens_core.records import Sample, Subject
from gpulens_core.scheduling import NodeCapacity
from gpulens_core.tables import SCHEMAS, conform
from gpulens_core.topology import GpuPlace
from gpulens_pipeline.incidents import Incident
from gpulens_pipeline.ledger.bottleneck import bottleneck, lost_by_layer
from gpulens_pipeline.ledger.charges import charges_of
from gpulens_pipeline.ledger.runs import RUNS
from gpulens_pipeline.released_usage import usage_frame
from gpulens_pipeline.telling import finding_row
from gpulens_pipeline.usage import usage_of
from gpulens_pipeline.verdicts import Verdict
from support.ledgers import job, roster, usage
from support.stages import micros, records, run_stages, ticks

GIB = 2**30
CARD = {"memory_total_bytes": 80 * GIB, "memory_used_bytes": 20 * GIB, "power_limit_w": 700}
BUSY = CARD | {"utilization_pct": 90, "sm_active_pct": 60, "power_w": 600, "clock_reasons": 0x4}
HOT = BUSY | {"clock_reasons": 0x20, "temperature_c": 88, "sm_clock_mhz": 1200}
IDLE = CARD | {"utilization_pct": 0, "sm_active_pct": 0, "power_w": 100, "clock_reasons": 0}
HOST = {"cpu_used_cores": 3, "io_read_bytes_per_s": 1000, "memory_working_set_bytes": 50 * GIB}


def message(node, end_s, gpus, **fields):
    times = [micros(end_s - age) for age in range(10, 0, -2)]
    owner = {"job": "train", "run_id": "r"}
    on_gpus = [
        Sample(ts, Subject(gpu=gpu, gpu_uuid=f"{node}-{gpu}", gpu_model="H100", **owner), values)
        for ts in times
        for gpu, values in enumerate(gpus)
    ]
    on_host = [
        Sample(ts, Subject(run_id=run_id), HOST | {"memory_unreclaimable_bytes": int(node[1]) * GIB})
        for ts in times
        for run_id in ["r", *(["cpu", "no-job"] if node == "n1" else [])]
    ]
    blocks = [wire.pack_block("gpu_samples", on_gpus), wire.pack_block("cgroup_samples", on_host)]
    return wire.Message("lab", node, "a", end_s, micros(end_s), blocks, closing=end_s == 200, **fields)


@cache
def result(cuts=()):
    given = {
        "start": 0,
        "submitted": -50,
        "gpus": 4,
        "cpus": 16.0,
        "memory_bytes": 64.0 * GIB,
        "account": "a",
    }
    node = NodeCapacity(node="n1", schedulable=True, partitions=("gpu",), gpus=2, memory_bytes=2.0**40)
    first = roster(1, job("running", **given), job("running", "cpu", 0), job("queued", "q"), nodes=[node])
    place = GpuPlace(gpu=0, gpu_uuid="n1-0", numa_node=1, nvlink_peers=("n1-1",))
    timeline = [(1, first), (150, first), (11, message("n1", 10, [BUSY, BUSY], topology=[place]))] * 2
    for end_s in range(10, 201, 10):
        timeline += [
            (end_s + 2, message("n1", end_s, [BUSY, BUSY])),
            (end_s, message("n2", end_s, [HOT, IDLE])),
        ]
    ends = [job("completed", end=200, **given), job("failed", "cpu", 0, 200, gpus=0)]
    return run_stages(records([*timeline, (210, roster(210, *ends)), *ticks(210, 230)]), cuts)


def test_a_profile_adds_up_both_nodes():
    row = result()["jobs"].filter(run_id="r").row(0, named=True)
    expected = {
        **{"state": "completed", "account": "a", "wait_s": 50, "run_s": 200, "gpus": 4, "gpus_used": 3},
        **{"gpu_allocated_s": 800, "gpu_time_s": 800, "energy_j": 200 * 1900, "gpu_model": "H100"},
        **{"utilization_pct": 67.5, "sm_active_pct": 45, "sm_active_peak_pct": 60, "power_capped_pct": 50},
        **{"power_peak_w": 600, "power_limit_w": 700, "gpu_memory_total_bytes": 80 * GIB},
        **{"cpu_used_cores": 6, "host_memory_peak_bytes": 2 * GIB, "memory_requested_bytes": 64 * GIB},
        **{"io_read_bytes": 400_000, "io_write_bytes": None},
    }
    assert {name: row[name] for name in expected} == pytest.approx(expected)
    assert row["findings"] == result()["findings"].filter(kind="thermal_throttling")["id"].to_list() != []


def test_queued_and_cpu_only_jobs_have_rows_and_a_bare_cgroup_has_none():
    others = result()["jobs"].filter(pl.col("run_id") != "r").sort("run_id")
    assert others.select("run_id", "state", "cpu_used_cores", "gpu_time_s", "nodes").rows() == [
        ("cpu", "failed", 3, None, ["n1"]),
        ("q", "queued", None, None, []),
    ]


def test_capacity_and_topology_are_stored_once_though_sent_again():
    assert result()["nodes"].select("cluster", "node", "partitions", "memory_bytes").rows() == [
        ("lab", "n1", ["gpu"], 2**40)
    ]
    assert result()["topology"].select("node", "numa_node", "nvlink_peers").rows() == [("n1", 1, ["n1-1"])]


def test_cuts_between_messages_change_nothing():
    for table in ("jobs", "nodes", "topology"):
        assert_frame_equal(result(cuts=(1, 17, 36, 47))[table], result()[table], rel_tol=1e-9)


def used(*rows):
    window = {"ts": datetime(2026, 3, 1, tzinfo=UTC), "cluster": "lab", "node": "n1", "simulated": False}
    features = pl.DataFrame([window | {"sampled_s": 10.0} | row for row in rows], infer_schema_length=None)
    found = usage_of(conform(features, SCHEMAS["features"]), 10)
    return {row["run_id"]: SimpleNamespace(**row) for row in found.to_dicts()}


@pytest.mark.parametrize("repeated", [None, 4000.0])
def test_slices_share_their_cards_energy_and_the_card_itself_is_not_counted(repeated):
    card = {"gpu_uuid": "card", "mig_enabled": 1, "memory_total_bytes": 80, "energy_used_j": 4000.0}
    slices = [
        {"gpu_uuid": name, "run_id": name, "parent_uuid": "card", "memory_total_bytes": memory}
        for name, memory in (("a", 40), ("b", 10))
    ]
    shared = {"gpu_uuid": "other", "run_id": "c", "other_jobs": "a", "energy_used_j": 700.0}
    found = used(card | {"run_id": "a"}, *(each | {"energy_used_j": repeated} for each in slices), shared)
    assert {name: (each.gpu_time_s, each.energy_j) for name, each in found.items()} == {
        "a": (10, 2000),
        "b": (10, 500),
        "c": (10, 700),
    }


def test_slices_of_unknown_size_share_equally():
    found = used(
        *({"gpu_uuid": n, "run_id": n, "parent_uuid": "card", "energy_used_j": 900.0} for n in "abc")
    )
    assert [each.energy_j for each in found.values()] == [300] * 3


def test_waiting_is_laid_to_the_worst_stall_and_only_as_far_as_that_goes():
    stalls = {"run_id": "r", "gpu_uuid": "a", "io_stall_pct": 30.0, "cpu_stall_pct": 20.0}
    found = used(*(stalls | {"wait_pct": wait} for wait in (50.0, 10.0, 100.0)))["r"]
    assert (found.io_stalled_s, found.cpu_stalled_s, found.idle_s) == (4, 0, 10)


@pytest.mark.parametrize(
    ("measured", "charges", "row", "expected"),
    [
        (usage(0, 1000), {}, {}, "gpu"),
        (usage(0, 20), {}, {}, None),
        (usage(0, 1000, busy=0.4), {}, {"cpus": 4, "cpu_used_cores": 1}, None),
        (usage(0, 1000, busy=0.4), {}, {"cpus": 4, "cpu_used_cores": 3.9}, "cpu"),
        (usage(0, 1000, busy=0.75, io_stalled_s=150, memory_stalled_s=100), {}, {}, "io"),
        (usage(0, 1000, busy=0.3, idle_s=600), {}, {}, "idle"),
        (usage(0, 1000, busy=0.3, idle_s=600), {"host_memory_pressure": 550}, {}, "memory"),
        (usage(0, 1000), {"network_contention": 200}, {}, "network"),
        (usage(0, 1000), {"hang": 700}, {}, "idle"),
    ],
)
def test_the_bottleneck(measured, charges, row, expected):
    charged = [{"finding": "f", "kind": kind, "lost_s": lost_s} for kind, lost_s in charges.items()]
    schema = {"charges": RUNS["charges"], "cpus": pl.Float64, "cpu_used_cores": pl.Float64}
    run = usage_frame([measured]).hstack(pl.DataFrame([row | {"charges": charged}], schema))
    assert run.with_columns(**lost_by_layer()).select(bottleneck()).item() == expected


def test_an_incident_of_several_jobs_is_split_and_spares_its_suspect():
    def verdict(name, run_id, lost_s, closed_at=None, role="brake"):
        texts = dict.fromkeys(("group", "cluster", "node", "headline", "detail", "action"), "x")
        return Verdict(
            **{"id": name, "kind": "io_contention", "run_id": run_id, "job": run_id, "lost_s": lost_s},
            **dict.fromkeys(("gpu", "gpu_uuid", "pci_bus_id", "user")),
            **dict.fromkeys(("priority", "level", "start_us", "until_us", "opened_at"), 1),
            **dict.fromkeys(("simulated", "lasting", "per_gpu"), False),
            **{"closed_at": closed_at, "role": role, "evidence": {}, **texts},
        )

    incident = Incident("f")
    for each in (
        ("1", "a", 10, 5),
        ("2", "a", 20),
        ("3", "b", 60),
        ("4", None, 5),
        ("5", "c", None, None, "aside"),
    ):
        incident.update(verdict(*each))
    finding = finding_row(incident)
    assert finding["lost_gpu_seconds"] == 95
    assert {name: each.lost_s for name, each in charges_of(incident, finding).items()} == {"a": 30, "b": 60}
