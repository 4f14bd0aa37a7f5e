"""Which /dev/nvidiaN each GPU is. The exporter's `device` label has DCGM's index, which may be another N."""

import re

from msgspec.structs import replace

from gpulens_producers.collectors.base import GpuReading
from gpulens_producers.collectors.dcgm.scrape import BadScrape
from gpulens_producers.collectors.system import entries, read_optional

# GPU UUID: \t GPU-c4529c8d-69c4-b61d-e0bc-7b2460096005
# Device Minor: \t 2
_UUID = re.compile(r"^GPU UUID:\s+(GPU-[0-9a-f-]{36})$", re.MULTILINE)
_MINOR = re.compile(r"^Device Minor:\s+([0-9]{1,3})$", re.MULTILINE)


def driver_minors(proc: str) -> dict[str, int]:
    """By UUID. It is empty where the driver's files are hidden."""
    folder = f"{proc}/driver/nvidia/gpus"
    texts = [read_optional(f"{folder}/{address}/information") for address in entries(folder)]
    found = [(_UUID.search(text), _MINOR.search(text)) for text in texts]
    return {uuid[1]: int(minor[1]) for uuid, minor in found if uuid and minor}


def card_of(gpu: GpuReading) -> str:
    return gpu.subject.parent_uuid or gpu.subject.gpu_uuid or ""


def with_minors(gpus: list[GpuReading], minors: dict[str, int]) -> list[GpuReading]:
    if not minors:
        return gpus
    if minors.keys().isdisjoint(map(card_of, gpus)):
        raise BadScrape("none of its GPUs is in this node, so the URL leads to another node's exporter")
    return [replace(gpu, minor=minors.get(card_of(gpu))) for gpu in gpus]
