"""Scrapes in the background, and tells a refresh from the same values served again."""

import math
import threading
from collections.abc import Mapping
from concurrent.futures import Future, wait

from gpulens_core.records import Event, EventKind
from gpulens_core.text import duration
from gpulens_producers.collectors.base import GpuReading
from gpulens_producers.collectors.dcgm.devices import gather
from gpulens_producers.collectors.dcgm.minors import card_of, driver_minors, with_minors
from gpulens_producers.collectors.dcgm.scrape import BadScrape, Scrape, address_of
from gpulens_producers.collectors.dcgm.series import Units, read_series
from gpulens_producers.collectors.system import System

SOURCE = "dcgm_exporter"
SCRAPE_S = 5.0
TIMEOUT_S = 10.0
STILL_S = 45.0  # values that may truly stand still count again after this, a refresh and a half
FROZEN_S = 180.0
_BUSY_PCT = 50


class Exporter:
    """After each `poll`, `gpus` is the last good answer, and `is_fresh` says whether it is news."""

    def __init__(self, url: str, system: System, wait_s: float) -> None:
        self.gpus: list[GpuReading] = []
        self.is_fresh = False
        self.failure: str | None = None
        self._address, self._system, self._wait_s = address_of(url), system, wait_s
        self._units = Units()
        self._cards: set[str] = set()
        self._minors: dict[str, int] = {}
        self._under_way: tuple[Scrape, Future[list[GpuReading]]] | None = None
        self._values: dict[str | None, Mapping[str, float]] = {}
        self._asked_s = self._fresh_s = -math.inf
        self._overdue = False

    def poll(self, now_us: int) -> list[Event]:
        """Returns an event if it has failed or recovered."""
        self.is_fresh, had_failed = False, self.failure is not None
        try:
            if gpus := self._answer():
                self._take(gpus)
        except BadScrape as error:
            self.gpus, self.failure = [], str(error)
        if had_failed == (self.failure is not None):
            return []
        kind = EventKind.COLLECTOR_FAILED if self.failure else EventKind.COLLECTOR_RECOVERED
        return [Event(now_us, kind, source=SOURCE, detail=self.failure)]

    def close(self) -> None:
        if self._under_way:
            self._under_way[0].abandon()

    def _answer(self) -> list[GpuReading] | None:
        """A scrape that is stuck is never joined by a second."""
        if self._under_way is None:
            if self._system.clock() - self._asked_s < SCRAPE_S:
                return None
            self._asked_s, self._overdue = self._system.clock(), False
            self._under_way = Scrape(self._address, TIMEOUT_S), Future()
            threading.Thread(target=self._scrape, args=self._under_way, name=SOURCE, daemon=True).start()
            wait([self._under_way[1]], self._wait_s)
        scrape, answer = self._under_way
        if answer.done():
            self._under_way = None
            return None if self._overdue else answer.result()
        if self._system.clock() - self._asked_s >= TIMEOUT_S:
            self._overdue = True
            scrape.abandon()
            raise scrape.overdue()
        return None

    def _scrape(self, scrape: Scrape, answer: Future[list[GpuReading]]) -> None:
        try:
            answer.set_result(self._read(scrape.text()))
        except BadScrape as error:
            answer.set_exception(error)
        except Exception as error:  # whatever a strange answer does, NVML's samples go on
            answer.set_exception(BadScrape(f"its answer cannot be read ({type(error).__name__})"))

    def _read(self, text: str) -> list[GpuReading]:
        series = list(read_series(text))
        self._units.learn(series)
        if not (gpus := gather(series, self._units)):
            raise BadScrape("its answer has no DCGM field of any GPU")
        # The driver wakes a GPU to answer, so it is asked only when the GPUs are others.
        if (cards := {*map(card_of, gpus)}) != self._cards:
            self._cards, self._minors = cards, driver_minors(self._system.proc)
        return with_minors(gpus, self._minors)

    def _take(self, gpus: list[GpuReading]) -> None:
        """The exporter does not say when it read the GPUs, so only a change shows that it has."""
        values: dict[str | None, Mapping[str, float]] = {gpu.subject.gpu_uuid: gpu.values for gpu in gpus}
        unchanged_s = self._asked_s - self._fresh_s
        if values != self._values or (unchanged_s >= STILL_S and not any(map(_should_move, gpus))):
            self.is_fresh, self._fresh_s, self._values = True, self._asked_s, values
        elif unchanged_s >= FROZEN_S:
            raise BadScrape(f"it has served the same values for {duration(unchanged_s)}: restart it")
        self.gpus, self.failure = gpus, None


def _should_move(gpu: GpuReading) -> bool:
    values = gpu.values
    return bool(values.get("energy_j")) or (
        "power_w" in values and values.get("utilization_pct", 0) >= _BUSY_PCT
    )
