"""Gathers observations into messages."""

import uuid
from collections import defaultdict
from collections.abc import Callable

from msgspec.structs import replace

from gpulens_core import wire
from gpulens_core.records import Event, Sample
from gpulens_core.scheduling import SchedulerJob
from gpulens_core.topology import GpuPlace
from gpulens_producers.agent.backlog import Backlog
from gpulens_producers.agent.node import Observation

# These keep a message well under the 1 MB that a broker accepts by default.
_MAX_SAMPLES = 1000
_MAX_EVENTS = 100


class MessageWriter:
    def __init__(
        self,
        cluster: str,
        node: str,
        boot_id: str | None,
        backlog: Backlog,
        save_cursor: Callable[[int], None],
    ) -> None:
        self._template = wire.Message(cluster, node, uuid.uuid4().hex, sequence=0, ts=0, boot_id=boot_id)
        self._backlog = backlog
        self._save_cursor = save_cursor
        self._sequence = 0
        self._samples: defaultdict[str, list[Sample]] = defaultdict(list)
        self._events: list[Event] = []
        self._jobs: list[SchedulerJob] = []
        self._topology: list[GpuPlace] = []
        self._kernel_sequence: int | None = None
        self._sealed_kernel_sequence: int | None = None

    @property
    def urgent(self) -> bool:
        return bool(self._events) or self._sample_count() >= _MAX_SAMPLES

    def add(self, observation: Observation) -> None:
        for table, samples in observation.samples.items():
            self._samples[table] += samples
        self._events += observation.events
        self._jobs += observation.jobs
        self._topology = observation.topology or self._topology
        self._kernel_sequence = observation.kernel_sequence

    def seal(self, now_us: int, *, closing: bool = False) -> None:
        """Put all that was added into the backlog."""
        while len(self._events) > _MAX_EVENTS:
            self._put(now_us, self._events[:_MAX_EVENTS], closing=False, when_safe=None)
            del self._events[:_MAX_EVENTS]
        self._put(now_us, self._events, closing, self._cursor_update())
        self._events = []

    def _put(
        self, now_us: int, events: list[Event], closing: bool, when_safe: Callable[[], None] | None
    ) -> None:
        blocks = [wire.pack_block(table, samples) for table, samples in self._samples.items() if samples]
        news = {"blocks": blocks, "events": events, "jobs": self._jobs, "topology": self._topology}
        message = replace(self._template, sequence=self._sequence, ts=now_us, closing=closing, **news)
        self._backlog.add(
            lambda dropped: wire.encode(replace(message, dropped_samples=dropped)),
            self._sample_count(),
            when_safe,
        )
        self._sequence += 1
        self._samples.clear()
        self._jobs, self._topology = [], []

    def _cursor_update(self) -> Callable[[], None] | None:
        """The cursor moves only once the events are out of memory, so that a crash loses none."""
        sequence = self._kernel_sequence
        if sequence is None or sequence == self._sealed_kernel_sequence:
            return None
        self._sealed_kernel_sequence = sequence
        return lambda: self._save_cursor(sequence)

    def _sample_count(self) -> int:
        return sum(map(len, self._samples.values()))
