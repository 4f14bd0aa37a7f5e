"""What the collector reads from healthy cards, through the real pynvml."""

import os

import pytest

from gpulens_core.metrics.gpu import GPU_METRICS
from gpulens_core.records import Subject
from gpulens_producers.collectors.base import GpuProcess
from support.fake_nvml import GIB, MIB, NO_PERMISSION, NOT_SUPPORTED, UNKNOWN, Process, gpu_uuid

ACTIVITY = {"engine_active_pct", "sm_active_pct", "sm_occupancy_pct", "tensor_active_pct", "dram_active_pct"}
MEMORY = {"memory_used_bytes", "memory_free_bytes", "memory_total_bytes"}


def test_every_metric_in_its_unit(rig):
    nvml, sampler = rig(gpus=2)
    nvml.set(1, fan=45, reasons=0x24, energy_mj_per_s=0, nvlinks_down=2, pcie_replays=6, pcie_generation=4)
    nvml.set(1, pcie_width=8, ecc_corrected=11, ecc_uncorrected=12, margin=-3)
    nvml.set(1, remapped_correctable=3, remapped_uncorrectable=2, remap_pending=1)
    _, gpu = sampler.full(2, times=2)
    assert gpu.subject == Subject(1, gpu_uuid(1), "NVIDIA H100 80GB HBM3", "0000:1b:00")
    assert gpu.values == {
        "utilization_pct": 97,
        "memory_busy_pct": 41,
        "engine_active_pct": 96.5,
        "sm_active_pct": 88.5,
        "sm_occupancy_pct": 35.5,
        "tensor_active_pct": 52.5,
        "dram_active_pct": 33.5,
        "memory_used_bytes": 60 * GIB,
        "memory_free_bytes": 19_640 * MIB,
        "memory_total_bytes": 81_559 * MIB,
        "temperature_c": 61,
        "memory_temperature_c": 68,
        "thermal_margin_c": -3,
        "temperature_limit_c": 87,
        "memory_temperature_limit_c": 95,
        "sm_clock_mhz": 1965,
        "sm_clock_max_mhz": 1980,
        "memory_clock_mhz": 2619,
        "clock_reasons": 0x24,
        "clock_reasons_known": 0x1FF,
        "power_w": 612.5,
        "power_limit_w": 700,
        "energy_j": 5_000_000,
        "fan_pct": 45,
        "pcie_tx_bytes_per_s": 40 * MIB,
        "pcie_rx_bytes_per_s": 800 * MIB,
        "pcie_generation": 4,
        "pcie_generation_max": 5,
        "pcie_lanes": 8,
        "pcie_lanes_max": 16,
        "pcie_replay_count": 6,
        "nvlink_tx_bytes_per_s": 30_000 * MIB,
        "nvlink_rx_bytes_per_s": 20_000 * MIB,
        "nvlink_up_count": 16,
        "ecc_corrected_count": 11,
        "ecc_uncorrected_count": 12,
        "remapped_correctable_count": 3,
        "remapped_uncorrectable_count": 2,
        "remap_pending": 1,
        "remap_failed": 0,
        "mig_enabled": 0,
        "process_count": 0,
    }
    left_to_the_agent = {"tenant_count", "busy_tenant_count"}
    left_to_the_agent |= {"remote_cpu_pct", "remote_memory_pct", "scatter_level"}
    assert gpu.values.keys() == {metric.name for metric in GPU_METRICS} - left_to_the_agent
    assert sampler.events == []
    assert sampler.collector.notes() == ["GPU 0 (NVIDIA H100 80GB HBM3): not supported: fan_pct"]


def test_fast_values_follow_the_card_and_slow_ones_are_repeated_without_asking(rig):
    nvml, sampler = rig()
    sampler.full(1, times=2)
    nvml.count_calls()
    nvml.set(0, temperature=88, sm_clock=1200)
    (gpu,) = sampler.full(1, times=2)
    assert (gpu.values["temperature_c"], gpu.values["sm_clock_mhz"]) == (88, 1200)
    assert (gpu.values["sm_clock_max_mhz"], gpu.values["nvlink_up_count"]) == (1980, 18)
    spared = ("UUID", "MaxClockInfo", "TemperatureThreshold", "NvLinkState", "RemappedRows", "PcieThroughput")
    assert not nvml.calls(0).keys() & {f"nvmlDeviceGet{name}" for name in spared}
    assert nvml.calls(0)["nvmlDeviceGetPowerUsage"] >= 2


def test_unsupported_is_left_out_named_and_not_asked_again(rig):
    nvml, sampler = rig()
    nvml.count_calls()
    nvml.set(0, power_mw=None, memory_temperature=None, ecc_corrected=None, nvlinks=None, gpm_5=None)
    nvml.fail(0, NO_PERMISSION, "nvmlDeviceGetComputeRunningProcesses_v3")
    nvml.fail(0, NO_PERMISSION, "nvmlDeviceGetComputeRunningProcesses_v2")
    (gpu,) = sampler.full(1, times=3)
    absent = {
        "power_w",
        "memory_temperature_c",
        "ecc_corrected_count",
        "nvlink_up_count",
        "tensor_active_pct",
    }
    assert not gpu.values.keys() & {*absent, "process_count"}
    assert gpu.values["sm_active_pct"] == 88.5
    assert gpu.processes is None
    assert nvml.calls(0)["nvmlDeviceGetPowerUsage"] == nvml.calls(0)["nvmlDeviceGetFieldValues"] == 1
    assert sampler.events == []
    unsupported, forbidden = sampler.collector.notes()
    assert set(unsupported.split("not supported: ")[1].split(", ")) == {*absent, "fan_pct"}
    assert forbidden.endswith("not permitted (run as root): process_count")


@pytest.mark.parametrize(
    ("call", "metric"), [("nvmlDeviceGetPowerUsage", "power_w"), ("nvmlGpmSampleGet", "sm_active_pct")]
)
def test_a_passing_error_costs_one_value_and_is_asked_again(rig, call, metric):
    nvml, sampler = rig()
    sampler.full(1, times=2)
    nvml.fail(0, UNKNOWN, call)
    assert sampler.until(lambda now: now.gpus and metric not in now.gpus[0].values).gpus[0].values["energy_j"]
    nvml.mend(0)
    sampler.until(lambda now: now.gpus and metric in now.gpus[0].values)
    assert sampler.events == []


def test_an_old_driver_is_read_through_its_older_calls(rig):
    newer = ("TemperatureV", "MarginTemperature", "MemoryInfo_v2", "ComputeRunningProcesses_v3")
    renamed = ("CurrentClocksEventReasons", "SupportedClocksEventReasons")
    nvml, sampler = rig(missing_symbols=["nvmlGpm*", *(f"nvmlDeviceGet{name}" for name in newer + renamed)])
    nvml.set(0, reasons=0x40, temperature=80, remapped_correctable=None, retirement_pending=1)
    nvml.set_processes(0, [Process(os.getpid())])
    (gpu,) = sampler.full(1, times=2)
    assert gpu.values["temperature_c"] == 80
    assert gpu.values["thermal_margin_c"] == 87 - 80
    assert (gpu.values["clock_reasons"], gpu.values["clock_reasons_known"]) == (0x40, 0x1FF)
    assert gpu.values["memory_free_bytes"] == 19_640 * MIB
    assert gpu.values["remap_pending"] == 1
    assert not gpu.values.keys() & {*ACTIVITY, "remap_failed"}
    assert gpu.processes == [GpuProcess(os.getpid(), GIB, True)]
    old, unsupported = sampler.collector.notes()
    assert set(old.split("needs a newer driver: ")[1].split(", ")) == ACTIVITY
    assert "remap_failed" in unsupported


def test_traffic_without_gpm(rig):
    nvml, sampler = rig()
    nvml.set(0, gpm=0)
    (first,), (second,) = sampler.full(1), sampler.full(1)
    assert first.values["pcie_tx_bytes_per_s"] == 30_000 * 1024
    assert first.values["pcie_rx_bytes_per_s"] == 900_000 * 1024
    assert "pcie_tx_bytes_per_s" not in second.values, "a 20 ms glimpse must not be repeated"
    assert "nvlink_tx_bytes_per_s" not in first.values
    rates = {"nvlink_tx_bytes_per_s": 4 * GIB, "nvlink_rx_bytes_per_s": 2 * GIB}
    sampler.until(
        lambda now: (
            now.gpus and {name: now.gpus[0].values[name] for name in rates} == pytest.approx(rates, 0.02)
        )
    )
    nvml.set(0, nvlink_tx_kib_per_s=0)  # the counter falls back to 0
    reading = sampler.until(lambda now: now.gpus and now.gpus[0].values.get("nvlink_tx_bytes_per_s", 0) <= 0)
    assert "nvlink_tx_bytes_per_s" not in reading.gpus[0].values


@pytest.mark.parametrize(
    ("scenario", "absent"),
    [
        ({"memory_temperature": 0}, {"memory_temperature_c"}),
        ({"memory_total": 0, "memory_reserved": 0, "memory_used": 0}, MEMORY),
        ({"temperature_limit": 0, "margin": None}, {"temperature_limit_c", "thermal_margin_c"}),
        ({"temperature_limit": -2}, {"temperature_limit_c"}),
        ({"gpm_3": "nan"}, {"sm_occupancy_pct"}),
    ],
    ids=["no memory sensor", "unified memory", "T.Limit of 0", "negative T.Limit", "GPM not a number"],
)
def test_values_that_mean_unknown_are_left_out(rig, scenario, absent):
    nvml, sampler = rig(gpus=2)
    nvml.set(1, **scenario)
    usual, odd = sampler.full(2, times=2)
    assert usual.values.keys() - odd.values.keys() == absent


def test_processes_and_which_of_them_work(rig):
    nvml, sampler = rig(gpus=4)
    nvml.set_processes(0, [Process(100, 3 * GIB, 80), Process(101, 2 * GIB, 0)])
    nvml.set_processes(1, [Process(102, sm_pct=0)])
    nvml.set(1, utilization=0)
    nvml.set_processes(2, [Process(103, sm_pct=0)])  # the GPU is busy, and the driver names no one
    nvml.set_processes(3, [Process(104)])
    nvml.fail(3, NOT_SUPPORTED, "nvmlDeviceGetProcessUtilization")
    gpus = sampler.full(4)
    assert [gpu.processes for gpu in gpus] == [
        [GpuProcess(100, 3 * GIB, True), GpuProcess(101, 2 * GIB, False)],
        [GpuProcess(102, GIB, False)],
        [GpuProcess(103, GIB, None)],
        [GpuProcess(104, GIB, None)],
    ]
    assert [gpu.values["process_count"] for gpu in gpus] == [2, 1, 1, 1]
    nvml.set_processes(0, [Process(100), Process(105)])
    reading = sampler.until(lambda now: len(now.gpus) == 4 and now.gpus[0].processes[1].pid == 105)
    assert reading.gpus[0].processes[1].busy, "a newcomer must not be judged by an older answer"


def test_impossible_process_records_are_not_believed(rig):
    nvml, sampler = rig(gpus=2)
    nvml.set_processes(0, [Process(100), Process(pid=3 * GIB, memory_bytes=101)])
    nvml.set_processes(1, [Process(102, 2**64 - 1), Process(103, 200 * GIB)])
    swapped, unsized = sampler.full(2)
    assert swapped.processes is None
    assert "process_count" not in swapped.values
    assert swapped.values["utilization_pct"] == 97
    assert unsized.processes == [GpuProcess(102, None, True), GpuProcess(103, None, True)]
    assert any("impossible process ids" in note for note in sampler.collector.notes())


def test_mig_gives_a_reading_for_the_gpu_and_one_for_each_slice(rig):
    nvml, sampler = rig(gpus=2)
    nvml.set_processes(nvml.add_slice(1, 0, gpm_2=70, memory_used=5 * GIB), [Process(100, 5 * GIB)])
    nvml.add_slice(1, 3, gpm_2=0)
    nvml.set_processes(1, [Process(100, 5 * GIB)])
    whole, parent, busy, idle = sampler.full(4, times=2)
    assert (whole.values["mig_enabled"], parent.values["mig_enabled"]) == (0, 1)
    assert (parent.subject.gpu_uuid, parent.subject.parent_uuid) == (gpu_uuid(1), None)
    assert {"temperature_c", "power_w", "sm_clock_mhz", "pcie_rx_bytes_per_s"} <= parent.values.keys()
    assert not parent.values.keys() & {*ACTIVITY, *MEMORY, "utilization_pct", "process_count"}
    assert parent.processes is None
    assert busy.subject == Subject(1, "MIG-1-0", "NVIDIA H100 80GB HBM3 MIG 1g.10gb", parent_uuid=gpu_uuid(1))
    assert busy.values.keys() == {*ACTIVITY, *MEMORY, "process_count"}
    assert (busy.values["sm_active_pct"], busy.values["memory_used_bytes"]) == (70, 5 * GIB)
    assert busy.processes == [GpuProcess(100, 5 * GIB, None)]
    assert (idle.subject.gpu_uuid, idle.values["sm_active_pct"], idle.processes) == ("MIG-1-3", 0, [])


def test_device_numbers_are_the_drivers_and_not_the_index(rig):
    nvml, sampler = rig(gpus=3)
    for gpu, minor in enumerate([2, 0, None]):
        nvml.set(gpu, minor=minor)
    nvml.add_slice(1, 3)
    numbers = [(gpu.minor, gpu.gpu_instance) for gpu in sampler.full(4)]
    assert numbers == [(2, None), (0, None), (0, 10), (None, None)]


def test_where_the_nvlinks_lead(rig):
    nvml, sampler = rig(gpus=8)
    nvml.bridge(1, 2, 3)
    nvml.set(3, nvlinks=None)
    nvml.set(4, nvlinks_down=18)
    nvml.set(5, nvlink_ends="cpu")
    nvml.fail(6, NO_PERMISSION, "nvmlDeviceGetNvLinkState")
    nvml.fail(7, UNKNOWN, "nvmlDeviceGetNvLinkRemoteDeviceType")
    bridged = [{"0000:1c:00", "0000:1d:00"}, {"0000:1b:00", "0000:1d:00"}]
    assert [gpu.nvlinks for gpu in sampler.full(8)] == [{"switch"}, *bridged, set(), set(), set(), None, None]
    assert any(note.startswith("GPU 6") and "NVLink peers" in note for note in sampler.collector.notes())


def test_a_slice_without_gpm_has_unknown_activity(rig):
    nvml, sampler = rig()
    nvml.set(0, gpm=0)
    nvml.add_slice(0, 0)
    _, piece = sampler.full(2, times=2)
    assert piece.values.keys() == {*MEMORY, "process_count"}
    assert "sm_active_pct of slices" in sampler.collector.notes()[0]


def test_mig_is_followed_as_it_is_reconfigured(rig):
    nvml, sampler = rig()
    old = nvml.add_slice(0, 0)
    sampler.full(2)
    nvml.remove_slice(old)
    nvml.add_slice(0, 1)
    sampler.until(lambda now: [gpu.subject.gpu_uuid for gpu in now.gpus] == [gpu_uuid(0), "MIG-0-1"])
    nvml.set(0, mig=0, utilization=55, energy_mj=0)  # the change of mode resets the GPU
    (gpu,) = sampler.full(1)
    assert (gpu.values["mig_enabled"], gpu.values["utilization_pct"]) == (0, 55)
