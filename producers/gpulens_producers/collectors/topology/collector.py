"""The topology collector."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from gpulens_core.records import Sample, Subject
from gpulens_core.topology import GpuPlace
from gpulens_producers.collectors.base import GpuReading, Reading
from gpulens_producers.collectors.nvml.collector import LinkedGpu
from gpulens_producers.collectors.system import System
from gpulens_producers.collectors.topology.kernel import read_binding
from gpulens_producers.collectors.topology.layout import Card, Layout, read_layout
from gpulens_producers.collectors.topology.placement import Use, measure

MEASURE_S = 10.0
LAYOUT_S = 300.0
REPEAT_S = 86_400.0
GONE_S = 300.0  # a GPU that misses a few samples has not left the node


class Owned(Protocol):
    @property
    def owner(self) -> Subject: ...


class _Holding(NamedTuple):
    device: str  # the UUID of a GPU or a slice
    card: str
    run_id: str
    pid: int | None


class _Seen(NamedTuple):
    samples: Sequence[Sample]
    gpus: Sequence[GpuReading]
    jobs: Mapping[int, Owned]


class TopologyCollector:
    """It works from the GPUs that `with_placement` last saw, and so lags them by a sample.

    What its two methods share is only ever replaced whole, so they may run on different threads.
    """

    name = "topology"

    def __init__(self, system: System) -> None:
        self._system = system
        self._seen = _Seen((), (), {})
        self._values: Mapping[tuple[str | None, str | None], dict[str, float]] = {}
        self._cards: dict[str, Card] = {}
        self._last_seen_s: dict[str, float] = {}
        self._layout = Layout({}, {})
        self._holdings: list[_Holding] = []
        self._told: list[GpuPlace] = []
        self._layout_due_s = self._measure_due_s = self._repeat_due_s = -math.inf

    def with_placement(
        self, samples: Sequence[Sample], gpus: Sequence[GpuReading], jobs: Mapping[int, Owned]
    ) -> list[Sample]:
        """The GPUs' samples, which name their owners, with the placement of those. `jobs` is by pid."""
        self._seen, values = _Seen(samples, gpus, jobs), self._values
        found = (values.get((sample.subject.gpu_uuid, sample.subject.run_id)) for sample in samples)
        return [
            sample._replace(values={**sample.values, **placement}) if placement else sample
            for sample, placement in zip(samples, found, strict=True)
        ]

    def collect(self, now_us: int) -> Reading:
        seen, now_s, reading = self._seen, self._system.clock(), Reading()
        cards = self._known_cards(seen.gpus, now_s)
        if cards != self._cards or now_s >= self._layout_due_s:
            self._cards, self._layout = cards, read_layout(self._system.sys, cards)
            self._layout_due_s, self._measure_due_s = now_s + LAYOUT_S, now_s
            if (places := self._layout.places()) != self._told or now_s >= self._repeat_due_s:
                reading.topology = self._told = places
                self._repeat_due_s = now_s + REPEAT_S
        holdings = [holding for holding in _holdings(seen) if holding.card in cards]
        if holdings != self._holdings or now_s >= self._measure_due_s:
            self._holdings, self._measure_due_s = holdings, now_s + MEASURE_S
            self._values = self._measure(holdings)
        return reading

    def _known_cards(self, gpus: Sequence[GpuReading], now_s: float) -> dict[str, Card]:
        cards = dict(self._cards)
        for gpu in gpus:
            if (uuid := gpu.subject.gpu_uuid) and not gpu.subject.parent_uuid:
                nvlinks = gpu.nvlinks if isinstance(gpu, LinkedGpu) else None
                if nvlinks is None and uuid in cards:  # a failed call is no change of wiring
                    nvlinks = cards[uuid].nvlinks
                cards[uuid] = Card(gpu.subject, bool(gpu.values.get("mig_enabled")), nvlinks)
                self._last_seen_s[uuid] = now_s
        return {uuid: card for uuid, card in cards.items() if now_s - self._last_seen_s[uuid] < GONE_S}

    def _measure(self, holdings: list[_Holding]) -> dict[tuple[str | None, str | None], dict[str, float]]:
        uses = [
            Use(each.run_id, each.card, read_binding(self._system.proc, each.pid) if each.pid else None)
            for each in holdings
        ]
        measured = zip(holdings, measure(self._layout, uses), strict=True)
        return {(each.device, each.run_id): values for each, values in measured}


def _holdings(seen: _Seen) -> list[_Holding]:
    processes = {gpu.subject.gpu_uuid: gpu.processes or () for gpu in seen.gpus}
    holdings = []
    for subject in (sample.subject for sample in seen.samples):
        if subject.gpu_uuid and subject.run_id:
            # A rank may also keep a small context on its neighbours' GPUs, so the largest process speaks.
            own = [
                (process.memory_bytes or 0, process.pid)
                for process in processes.get(subject.gpu_uuid, ())
                if (job := seen.jobs.get(process.pid)) and job.owner.run_id == subject.run_id
            ]
            card = subject.parent_uuid or subject.gpu_uuid
            holdings.append(_Holding(subject.gpu_uuid, card, subject.run_id, max(own)[1] if own else None))
    return holdings
