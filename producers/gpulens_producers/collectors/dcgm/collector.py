"""The exporter as the agent's GPU collector: alone, or filling in what NVML lacks."""

from msgspec.structs import replace

from gpulens_core.records import Event, EventKind
from gpulens_producers.collectors.base import GpuReading, Reading, Unavailable
from gpulens_producers.collectors.dcgm.changes import Changes
from gpulens_producers.collectors.dcgm.exporter import SOURCE, Exporter
from gpulens_producers.collectors.dcgm.minors import card_of
from gpulens_producers.collectors.nvml import NvmlCollector
from gpulens_producers.logs.fields import XID

# What findings need, and the exporter's default list of fields leaves out.
_WANTED = {
    "sm_active_pct": "DCGM_FI_PROF_SM_ACTIVE",
    "clock_reasons": "DCGM_FI_DEV_CLOCKS_EVENT_REASONS",
    "power_limit_w": "DCGM_FI_DEV_ENFORCED_POWER_LIMIT",
    "ecc_uncorrected_count": "DCGM_FI_DEV_ECC_DBE_VOL_TOTAL",
}


class ExporterCollector:
    """The exporter's values are in one sample for each of its refreshes, however often the agent samples."""

    name = SOURCE

    def __init__(self, exporter: Exporter) -> None:
        self._exporter = exporter
        self._changes = Changes()

    def collect(self, now_us: int) -> Reading:
        return self._alone(self._exporter.poll(now_us), now_us)

    def notes(self) -> list[str]:
        given = {name for gpu in self._exporter.gpus for name in gpu.values}
        missing = [field for metric, field in _WANTED.items() if metric not in given]
        if not given:
            return [f"dcgm-exporter: {self._exporter.failure or 'it has not answered yet'}"]
        return [f"dcgm-exporter does not export {', '.join(missing)}"] if missing else []

    def close(self) -> None:
        self._exporter.close()

    def _alone(self, events: list[Event], now_us: int) -> Reading:
        if not self._exporter.is_fresh:
            return Reading(events=events)
        gpus = self._exporter.gpus
        samples = [replace(gpu, values=_metrics(gpu)) for gpu in gpus]
        return Reading(gpus=samples, events=events + self._changes.update(gpus, now_us))


class BesideNvml(ExporterCollector):
    """NVML says which GPUs there are, and their Xids. The exporter stands in only where there is no NVML."""

    name = f"{NvmlCollector.name}+{SOURCE}"

    def __init__(self, exporter: Exporter, nvml: NvmlCollector) -> None:
        super().__init__(exporter)
        self._nvml = nvml
        self._no_nvml: str | None = None

    def collect(self, now_us: int) -> Reading:
        events, was_missing = self._exporter.poll(now_us), self._no_nvml is not None
        try:
            reading = self._nvml.collect(now_us)
        except Unavailable as error:
            self._no_nvml = error.reason
            if not was_missing:
                kind = EventKind.COLLECTOR_UNAVAILABLE
                events.append(Event(now_us, kind, source=self._nvml.name, detail=error.reason))
            return self._alone(events, now_us)
        if was_missing and reading.gpus:
            self._no_nvml = None
            events.append(Event(now_us, EventKind.COLLECTOR_RECOVERED, source=self._nvml.name))
        exported = {(card_of(gpu), gpu.gpu_instance): gpu for gpu in self._exporter.gpus}
        reading.gpus = [
            self._filled(gpu, exported.get((card_of(gpu), gpu.gpu_instance))) for gpu in reading.gpus
        ]
        reading.events += events
        return reading

    def notes(self) -> list[str]:
        if self._no_nvml:
            return [f"dcgm-exporter stands in for NVML: {self._no_nvml}", *super().notes()]
        return [*self._nvml.notes(), *([] if self._exporter.gpus else super().notes())]

    def close(self) -> None:
        super().close()
        self._nvml.close()

    def _filled(self, gpu: GpuReading, exported: GpuReading | None) -> GpuReading:
        if exported is None:
            return gpu
        values = _metrics(exported) | gpu.values if self._exporter.is_fresh else gpu.values
        return replace(gpu, values=values, labelled_owners=exported.labelled_owners)


def _metrics(gpu: GpuReading) -> dict[str, float]:
    return {name: value for name, value in gpu.values.items() if name != XID}
