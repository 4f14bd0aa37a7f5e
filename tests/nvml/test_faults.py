"""Lost GPUs, calls that never return, Xids, and a driver or reader that is not there."""

import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

from gpulens_core.records import EventKind
from gpulens_producers.collectors.base import Unavailable
from gpulens_producers.collectors.nvml import NvmlCollector
from gpulens_producers.collectors.nvml.process import ReaderProcess
from gpulens_producers.collectors.nvml.readers import MAX_PROCESSES
from support import fake_nvml
from support.fake_nvml import DRIVER, gpu_uuid, pci_bus_id
from support.nvml_sampling import Sampler, reader_processes

FAILED, RECOVERED = EventKind.COLLECTOR_FAILED, EventKind.COLLECTOR_RECOVERED
LOST, RESET = EventKind.GPU_LOST, EventKind.GPU_RESET


def indexes(gpus):
    return [gpu.subject.gpu for gpu in gpus]


def await_new_reader(sampler):
    known = set(reader_processes())
    sampler.until(lambda _: known.isdisjoint(reader_processes()))


def test_a_hung_call_stops_no_other_gpu_and_is_reported_once(rig):
    nvml, sampler = rig(gpus=4, hang_s=2)
    sampler.full(4)
    nvml.hang(0, "nvmlDeviceGetPowerUsage")
    assert indexes(sampler.full(3)) == [1, 2, 3]
    assert sampler.events == [], "the others must flow before the call counts as hung"
    sampler.until(lambda now: now.events)
    assert indexes(sampler.full(3, times=5)) == [1, 2, 3]
    (event,) = sampler.events
    assert (event.kind, event.source, event.subject.gpu_uuid) == (FAILED, "nvml", gpu_uuid(0))
    assert "nvmlDeviceGetPowerUsage" in event.detail
    assert "nvmlDeviceGetPowerUsage" in sampler.collector.notes()[0]
    (reader,) = reader_processes()
    # However many samples have passed: the main thread, the stuck one, and the one that reads the rest.
    sampler.until(lambda _: reader.num_threads() == 3)
    nvml.mend(0)
    sampler.full(4, times=2)
    assert sampler.changes() == [(FAILED, 0), (RECOVERED, 0)]


def test_gpus_that_hang_from_the_start(rig):
    nvml, sampler = rig(gpus=8, hang_s=2)
    for gpu in range(7):
        nvml.hang(gpu)
    assert indexes(sampler.full(1)) == [7]
    sampler.until(lambda _: len(sampler.events) == 7)
    assert sorted(sampler.changes()) == [(FAILED, gpu) for gpu in range(7)]
    nvml.mend(3)
    sampler.full(2)
    assert sampler.changes()[7:] == [(RECOVERED, 3)]


def test_a_slow_gpu_is_still_sampled(rig):
    nvml, sampler = rig()
    sampler.full(1)
    nvml.slow(0, "nvmlDeviceGetPowerUsage", 0.7)
    assert sampler.full(1, times=3)[0].values["power_w"] == 612.5
    assert sampler.events == []


def test_a_gpu_too_slow_to_sample_is_reported_though_no_one_call_hangs(rig):
    nvml, sampler = rig(hang_s=2)
    sampler.full(1)
    nvml.slow(0, fake_nvml.EVERY_CALL, 0.5)
    (event,) = sampler.until(lambda now: now.events).events
    assert (event.kind, event.subject.gpu) == (FAILED, 0)
    assert "no read has finished" in event.detail


@pytest.mark.parametrize("error", [fake_nvml.GPU_IS_LOST, fake_nvml.RESET_REQUIRED, fake_nvml.UNKNOWN])
def test_a_lost_gpu_is_reported_once_and_so_is_its_return(rig, error):
    nvml, sampler = rig(gpus=3)
    sampler.full(3)
    nvml.fail(1, error)
    assert indexes(sampler.full(2, times=3)) == [0, 2]
    (event,) = sampler.events
    assert (event.kind, event.subject.gpu_uuid, event.subject.pci_bus_id) == (
        LOST,
        gpu_uuid(1),
        pci_bus_id(1),
    )
    assert any("GPU 1" in note and "is lost" in note for note in sampler.collector.notes())
    nvml.set(1, energy_mj=0)
    nvml.mend(1)
    sampler.full(3, times=2)
    assert sampler.changes() == [(LOST, 1), (RESET, 1)]


def test_a_gpu_that_is_lost_from_the_start_is_known_by_its_index(rig):
    nvml, sampler = rig(gpus=2)
    nvml.fail(0, fake_nvml.UNKNOWN)
    assert indexes(sampler.full(1, times=2)) == [1]
    nvml.mend(0)
    sampler.full(2)
    nvml.xid(0, 31)
    sampler.until(lambda now: now.events)
    assert sampler.changes() == [(LOST, 0), (RESET, 0), (EventKind.XID, 0)]
    nvml.lose(0)
    sampler.until(lambda now: now.events)
    # The first reset must name the GPU as its loss did, or that incident would never resolve.
    assert [event.subject.gpu_uuid for event in sampler.events] == [None, None, gpu_uuid(0), gpu_uuid(0)]


def test_a_gpu_that_only_gives_errors_repeats_no_old_values(rig):
    nvml, sampler = rig(gpus=2)
    sampler.full(2)
    nvml.fail(0, 0, "nvmlDeviceGetHandleByIndex_v2")
    nvml.fail(0, fake_nvml.UNKNOWN)
    assert indexes(sampler.full(1, times=3)) == [1]
    assert sampler.changes() == [(FAILED, 0)]


def test_a_gpu_that_this_process_may_not_open_is_no_fault(rig):
    nvml, sampler = rig(gpus=2)
    nvml.fail(0, fake_nvml.NO_PERMISSION)
    assert indexes(sampler.full(1, times=2)) == [1]
    assert sampler.events == []
    assert sampler.collector.notes()[0] == "GPU 0: cannot be read: not permitted (run as root)"


def test_a_new_reader_repeats_no_event_and_follows_gpus_to_new_indexes(rig):
    nvml, sampler = rig(gpus=2, retry_s=0.3)
    sampler.full(2)
    nvml.lose(0)
    await_new_reader(sampler)
    assert indexes(sampler.full(1, times=2)) == [1]
    assert sampler.changes() == [(LOST, 0)]
    sampler.collector._readers.close()
    nvml.set(DRIVER, count=1)  # the lost GPU drops out of the list, and the other moves up
    nvml.set(0, uuid=gpu_uuid(1))
    nvml.mend(0)
    assert sampler.full(1, times=2)[0].subject.gpu_uuid == gpu_uuid(1)
    assert sampler.changes() == [(LOST, 0)]
    nvml.set(1, uuid=gpu_uuid(0))
    nvml.set(DRIVER, count=2)  # only a new reader counts again
    sampler.full(2)
    assert [(event.kind, event.subject.gpu_uuid) for event in sampler.events[1:]] == [(RESET, gpu_uuid(0))]


def test_a_gpu_that_drops_out_of_the_list_is_lost(rig):
    nvml, sampler = rig(gpus=2, retry_s=0.1)
    sampler.full(2)
    nvml.set(DRIVER, count=1)
    reader_processes()[0].kill()
    sampler.full(1, times=2)
    assert sampler.changes() == [(FAILED, None), (RECOVERED, None), (LOST, 1)]
    assert "status -9" in sampler.events[0].detail


def test_the_old_reader_serves_on_while_its_successor_hangs(rig):
    nvml, sampler = rig(gpus=2, retry_s=0.1)
    sampler.full(2)
    (reader,) = reader_processes()
    nvml.hang(DRIVER, "nvmlInitWithFlags")
    nvml.lose(0)
    sampler.until(lambda _: len(reader_processes()) == 2)
    assert indexes(sampler.full(1, times=25)) == [1]
    assert reader in reader_processes()
    assert sampler.changes() == [(LOST, 0)]


def test_readers_that_cannot_be_killed_are_capped(rig, monkeypatch):
    nvml, sampler = rig(gpus=2, hang_s=1, retry_s=0.01)
    nvml.hang(0, "nvmlDeviceGetPowerUsage")
    kill, spared = ReaderProcess.kill, []
    # No test can put a process into D state, so these readers are spared instead.
    monkeypatch.setattr(ReaderProcess, "kill", lambda reader: spared.append(reader))
    try:
        sampler.until(lambda _: len(spared) == MAX_PROCESSES - 1)
        assert indexes(sampler.full(1, times=10)) == [1]
        assert len(reader_processes()) == MAX_PROCESSES
        assert sampler.changes() == [(FAILED, 0)]
    finally:
        monkeypatch.setattr(ReaderProcess, "kill", kill)
        for reader in spared:
            reader.kill()


def test_a_frozen_reader_is_reported_and_replaced(rig):
    _, sampler = rig(hang_s=2, retry_s=0.1)
    sampler.full(1)
    reader_processes()[0].suspend()
    await_new_reader(sampler)
    sampler.full(1)
    assert sampler.changes() == [(FAILED, None), (RECOVERED, None)]


def test_a_driver_that_hangs_as_it_starts(rig):
    nvml, sampler = rig(hang_s=0.7, retry_s=0.1)
    nvml.hang(DRIVER, "nvmlInitWithFlags")
    (event,) = sampler.until(lambda now: now.events).events
    assert "nvmlInit" in event.detail
    nvml.mend(DRIVER)
    sampler.full(1)
    assert sampler.changes() == [(FAILED, None), (RECOVERED, None)]


def test_a_restarted_energy_counter_is_a_reset_and_no_old_error_count_outlives_it(rig):
    nvml, sampler = rig()
    nvml.set(0, ecc_uncorrected=2, remap_pending=1)
    sampler.full(1)
    nvml.set(0, energy_mj=200_000, ecc_uncorrected=0, remap_pending=0)
    (gpu,) = sampler.until(lambda now: now.events).gpus
    assert (gpu.values["ecc_uncorrected_count"], gpu.values["remap_pending"]) == (0, 0)
    sampler.full(1, times=2)
    assert sampler.changes() == [(RESET, 0)]


def test_a_blank_energy_marker_is_no_reset(rig):
    nvml, sampler = rig()
    sampler.full(1)
    nvml.set(0, energy_mj=0x7FFFFFFFFFFFFFF0)
    sampler.full(1, times=2)
    nvml.set(0, energy_mj=fake_nvml.H100["energy_mj"])
    sampler.full(1, times=2)
    assert sampler.events == []


def test_xids_are_events_even_from_a_hung_gpu(rig):
    nvml, sampler = rig(gpus=3)
    sampler.full(3)
    nvml.hang(2)
    sampler.full(2)
    nvml.set(1, remap_pending=1)
    for gpu, code in [(2, 119), (1, 63), (1, 63), (0, 999)]:
        nvml.xid(gpu, code)
    nvml.xid(0, 94, gpu_instance=5)
    gpus = sampler.full(2, times=2)
    assert {(event.kind, event.source) for event in sampler.events} == {(EventKind.XID, "nvml")}
    seen = [(event.subject.gpu, event.code) for event in sampler.events]
    assert seen == [(2, 119), (1, 63), (1, 63), (0, None), (0, 94)]
    assert sampler.events[0].subject.pci_bus_id == pci_bus_id(2)
    assert sampler.events[-1].detail == "Xid 94 on GPU instance 5"
    assert gpus[1].values["remap_pending"] == 1, "an Xid must not wait a minute for its counters"


def test_a_hung_event_queue_stops_no_sample(rig):
    nvml, sampler = rig(hang_s=1)
    sampler.full(1)
    nvml.hang(DRIVER, "nvmlEventSetWait_v2")
    sampler.until(lambda now: now.events)
    sampler.full(1)
    nvml.mend(DRIVER)
    sampler.until(lambda now: now.events)
    assert sampler.changes() == [(FAILED, None), (RECOVERED, None)]


def test_a_driver_without_events_is_read_and_says_so(rig):
    _, sampler = rig(missing_symbols=["nvmlEventSet*"])
    sampler.full(1)
    assert sampler.collector.notes()[-1].endswith("not supported: Xid events")


@pytest.mark.parametrize(
    ("error", "reason", "fix"),
    [
        (fake_nvml.DRIVER_NOT_LOADED, "not loaded", "modprobe"),
        (fake_nvml.VERSION_MISMATCH, "version mismatch", "Reboot"),
        (fake_nvml.NO_PERMISSION, "no permission", "/dev/nvidia"),
        (fake_nvml.UNKNOWN, "Unknown Error", "nvidia-smi"),
    ],
)
def test_a_driver_that_cannot_start_is_unavailable_until_it_can(rig, error, reason, fix):
    nvml, sampler = rig(retry_s=0.2)
    nvml.fail(DRIVER, error)
    with pytest.raises(Unavailable, match=reason) as raised:
        sampler.full(1)
    assert fix in raised.value.fix
    assert reader_processes() == []
    nvml.mend(DRIVER)
    gpus, deadline_s = [], time.monotonic() + 60
    while not gpus and time.monotonic() < deadline_s:
        with suppress(Unavailable):
            gpus = sampler.sample().gpus
    assert indexes(gpus) == [0]


def test_a_driver_without_gpus_is_unavailable(rig):
    _, sampler = rig(gpus=0)
    with pytest.raises(Unavailable, match="lists no GPU"):
        sampler.full(1)


def test_no_library_leaves_no_process_and_is_not_tried_at_every_sample(tmp_path, monkeypatch):
    # An empty file hides a real driver too, if this machine has one.
    (tmp_path / "libnvidia-ml.so.1").touch()
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    sampler = Sampler(NvmlCollector(retry_s=600))
    with pytest.raises(Unavailable, match="no NVIDIA driver") as raised:
        sampler.full(1)
    assert "install the driver" in raised.value.fix
    assert reader_processes() == []
    monkeypatch.setattr(subprocess, "Popen", lambda *_, **__: pytest.fail("it started another reader"))
    with pytest.raises(Unavailable, match="no NVIDIA driver"):
        sampler.sample()


def test_close_ends_a_stuck_reader_for_good(rig):
    nvml, sampler = rig(gpus=2, retry_s=0.01)
    sampler.full(2)
    nvml.hang(0)
    sampler.full(1)
    (reader,) = reader_processes()
    sampler.collector.close()
    assert psutil.wait_procs([reader], timeout=30)[1] == []
    assert sampler.sample().gpus == []
    assert reader_processes() == []


def test_a_stuck_reader_ends_with_a_killed_agent(rig):
    nvml, _ = rig(gpus=2)
    nvml.hang(0)
    program = (
        "from gpulens_producers.collectors.nvml import *; c = NvmlCollector(); c.collect(0); input('\\n')"
    )
    with subprocess.Popen(
        [sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as agent:
        agent.stdout.readline()
        (reader,) = psutil.Process(agent.pid).children()
        agent.kill()
    deadline_s = time.monotonic() + 30
    with suppress(psutil.NoSuchProcess):
        while reader.status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline_s
            time.sleep(0.05)


def test_the_reader_imports_no_other_package():
    program = (
        "import sys; before = set(sys.modules); import gpulens_producers.collectors.nvml_reader.__main__;"
        "print(*{name.split('.')[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)"
    )
    imported = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert set(imported.split()) == {"gpulens_producers", "pynvml"}
