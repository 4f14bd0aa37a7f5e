"""Sampling an NvmlCollector as the agent would, only faster."""

import time
from collections.abc import Callable

import psutil

from gpulens_core.records import Event
from gpulens_producers.collectors.base import GpuReading, Reading
from gpulens_producers.collectors.nvml import NvmlCollector

PERIOD_S = 0.12  # GPM needs more than 100 ms between samples
PATIENCE_S = 60


class Sampler:
    def __init__(self, collector: NvmlCollector) -> None:
        self.collector = collector
        self.events: list[Event] = []

    def sample(self) -> Reading:
        time.sleep(PERIOD_S)
        reading = self.collector.collect(time.time_ns() // 1000)
        self.events += reading.events
        return reading

    def until(self, condition: Callable[[Reading], object]) -> Reading:
        deadline_s = time.monotonic() + PATIENCE_S
        while not condition(reading := self.sample()):
            assert time.monotonic() < deadline_s, f"gave up at {reading}, after the events {self.events}"
        return reading

    def full(self, count: int, times: int = 1) -> list[GpuReading]:
        """Sample until `count` devices have answered `times` times. Rates come from the second time on."""
        return [self.until(lambda reading: len(reading.gpus) == count) for _ in range(times)][-1].gpus

    def changes(self) -> list[tuple[str, int | None]]:
        return [(event.kind, event.subject.gpu) for event in self.events]


def reader_processes() -> list[psutil.Process]:
    children = (child for child in psutil.Process().children() if child.status() != psutil.STATUS_ZOMBIE)
    return [child for child in children if "nvml_reader" in " ".join(child.cmdline())]
