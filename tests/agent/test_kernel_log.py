import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpulens_core import wire
from gpulens_core.records import Subject
from gpulens_detectors.xids import APPLICATION, DEGRADED, FATAL
from gpulens_producers.collectors.kernel_log import APPLICATION_XIDS, KernelLogCollector
from gpulens_producers.kernel_messages import normal_pci, parse_kernel_message
from support.fake_system import NOW_US

PCI = "0000:9b:00"
KILL = "Memory cgroup out of memory: Killed process 42 (python) total-vm:90112kB, anon-rss:65024kB"


def xid(code):
    return f"NVRM: Xid (PCI:{PCI}): {code}, pid=42, name=python, Ch 00000008"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (xid(31), ("xid", 31, PCI)),
        ("NVRM: Xid (0000:9B:00): 48, An uncorrectable double bit error", ("xid", 48, PCI)),
        (
            "kernel: NVRM: Xid (PCI:0000:9b:00 GPU-I:05): 94, pid='<unknown>', name=<unknown>",
            ("xid", 94, PCI),
        ),
        ("NVRM: GPU 0000:9b:00.0: GPU has fallen off the bus.", ("xid", 79, PCI)),
        ("NVRM: GPU at 0000:9b:00.0 has fallen off the bus.", ("xid", 79, PCI)),
        (KILL, ("oom_kill", None, None)),
        ("Killed process 42 (a b), UID 1000, total-vm:1kB", ("oom_kill", None, None)),
        ("Linux version 6.8.0-45-generic (buildd@host) (gcc 13)", ("reboot", None, None)),
        ("Out of memory: Kill process 42 (python) score 900 or sacrifice child", None),
        ("oom_reaper: reaped process 42 (python), now anon-rss:0kB", None),
        ("nvidia-nvswitch0: SXid (PCI:0000:9b:00.0): 12028, Non-fatal", None),
    ],
)
def test_messages(text, expected):
    event = parse_kernel_message(text, NOW_US)
    assert (event and (event.kind, event.code, event.subject.pci_bus_id)) == expected


@pytest.mark.parametrize("text", ["00000000:9B:00.0", "PCI:0000:9b:00", "9b:00.0", " 0000:9b:00 "])
def test_pci_addresses_have_one_spelling(text):
    assert normal_pci(text) == PCI


@settings(derandomize=True, max_examples=100)
@given(st.integers(0, 10**12), st.text(), st.integers(1, 5000))
def test_whatever_an_xid_says_its_message_can_be_read(code, words, repeats):
    event = parse_kernel_message(xid(code) + words * repeats, NOW_US)
    message = wire.Message("c", "n", "run", 0, NOW_US, events=[event] if event else [])
    assert wire.decode(wire.encode(message)) == message


def test_a_real_log(corpus):
    lines = (corpus / "telemetry" / "dmesg-xid-119.log").read_text().splitlines()
    events = [event for line in lines if (event := parse_kernel_message(line, NOW_US))]
    assert [(event.code, event.subject.pci_bus_id) for event in events] == [(119, PCI)] * 5


def test_agent_and_detectors_agree_on_whose_fault_an_xid_is():
    assert APPLICATION.keys() <= APPLICATION_XIDS
    assert APPLICATION_XIDS.isdisjoint(FATAL | DEGRADED)


def test_of_old_records_only_hardware_faults_are_news_and_they_keep_their_time(fake):
    uuid = "GPU-509665ad-0000-0000-0000-000000000000"
    fake.log("Linux version 6.8.0 (buildd@host)", uptime_s=0)
    for text in (f"NVRM: GPU at PCI:{PCI}: {uuid}", KILL, xid(31), xid(48)):
        fake.log(text, uptime_s=100)
    fake.log(xid(13), uptime_s=990)
    events = fake.after(0, KernelLogCollector(fake.system)).events
    assert [(event.code, (NOW_US - event.ts) / 1e6) for event in events] == [(48, 900), (13, 10)]
    assert events[0].subject == Subject(gpu_uuid=uuid, pci_bus_id=PCI)


@pytest.mark.parametrize("drift_s", [-600, 600])
def test_a_new_record_is_new_however_the_logs_clock_has_drifted(fake, drift_s):
    fake.log("booting")
    collector = KernelLogCollector(fake.system)
    fake.after(0, collector)
    fake.log(KILL, uptime_s=fake.uptime_s + drift_s)
    (kill,) = fake.after(1, collector).events
    assert NOW_US - 1_000_000 <= kill.ts <= NOW_US


def test_a_kill_gets_the_cgroup_of_its_own_victim_only(fake):
    fake.log("oom-kill:constraint=CONSTRAINT_MEMCG,oom_memcg=/a,task_memcg=/a/b,task=python,pid=42,uid=0")
    fake.log(KILL)
    fake.log(KILL.replace("42", "43"))
    events = fake.after(0, KernelLogCollector(fake.system)).events
    assert [event.subject.cgroup for event in events] == ["/a/b", None]


def test_a_message_of_several_lines_is_read_and_a_programs_words_are_not(fake):
    lines = (
        "NVRM: The NVIDIA GPU 0000:9b:00.0",
        "NVRM: installed in this system has",
        "NVRM: fallen off the bus",
    )
    fake.log(r"\x0a".join(lines))
    fake.log(f"train.py[7]: {xid(48)}", priority=14)
    assert [event.code for event in fake.after(0, KernelLogCollector(fake.system)).events] == [79]


def test_a_storm_is_cut_short_and_hides_no_other_xid(fake):
    for code in [45] * 2000 + [48]:
        fake.log(xid(code))
    assert [event.code for event in fake.after(0, KernelLogCollector(fake.system)).events] == [45] * 20 + [48]
