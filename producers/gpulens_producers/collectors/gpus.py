"""Chooses what reads this node's GPUs: NVML, dcgm-exporter, or both."""

from typing import Protocol

from gpulens_core.errors import UserError
from gpulens_core.settings.agent import AgentSettings
from gpulens_producers.collectors.base import Collector
from gpulens_producers.collectors.dcgm.collector import BesideNvml, ExporterCollector
from gpulens_producers.collectors.dcgm.exporter import Exporter
from gpulens_producers.collectors.nvml import NvmlCollector
from gpulens_producers.collectors.system import System

_LONGEST_WAIT_S = 0.1  # a slower scrape goes with the next sample


class GpuCollector(Collector, Protocol):
    def notes(self) -> list[str]:
        """What it cannot read, and why."""

    def close(self) -> None: ...


def open_gpus(settings: AgentSettings, system: System, **nvml_options: float) -> GpuCollector:
    if settings.dcgm_exporter_url is None:
        if not settings.nvml:
            raise UserError("With agent.nvml = false nothing reads the GPUs. Set agent.dcgm_exporter_url.")
        return NvmlCollector(**nvml_options)
    exporter = Exporter(settings.dcgm_exporter_url, system, min(settings.interval_s / 4, _LONGEST_WAIT_S))
    return (
        BesideNvml(exporter, NvmlCollector(**nvml_options)) if settings.nvml else ExporterCollector(exporter)
    )
