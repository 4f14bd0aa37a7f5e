import pytest

from gpulens_producers.collectors.nvml import NvmlCollector
from support.fake_nvml import FakeNvml
from support.nvml_sampling import Sampler


@pytest.fixture
def rig(tmp_path, monkeypatch):
    """Makes a stand-in driver, and a sampler that starts to read it at its first sample."""
    collectors = []

    def make(gpus=1, missing_symbols=(), hang_s=30.0, retry_s=600.0):
        nvml = FakeNvml(tmp_path, gpus, missing_symbols)
        nvml.apply(monkeypatch)
        collectors.append(NvmlCollector(hang_s=hang_s, retry_s=retry_s))
        return nvml, Sampler(collectors[-1])

    yield make
    for collector in collectors:
        collector.close()
