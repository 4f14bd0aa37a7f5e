"""The GPU collector."""

import threading
import time
from functools import lru_cache

from gpulens_core.records import Event, EventKind, Subject
from gpulens_producers.collectors.base import GpuProcess, GpuReading, Reading, Unavailable
from gpulens_producers.collectors.nvml.health import SOURCE, Health, hang, subject_of
from gpulens_producers.collectors.nvml.process import ReaderEnded, ReaderProcess
from gpulens_producers.collectors.nvml.readers import Readers
from gpulens_producers.collectors.nvml_reader.protocol import Answer, GpuReport, StartError
from gpulens_producers.kernel_messages import normal_pci

# What the reader may spend on the GPUs, and how long we wait for it: at the very first sample, and later.
FIRST_BUDGET_S, FIRST_WAIT_S = 2.0, 3.0
BUDGET_S, WAIT_S = 0.4, 0.5
# Without persistence mode NVML wakes each GPU in turn as it starts, so starting may take this many hangs.
START_PATIENCE = 6


class LinkedGpu(GpuReading, frozen=True):
    nvlinks: frozenset[str] | None = None  # their far ends: PCI addresses or NVSWITCH; None if unknown


class NvmlCollector:
    """A call counts as hung after `hang_s`. A new reader is tried after `retry_s`, then ever more seldom."""

    name = SOURCE

    def __init__(self, *, hang_s: float = 10.0, retry_s: float = 10.0) -> None:
        self._hang_s = hang_s
        self._start_s = START_PATIENCE * hang_s
        self._readers = Readers(retry_s, self._start_s)
        self._health = Health(hang_s)
        self._start_error: StartError | None = None
        self._failure: str | None = None  # of the reader as a whole
        self._reports: list[GpuReport] = []
        self._is_first = True
        self._closed = False
        self._lock = threading.Lock()  # `close` may come from another thread than `collect`

    def collect(self, now_us: int) -> Reading:
        with self._lock:
            reader = None if self._closed else self._readers.ensure()
            reading = self._read(reader, now_us) if reader else Reading()
        if self._start_error and not reading.events:
            raise Unavailable(**self._start_error)
        return reading

    def notes(self) -> list[str]:
        """What the last `collect` could not read, and why: a line for each GPU and cause."""
        lines = [self._failure] if self._failure else []
        if not (self._reports or self._failure or self._start_error):
            lines.append("the driver has not answered yet; persistence mode makes it start sooner")
        for report in self._reports:
            model = subject_of(report).gpu_model
            name = f"GPU {report['index']}" + (f" ({model})" if model else "")
            lines += [f"{name}: {note}" for note in _notes_on(report)]
        return lines

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._readers.close()

    def _read(self, reader: ReaderProcess, now_us: int) -> Reading:
        is_first, self._is_first = self._is_first, False
        is_late = reader.owes_answer
        try:
            answer = reader.ask(FIRST_BUDGET_S, FIRST_WAIT_S) if is_first else reader.ask(BUDGET_S, WAIT_S)
        except ReaderEnded:
            self._readers.close()
            return self._fail(f"the NVML reader ended with status {reader.exit_status()}", now_us)
        waited_s = time.monotonic() - reader.asked_s
        if answer is None:
            if waited_s < self._hang_s:
                return Reading()
            self._readers.close()
            return self._fail(f"the NVML reader has not answered for {waited_s:.0f} s", now_us)
        if not answer["gpus"] or answer["start_error"]:
            return self._not_started(answer, now_us)
        reading = self._take(answer, now_us)
        if is_late and waited_s > FIRST_WAIT_S:  # too old to be given this sample's time
            reading.gpus = []
        return reading

    def _not_started(self, answer: Answer, now_us: int) -> Reading:
        if answer["start_error"]:
            self._start_error = answer["start_error"]
            self._readers.close()
        elif detail := hang(answer["open_call"], self._start_s):
            self._start_error = None
            self._readers.close()
            return self._fail(detail, now_us)
        return Reading()

    def _take(self, answer: Answer, now_us: int) -> Reading:
        self._start_error, self._reports = None, answer["gpus"]
        reading = Reading(gpus=[gpu for report in self._reports for gpu in _readings(report)])
        if detail := hang(answer["open_call"], self._hang_s):
            reading.events += self._fail(detail, now_us).events
        elif self._failure and not answer["open_call"]:
            self._failure = None
            reading.events.append(Event(now_us, EventKind.COLLECTOR_RECOVERED, source=SOURCE))
        reading.events += self._health.update(self._reports, answer["xids"], now_us)
        if self._health.troubled or self._failure:
            self._readers.seek_successor(sum(bool(report["samples"]) for report in self._reports))
        else:
            self._readers.all_is_well()
        return reading

    def _fail(self, detail: str, now_us: int) -> Reading:
        had_failed, self._failure = self._failure, detail
        event = Event(now_us, EventKind.COLLECTOR_FAILED, source=SOURCE, detail=detail)
        return Reading(events=[] if had_failed else [event])


def _readings(report: GpuReport) -> list[GpuReading]:
    gpu = subject_of(report)
    nvlinks = None if report["nvlinks"] is None else _normal_ends(report["nvlinks"])
    readings: list[GpuReading] = []
    for sample in report["samples"]:
        uuid, model = sample["identity"]["uuid"], sample["identity"]["model"]
        is_slice = uuid != gpu.gpu_uuid
        subject = Subject(gpu.gpu, uuid, model, parent_uuid=gpu.gpu_uuid) if is_slice else gpu
        processes = sample["processes"]
        listed = None if processes is None else [GpuProcess(*process) for process in processes]
        minor, instance = report["samples"][0]["identity"]["minor"], sample["identity"]["gpu_instance"]
        readings.append(LinkedGpu(subject, sample["values"], listed, minor, instance, nvlinks=nvlinks))
    return readings


@lru_cache
def _normal_ends(ends: tuple[str, ...]) -> frozenset[str]:
    return frozenset(map(normal_pci, ends))


def _notes_on(report: GpuReport) -> list[str]:
    if trouble := report["trouble"]:
        return [f"{'is lost' if trouble['kind'] == 'lost' else 'cannot be read'}: {trouble['detail']}"]
    if call := hang(report["open_call"], BUDGET_S):
        return [call]
    return report["notes"]
