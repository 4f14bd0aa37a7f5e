"""Gives each Xid its GPU and owner, and reports it once though NVML and the kernel log both tell of it."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from gpulens_core.records import Event, Subject
from gpulens_producers.attribution.jobs import Job
from gpulens_producers.attribution.tenants import owned_by
from gpulens_producers.kernel_messages import SOURCE, XID_OFF_THE_BUS, named_pid


class _Sighting(NamedTuple):
    subject: Subject
    since_us: int
    until_us: int


class GpuDirectory:
    """The GPUs that this run has seen, lost ones too, and who last had each."""

    def __init__(self, grace_us: int) -> None:
        # An Xid often ends its process, which is then gone by the time that the Xid is read.
        self._grace_us = grace_us
        self._gpus: dict[str, Subject] = {}  # by UUID and by PCI address
        self._owners: dict[str | None, _Sighting] = {}  # by UUID
        self._tenants: dict[int, _Sighting] = {}  # by pid

    def update(self, gpus: Iterable[Subject], jobs: Mapping[int, Job], now_us: int) -> None:
        for gpu in gpus:
            for key in filter(None, (gpu.gpu_uuid, gpu.pci_bus_id)):
                self._gpus[key] = gpu
            if gpu.run_id:
                last = self._owners.get(gpu.gpu_uuid)
                since_us = last.since_us if last and last.subject.run_id == gpu.run_id else now_us
                self._owners[gpu.gpu_uuid] = _Sighting(gpu, since_us, now_us)
        self._tenants |= {pid: _Sighting(job.owner, 0, now_us) for pid, job in jobs.items()}
        oldest_us = now_us - self._grace_us
        self._tenants = {pid: seen for pid, seen in self._tenants.items() if seen.until_us >= oldest_us}

    def complete(self, event: Event) -> Event:
        """The event with its GPU's identity, and with its owner at the time where that is known."""
        gpu = self._gpus.get(event.subject.gpu_uuid or "") or self._gpus.get(event.subject.pci_bus_id or "")
        if gpu is None:
            return event
        subject = Subject(gpu.gpu, gpu.gpu_uuid, gpu.gpu_model, gpu.pci_bus_id, gpu.parent_uuid)
        seen = self._tenants.get(named_pid(event.detail or "") or 0) or self._owners.get(gpu.gpu_uuid)
        if seen and seen.since_us - self._grace_us <= event.ts <= seen.until_us + self._grace_us:
            subject = owned_by(subject, seen.subject)
        return replace(event, subject=subject)


class XidMatcher:
    def __init__(self, window_us: int) -> None:
        self._window_us = window_us
        self._sent: list[Event] = []  # lately, and not yet matched by the other source

    def fresh(self, xids: Iterable[Event], now_us: int) -> list[Event]:
        """Those that are no second report of one already sent. A true repeat is sent again."""
        fresh = []
        # Where both come at once, the kernel's has the process and the driver's words.
        for xid in sorted(xids, key=lambda xid: xid.source != SOURCE):
            twin = next((sent for sent in self._sent if self._is_twin(sent, xid)), None)
            if twin is None:
                fresh.append(xid)
                self._sent.append(xid)
            elif xid.code != XID_OFF_THE_BUS:
                self._sent.remove(twin)
        self._sent = [sent for sent in self._sent if now_us - sent.ts <= self._window_us]
        return fresh

    def _is_twin(self, sent: Event, xid: Event) -> bool:
        return (
            sent.code == xid.code
            and sent.subject.pci_bus_id == xid.subject.pci_bus_id
            and abs(sent.ts - xid.ts) <= self._window_us
            # The kernel itself says twice, in other words, that a GPU has fallen off the bus.
            and (sent.source != xid.source or xid.code == XID_OFF_THE_BUS)
        )
