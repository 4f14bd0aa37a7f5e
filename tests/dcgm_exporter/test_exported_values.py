"""What a scrape means: names, units, blanks, MIG and owners."""

import random

import pytest

from gpulens_core import wire
from gpulens_core.records import Sample, Subject
from support.exporter import series
from support.fake_nvml import gpu_uuid, pci_bus_id

GIB = 2**30
# fmt: off
OLD = {"DEV_GPU_UTIL": 87, "DEV_GPU_TEMP": 61, "DEV_POWER_USAGE": 312.5, "DEV_FB_USED": 4096,
       "DEV_SM_CLOCK": 1410, "DEV_TOTAL_ENERGY_CONSUMPTION": 5_000_000, "PROF_SM_ACTIVE": 0.75}
DCGM_4_6 = {"DEV_GPU_UTIL_RATIO": 87, "DEV_GPU_TEMP_CELSIUS": 61, "DEV_BOARD_POWER_WATTS": 312.5,
            "DEV_FB_USED": 4096, "DEV_SM_CLOCK": 1410, "DEV_TOTAL_ENERGY_CONSUMPTION": "5e+06",
            "PROF_SM_UTIL_RATIO": 0.75}
EXPORTER_4_9 = {"DEV_GPU_UTIL_RATIO": 0.87, "DEV_GPU_TEMP_CELSIUS": 61, "DEV_BOARD_POWER_WATTS": 312.5,
                "DEV_FB_USED_BYTES": 4 * GIB, "DEV_SM_CLOCK_HERTZ": 1.41e9,
                "DEV_GPU_ENERGY_JOULES_TOTAL": 5000, "PROF_SM_UTIL_RATIO": 0.75}
OURS = {"utilization_pct": 87, "temperature_c": 61, "power_w": 312.5, "memory_used_bytes": 4 * GIB,
        "sm_clock_mhz": 1410, "energy_j": 5000, "sm_active_pct": 75}
# fmt: on


@pytest.mark.parametrize("fields", [OLD, DCGM_4_6, EXPORTER_4_9])
def test_old_and_new_names_give_the_same_sample(scraping, fields):
    (gpu,) = scraping.sample(series(3, **fields, DEV_VGPU_LICENSE_STATUS=0), "go_goroutines 9\n").gpus
    assert gpu.subject == Subject(3, gpu_uuid(3), "NVIDIA A100", pci_bus_id(3))
    assert gpu.values == pytest.approx(OURS)
    assert (gpu.minor, gpu.processes, gpu.labelled_owners) == (3, None, ())
    assert scraping.server.requests[0].path == "/metrics"


def test_a_real_scrape(scraping, corpus):
    gpus = scraping.sample((corpus / "telemetry/dcgm-exporter.prom").read_text()).gpus
    assert [gpu.values["temperature_c"] for gpu in gpus] == [30, 29, 26, 29, 28, 26, 28, 26]
    assert gpus[0].values["power_w"] == 113.611
    assert gpus[5].subject.pci_bus_id == "0000:a8:00"
    owners = [(owner.namespace, owner.job) for gpu in gpus for owner in gpu.labelled_owners]
    assert owners == [("dynamo-workload", "vllm-agg-0-vllmdecodeworker-s65j5")]


@pytest.mark.parametrize(("telling", "expected"), [(40, 1), (0.4, 100)])
def test_a_ratio_of_one_is_unknown_until_the_scale_has_shown(scraping, telling, expected):
    def utilization(value, temperature):
        reading = scraping.sample(series(DEV_GPU_UTIL_RATIO=value, DEV_GPU_TEMP=temperature))
        return reading.gpus[0].values.get("utilization_pct")

    assert [utilization(*pair) for pair in ((0, 50), (1, 51), (telling, 52), (1, 53))] == [
        0,
        None,
        40,
        expected,
    ]


def test_blank_markers_are_unknown_in_every_unit(scraping):
    blanks = [2147483632, 2147483635, 2.0**47, 9223372036854775792, 9223372036854776000, "NaN", "+Inf", "x"]
    lines = [
        series(gpu, **dict.fromkeys(EXPORTER_4_9 | OLD, blank), DEV_FAN_SPEED=30)
        for gpu, blank in enumerate(blanks)
    ]
    assert [gpu.values for gpu in scraping.sample(*lines).gpus] == [{"fan_pct": 30}] * len(blanks)


def test_a_split_gpus_power_is_counted_once_and_its_slices_have_the_rest(scraping):
    board = {"DEV_POWER_USAGE": 250, "DEV_GPU_UTIL": 0, "DEV_XID_ERRORS": 0}
    lines = [
        series(1, 'GPU_I_PROFILE="3g.20gb",GPU_I_ID="2",pod="a"', **board, PROF_GR_ENGINE_ACTIVE=0.5),
        series(1, 'GPU_I_PROFILE="1g.5gb",GPU_I_ID="13"', **board, DEV_FB_USED=1024),
        series(1, DEV_FB_USED=1024),
    ]
    whole, large, small = scraping.sample(*lines).gpus
    assert (whole.values, whole.labelled_owners) == ({"power_w": 250, "mig_enabled": 1}, ())
    assert (large.values, small.values) == ({"engine_active_pct": 50}, {"memory_used_bytes": GIB})
    assert large.subject == Subject(1, f"MIG-{gpu_uuid(1)}/2", "NVIDIA A100 MIG 3g.20gb", None, gpu_uuid(1))
    assert [(gpu.minor, gpu.gpu_instance) for gpu in (whole, large, small)] == [(1, None), (1, 2), (1, 13)]
    assert [owner.job for owner in large.labelled_owners] == ["a"]


def test_series_that_repeat_for_each_tenant_are_one_sample(scraping):
    pods = [series(0, f'namespace="ml",pod="{pod}"', PROF_SM_ACTIVE=0.714) for pod in "cab"]
    jobs = [series(gpu, f'hpc_job="{job}"', PROF_SM_ACTIVE=0.5) for gpu, job in ((1, 7), (1, 8), (2, 7))]
    legacy = series(3, 'pod_name="old",pod_namespace="ml"', PROF_SM_ACTIVE=0.1)
    itself = series(4, 'pod="nvidia-dcgm-exporter-x7",namespace="gpu"', PROF_SM_ACTIVE=0)
    gpus = scraping.sample(*pods, *jobs, legacy, itself).gpus
    assert [gpu.values["sm_active_pct"] for gpu in gpus] == pytest.approx([71.4, 50, 50, 10, 0])
    jobs = [[owner.job for owner in gpu.labelled_owners] for gpu in gpus]
    assert jobs == [["a", "b", "c"], ["7", "8"], ["7"], ["old"], []]
    assert gpus[1].labelled_owners[0].run_id == gpus[2].labelled_owners[0].run_id


def test_a_label_is_text_whatever_it_holds(scraping):
    (gpu,) = scraping.sample(series(0, r'hpc_job="a\"} 5,UUID=\"b\\\n"', DEV_GPU_TEMP=40)).gpus
    assert (gpu.subject.gpu_uuid, gpu.values) == (gpu_uuid(0), {"temperature_c": 40})
    assert gpu.labelled_owners[0].job == 'a"} 5,UUID="b\\\n'


def describe(proc, gpu, minor):
    folder = proc / f"driver/nvidia/gpus/{pci_bus_id(gpu)}.0"
    folder.mkdir(parents=True)
    (folder / "information").write_text(f"GPU UUID: \t {gpu_uuid(gpu)}\nDevice Minor: \t {minor}\n")


def test_the_drivers_device_numbers_win_over_the_label(scraping, tmp_path):
    describe(tmp_path, 0, minor=6)
    describe(tmp_path, 1, minor=0)
    gpus = scraping.sample(series(0, DEV_GPU_TEMP=40), series(1, DEV_GPU_TEMP=40)).gpus
    assert [gpu.minor for gpu in gpus] == [6, 0]


def test_another_nodes_exporter_is_refused(scraping, tmp_path):
    describe(tmp_path, 0, minor=0)
    reading = scraping.sample(series(9, DEV_GPU_TEMP=40))
    assert not reading.gpus
    assert "another node's exporter" in reading.events[0].detail


def test_whatever_a_damaged_page_gives_can_be_sent(scraping):
    chance = random.Random(7)
    page = series(0, 'pod="p"', **OLD) + series(1, 'GPU_I_ID="1"', **EXPORTER_4_9, DEV_XID_ERRORS=31)
    pieces = ['"', "\\", "}", "{", "\n", "-", "9" * 30, "é" * 2000, "\0", " ", ""]
    for step in range(60):
        text = page
        for _ in range(6):
            at = chance.randrange(len(text))
            text = text[:at] + chance.choice(pieces) + text[at + chance.randrange(3) :]
        reading = scraping.sample(series(2, DEV_FAN_SPEED=step), text)
        block = wire.pack_block("gpu_samples", [Sample(1, gpu.subject, gpu.values) for gpu in reading.gpus])
        message = wire.Message("c", "n", "run", 0, 1, blocks=[block], events=reading.events)
        assert reading.gpus
        assert wire.decode(wire.encode(message)) == message
