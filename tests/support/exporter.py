"""dcgm-exporter's page on a real server, and a collector that reads it on a clock that the test moves."""

import threading

from gpulens_core.settings.agent import AgentSettings
from gpulens_producers.collectors.base import Reading
from gpulens_producers.collectors.dcgm.exporter import SCRAPE_S, SOURCE
from gpulens_producers.collectors.gpus import open_gpus
from gpulens_producers.collectors.system import System
from support.fake_nvml import gpu_uuid, pci_bus_id
from support.http_server import Reply


def series(gpu=0, labels="", **values):
    """Lines for fields that are named without DCGM_FI_."""
    who = (
        f'gpu="{gpu}",UUID="{gpu_uuid(gpu)}",pci_bus_id="0000{pci_bus_id(gpu).upper()}.0",'
        f'device="nvidia{gpu}",modelName="NVIDIA A100",Hostname="n1"{labels and ","}{labels}'
    )
    return "".join(
        f"# TYPE DCGM_FI_{name} gauge\nDCGM_FI_{name}{{{who}}} {value}\n" for name, value in values.items()
    )


class Scraping:
    def __init__(self, server, proc, *, nvml=False):
        self.server, self.seconds, self.events = server, 0.0, []
        settings = AgentSettings(nvml=nvml, dcgm_exporter_url=server.url)
        self.collector = open_gpus(settings, System(proc=str(proc), clock=lambda: self.seconds))

    def serve(self, *lines):
        self.server.default = Reply(body="".join(lines).encode())

    def collect(self):
        reading = self.collector.collect(round(self.seconds * 1e6))
        self.events += reading.events
        return reading

    def sample(self, *lines, after_s=SCRAPE_S):
        """What it gives for one moment, once any scrape that was due has ended."""
        if lines:
            self.serve(*lines)
        self.seconds += after_s
        first = self.collect()
        finish_scrapes()
        second = self.collect()
        fullest = max(first.gpus, second.gpus, key=lambda gpus: sum(len(gpu.values) for gpu in gpus))
        return Reading(gpus=fullest, events=first.events + second.events)

    def story(self):
        return [(event.kind, event.subject.gpu, event.code) for event in self.events]


def finish_scrapes():
    for thread in threading.enumerate():
        if thread.name == SOURCE:
            thread.join(60)
            assert not thread.is_alive()
