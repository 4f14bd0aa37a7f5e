from datetime import timedelta

import pytest

from gpulens_core.errors import UserError
from gpulens_producers.logs.times import UNDATED_START
from support.logs import HEADER, START, XID_79, read, smi_rows, stamp, text

METRICS = text(HEADER, *smi_rows(2))
UUID = "GPU-11111111-2222-3333-4444-555555555555"


@pytest.mark.parametrize(
    "prefix",
    [
        "[Sat Mar 14 09:30:00 2026] ",
        "kern  :warn  : [Sat Mar 14 09:30:00 2026] ",
        "[Mar14 09:30] ",
        "2026-03-14T10:30:00,000000+01:00 ",
        "2026-03-14T09:30:00+0000 gpu7 kernel: ",
        "2026-03-14T09:30:00.000000+00:00 gpu7 kernel: [ 81.5] ",
        "Sat 2026-03-14 09:30:00 UTC gpu7 kernel: ",
        "Mar 14 09:30:00 gpu7 kernel: [ 81.5] ",
        "1773480600.000000 gpu7 kernel: ",
    ],
)
def test_spelling_beside_one_nodes_metrics(prefix: str) -> None:
    events = read(text(prefix + "usb 1-1: new device", prefix + XID_79), METRICS).events
    assert events.select("ts", "node", "pci_bus_id", "code").rows() == [(START, "node1", "0000:3b:00", 79)]


@pytest.mark.parametrize("prefix", ["[   81.500000] ", "<4>[81.5] ", "4,1021,81500000,-;"])
def test_time_since_boot(prefix: str) -> None:
    assert read(text(prefix + XID_79)).events["ts"].to_list() == [UNDATED_START + timedelta(seconds=81.5)]


def test_syslog_names_its_hosts_and_runs_into_the_new_year() -> None:
    lines = [
        f"Dec 31 23:59:59 a kernel: {XID_79}",
        f"Jan  1 00:00:00 a monitor[42]: saw {XID_79}",
        f"Jan  1 00:00:01 b kernel: {XID_79}",
    ]
    events = read(text(*lines), METRICS).events
    assert events["node"].to_list() == ["a", "b"]
    assert events["ts"].diff()[1] == timedelta(seconds=2)


def test_uuid_finds_the_node_and_the_index() -> None:
    other = text("timestamp, index, uuid, power.draw", f"{stamp(0)}, 5, {UUID}, 70")
    kernel = text(f"[1.0] NVRM: GPU at PCI:0000:3b:00: {UUID}", f"[1.0] {XID_79}")
    assert read(METRICS, other, kernel).events.select("node", "gpu", "gpu_uuid").rows() == [
        ("node1", 5, UUID)
    ]


def test_oom_kill_and_a_message_of_three_lines() -> None:
    lines = [
        "[5.0] oom-kill:constraint=CONSTRAINT_MEMCG,task_memcg=/jobs/7,task=python,pid=42,uid=0",
        "[5.0] Memory cgroup out of memory: Killed process 42 (python) total-vm:9kB",
        "[6.0] NVRM: The NVIDIA GPU 0000:3b:00.0",
        "      NVRM: (PCI ID: 10de:2330) installed in this system has",
        "      NVRM: fallen off the bus and is not responding to commands.",
    ]
    events = read(text(*lines)).events
    assert events.select("kind", "cgroup", "code").rows() == [
        ("oom_kill", "/jobs/7", None),
        ("xid", None, 79),
    ]


def test_cut_xid_is_not_another_xid() -> None:
    log = read("[1.0] NVRM: Xid (PCI:0000:3b:00): 13")
    assert (log.events.height, log.rejected) == (0, 1)


def test_an_applications_log_is_no_kernel_log() -> None:
    with pytest.raises(UserError, match="no header"):
        read(text("2026-03-14T09:30:00Z epoch 1 done"))
    assert read(text("-- No entries --")).notes.format == "kernel log"


def test_no_gpu_lines() -> None:
    log = read(text("[0.1] ACPI: bus type PCI registered", "[0.2] audit: nvidia-smi,power.draw,index"))
    assert (log.notes.format, log.events.height, log.rejected) == ("kernel log", 0, 0)
