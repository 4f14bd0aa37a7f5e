"""The kernel's messages about GPUs, OOM kills and boots, wherever their text was read from."""

import re

from gpulens_core.records import MAX_DETAIL_CHARS, MAX_LABEL_CHARS, Event, EventKind, Subject

SOURCE = "kernel_log"
XID_OFF_THE_BUS = 79

_PCI = r"(?P<pci>(?:[0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[0-9a-fA-F]{2})(?:\.[0-7])?"
_PCI_PARTS = re.compile(r"(?:pci:)?(?:([0-9a-f]{1,8}):)?([0-9a-f]{2}:[0-9a-f]{2})(?:\.[0-7])?")

# NVRM: Xid (PCI:0000:9b:00): 119, pid=2024380, name=nvidia-smi, Timeout after 6s of waiting for RPC ...
# "PCI:", pid and name are optional, and MIG adds " GPU-I:05" after the address.
_XID = re.compile(rf"NVRM: Xid \((?:PCI:)?{_PCI}[^)]{{0,40}}\): (?P<code>\d{{1,6}})\b")
# NVRM: GPU 0000:18:00.0: GPU has fallen off the bus.
# NVRM: GPU at 0000:01:00.0 has fallen off the bus.
_OFF_THE_BUS = re.compile(rf"NVRM: (?:The NVIDIA )?GPU (?:at )?(?:PCI:)?{_PCI}.{{0,160}}?fallen off the bus")
# NVRM: GPU at PCI:0000:9b:00: GPU-509665ad-b600-ac93-3616-d754b23d636d
_GPU_UUID = re.compile(rf"NVRM: GPU at (?:PCI:)?{_PCI}: (?P<uuid>GPU-[0-9a-f-]{{36}})")
# Memory cgroup out of memory: Killed process 4242 (python) total-vm:90112kB, anon-rss:65024kB, ...
# Every kernel prints this line once for each victim; the lines around it vary.
_OOM_KILL = re.compile(r"Killed process (?P<pid>\d{1,9})(?:, UID \d+,)? \(.{0,64}\)")
# oom-kill:constraint=CONSTRAINT_MEMCG,...,task_memcg=/jobs/7,task=python,pid=4242,uid=0
_OOM_CGROUP = re.compile(r"oom-kill:.*?,task_memcg=(?P<cgroup>/.*?),task=.{0,64},pid=(?P<pid>\d{1,9}),uid=")
# Linux version 5.15.0-112-generic (buildd@lcy02-amd64-051) (gcc ...
_BOOT = re.compile(r"\bLinux version \d+\.\d+\S* \(")
_XID_PID = re.compile(r", pid=(?P<pid>\d{1,9}),")


def normal_pci(text: str) -> str:
    """A PCI address as "0000:9b:00", from any tool's spelling. Other text is only put in lower case."""
    text = text.strip().lower()
    parts = _PCI_PARTS.fullmatch(text)
    return f"{int(parts[1] or '0', 16):04x}:{parts[2]}" if parts else text


def parse_kernel_message(text: str, ts_us: int) -> Event | None:
    """The event that one message tells of, if any. A prefix, such as syslog's, does no harm."""
    text = text.strip()[:MAX_DETAIL_CHARS]
    if found := _XID.search(text):
        return _xid(found, int(found["code"]), ts_us)
    if found := _OFF_THE_BUS.search(text):
        return _xid(found, XID_OFF_THE_BUS, ts_us)
    if _OOM_KILL.search(text):
        return Event(ts_us, EventKind.OOM_KILL, source=SOURCE, detail=text)
    if found := _BOOT.search(text):
        return Event(ts_us, EventKind.REBOOT, source=SOURCE, detail=text[found.start() :])
    return None


def _xid(found: re.Match[str], code: int, ts_us: int) -> Event:
    subject = Subject(pci_bus_id=normal_pci(found["pci"]))
    return Event(ts_us, EventKind.XID, subject, SOURCE, code, found.string[found.start() :])


def parse_gpu_uuid(text: str) -> tuple[str, str] | None:
    """The PCI address and UUID in the line that the driver prints before a GPU's first Xid."""
    found = _GPU_UUID.search(text)
    return (normal_pci(found["pci"]), found["uuid"]) if found else None


def parse_oom_cgroup(text: str) -> tuple[int, str] | None:
    """The victim's pid and memory cgroup, in the line that kernels from 5.0 print before a kill."""
    found = _OOM_CGROUP.search(text[:MAX_DETAIL_CHARS])
    return (int(found["pid"]), found["cgroup"][:MAX_LABEL_CHARS]) if found else None


def named_pid(text: str) -> int | None:
    """The victim of an OOM kill, or the process that an Xid names."""
    found = _OOM_KILL.search(text) or _XID_PID.search(text)
    return int(found["pid"]) if found else None
