"""Turns the state of each GPU into events, one for each change. It outlives any one reader process."""

import time
from dataclasses import dataclass
from functools import lru_cache

from gpulens_core.metrics.gpu import GPU_METRICS
from gpulens_core.records import Event, EventKind, Subject
from gpulens_producers.collectors.nvml_reader.protocol import GpuReport, OpenCall, Xid
from gpulens_producers.kernel_messages import normal_pci

SOURCE = "nvml"
_MOST_ENERGY_J = next(metric.range[1] for metric in GPU_METRICS if metric.name == "energy_j")

Change = tuple[EventKind, str]


def subject_of(report: GpuReport) -> Subject:
    identity = report["identity"]
    if identity is None:
        return Subject(gpu=report["index"])
    return _subject(report["index"], identity["uuid"], identity["model"], identity["pci"])


@lru_cache
def _subject(index: int, uuid: str, model: str | None, pci: str | None) -> Subject:
    return Subject(gpu=index, gpu_uuid=uuid, gpu_model=model, pci_bus_id=normal_pci(pci) if pci else None)


def hang(call: OpenCall | None, limit_s: float) -> str | None:
    if call and call["seconds"] >= limit_s:
        return f"{call['name']} has not returned for {call['seconds']:.0f} s"
    return None


@dataclass(eq=False)
class GpuHealth:
    subject: Subject
    lost: str | None = None
    failed: str | None = None
    energy_j: float = 0.0
    unread_since_s: float | None = None

    @property
    def troubled(self) -> bool:
        return bool(self.lost or self.failed)

    def lose(self, detail: str) -> list[Change]:
        was_lost, self.lost = self.lost, detail
        return [] if was_lost else [(EventKind.GPU_LOST, detail)]

    def fail(self, detail: str) -> list[Change]:
        had_failed, self.failed = self.failed, detail
        return [] if had_failed else [(EventKind.COLLECTOR_FAILED, detail)]

    def answer(self, energy_j: float | None) -> list[Change]:
        changes = [(EventKind.COLLECTOR_RECOVERED, "the GPU answers again")] if self.failed else []
        if self.lost:
            changes.append((EventKind.GPU_RESET, "the lost GPU answers again"))
            self.energy_j = 0.0
        # After a "blank" marker the next true value would look like a restart.
        if energy_j is not None and energy_j <= _MOST_ENERGY_J:
            if energy_j < self.energy_j:
                changes.append((EventKind.GPU_RESET, "the energy counter restarted"))
            self.energy_j = energy_j
        self.lost = self.failed = self.unread_since_s = None
        return changes


class Health:
    def __init__(self, hang_s: float) -> None:
        self.gpus: list[GpuHealth] = []
        self._hang_s = hang_s

    @property
    def troubled(self) -> bool:
        return any(gpu.troubled for gpu in self.gpus)

    def update(self, reports: list[GpuReport], xids: list[Xid], now_us: int) -> list[Event]:
        listed = {report["index"]: self._find(report, reports) for report in reports}
        changes = [
            (listed[report["index"]], self._judge(listed[report["index"]], report)) for report in reports
        ]
        # A GPU that has not said who it is yet may be the missing one.
        if all(report["identity"] or report["trouble"] for report in reports):
            unlisted = [gpu for gpu in self.gpus if gpu not in listed.values()]
            changes += [(gpu, gpu.lose("the driver no longer lists it")) for gpu in unlisted]
        return [_xid_event(xid, subject_of(reports[xid["index"]]), now_us) for xid in xids] + [
            Event(now_us, kind, gpu.subject, SOURCE, detail=detail)
            for gpu, its_changes in changes
            for kind, detail in its_changes
        ]

    def _judge(self, gpu: GpuHealth, report: GpuReport) -> list[Change]:
        if detail := hang(report["open_call"], self._hang_s):
            return gpu.fail(detail)
        if report["samples"]:
            return gpu.answer(report["samples"][0]["values"].get("energy_j"))
        if trouble := report["trouble"]:
            if trouble["kind"] == "lost":
                return gpu.lose(trouble["detail"])
            # A GPU that was never ours to read is no fault; one that was taken away is.
            return gpu.fail(trouble["detail"]) if trouble["kind"] == "failing" or gpu.subject.gpu_uuid else []
        # Every call may return, and a whole read still take too long to be of use.
        gpu.unread_since_s = gpu.unread_since_s or time.monotonic()
        unread_s, call = time.monotonic() - gpu.unread_since_s, report["open_call"]
        if call and unread_s >= self._hang_s:
            return gpu.fail(f"no read has finished in time for {unread_s:.0f} s; now in {call['name']}")
        return []

    def _find(self, report: GpuReport, reports: list[GpuReport]) -> GpuHealth:
        """A GPU is its UUID. One that cannot say it is taken for the GPU that was last at its index."""
        identity = report["identity"]
        gpu = next((gpu for gpu in self.gpus if identity and gpu.subject.gpu_uuid == identity["uuid"]), None)
        if gpu is None:
            answering = {other["identity"]["uuid"] for other in reports if other["identity"]}
            for known in self.gpus:
                uuid = known.subject.gpu_uuid
                could_be_it = uuid is None or (identity is None and uuid not in answering)
                if known.subject.gpu == report["index"] and could_be_it:
                    gpu = known
        if gpu is None:
            gpu = GpuHealth(subject_of(report))
            self.gpus.append(gpu)
        # Trouble that was reported under an index alone must also end under it, or it would stay open.
        keeps_name = gpu.troubled and gpu.subject.gpu_uuid is None
        known_as = (gpu.subject.gpu, gpu.subject.gpu_uuid)
        if identity and not keeps_name and known_as != (report["index"], identity["uuid"]):
            gpu.subject = subject_of(report)
        return gpu


def _xid_event(xid: Xid, subject: Subject, now_us: int) -> Event:
    detail = "an unknown Xid" if xid["code"] is None else f"Xid {xid['code']}"
    if xid["gpu_instance"] is not None:
        detail += f" on GPU instance {xid['gpu_instance']}"
    return Event(now_us, EventKind.XID, subject, SOURCE, xid["code"], detail)
