"""The GPU at one index: opening it, reading it, and saying what went wrong."""

import time
from collections import deque
from contextlib import suppress
from ctypes import c_void_p, cast
from typing import Any

import pynvml

from gpulens_producers.collectors.nvml_reader.calls import CallFailed, Calls, Lost, Unsupported
from gpulens_producers.collectors.nvml_reader.card import Card
from gpulens_producers.collectors.nvml_reader.device import identify
from gpulens_producers.collectors.nvml_reader.protocol import DeviceSample, GpuReport, Identity, Trouble
from gpulens_producers.collectors.nvml_reader.queries import Target

# A slow read misses its own answer and goes with the next, unless that would stamp it later than this.
OLDEST_SAMPLE_S = 3.0
NOTES_S = 60.0


def address(handle: Any) -> int | None:
    return cast(handle, c_void_p).value


class Gpu:
    """`read` may block for ever, on any thread. `report` never blocks."""

    def __init__(self, index: int, event_set: object | None) -> None:
        self.index = index
        self.address: int | None = None
        self.had_xid = False
        self._call = Calls()
        self._event_set = event_set
        self._xid_problem: str | None = None
        self._identity: Identity | None = None
        self._card: Card | None = None
        self._trouble: Trouble | None = None
        self._finished: deque[tuple[float, list[DeviceSample]]] = deque(maxlen=1)
        self._notes: list[str] = []
        self._notes_due_s = 0.0

    def read(self) -> None:
        now_s = time.monotonic()
        try:
            samples = self._sample(now_s)
        except Lost as error:
            self._give_up({"kind": "lost", "detail": str(error)})
        except CallFailed as error:
            self._give_up({"kind": "failing", "detail": str(error)})
        except Unsupported as error:
            self._give_up({"kind": "hidden", "detail": str(error)})
        else:
            self._trouble = None
            self._finished.append((now_s, samples))

    def report(self) -> GpuReport:
        began_s, samples = self._finished.pop() if self._finished else (0.0, [])
        trouble, card = self._trouble, self._card
        return {
            "index": self.index,
            "identity": self._identity,
            "samples": samples if not trouble and time.monotonic() - began_s < OLDEST_SAMPLE_S else [],
            "nvlinks": card.nvlinks if card else None,
            "trouble": trouble,
            "open_call": self._call.open_call(),
            "notes": self._notes,
        }

    def _sample(self, now_s: float) -> list[DeviceSample]:
        just_opened = self._card is None
        if self._card is None:
            self._card = self._open()
        if self.had_xid:  # the error counters have probably moved
            self.had_xid = False
            self._card.expire()
        try:
            samples = self._card.read(now_s)
        except CallFailed:
            self._look_up()  # a GPU that fell off the bus may only say "unknown error" until it is looked up
            raise
        if self._trouble:
            self._watch_xids(self._look_up())
        if just_opened or now_s >= self._notes_due_s:
            xid_notes = [f"{self._xid_problem}: Xid events"] if self._xid_problem else []
            self._notes = self._card.notes() + xid_notes
            # Rates show whether they are supported only at their second read.
            self._notes_due_s = now_s if just_opened else now_s + NOTES_S
        return samples

    def _open(self) -> Card:
        target = Target(self._call, self._look_up())
        self._identity = identify(target)
        if not self._trouble:  # else it is done once, on recovery, and not at every attempt
            self._watch_xids(target.handle)
        return Card(self._identity, target)

    def _look_up(self) -> object:
        try:
            return self._call("nvmlDeviceGetHandleByIndex", self.index)
        except CallFailed as error:
            if error.code in (pynvml.NVML_ERROR_UNKNOWN, pynvml.NVML_ERROR_GPU_NOT_FOUND):
                raise Lost(str(error)) from None
            raise

    def _watch_xids(self, handle: object) -> None:
        self.address = address(handle)
        try:
            if self._event_set is None:
                raise Unsupported
            self._call(
                "nvmlDeviceRegisterEvents", handle, pynvml.nvmlEventTypeXidCriticalError, self._event_set
            )
            self._xid_problem = None
        except (CallFailed, Unsupported) as error:
            self._xid_problem = str(error)

    def _give_up(self, trouble: Trouble) -> None:
        self._trouble = trouble
        card, self._card = self._card, None
        if card:
            with suppress(Lost):
                card.close()
