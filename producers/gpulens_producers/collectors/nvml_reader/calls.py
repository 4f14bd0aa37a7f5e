"""The one way into NVML, and the rules for when to ask again."""

import math
import time
from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar

import pynvml

from gpulens_producers.collectors.nvml_reader.protocol import OpenCall

T = TypeVar("T")

EVERY_SAMPLE = 0.0
ONCE = math.inf
RETRY_S = 10.0

_LOST = {pynvml.NVML_ERROR_GPU_IS_LOST, pynvml.NVML_ERROR_RESET_REQUIRED}
_UNSUPPORTED = {
    pynvml.NVML_ERROR_NOT_SUPPORTED: "not supported",
    pynvml.NVML_ERROR_VGPU_ECC_NOT_SUPPORTED: "not supported",
    pynvml.NVML_ERROR_DEPRECATED: "not supported",
    pynvml.NVML_ERROR_NO_PERMISSION: "not permitted (run as root)",
    pynvml.NVML_ERROR_FUNCTION_NOT_FOUND: "needs a newer driver",
    pynvml.NVML_ERROR_ARGUMENT_VERSION_MISMATCH: "needs a newer driver",
}


class CallFailed(Exception):
    """An error that may pass."""

    def __init__(self, text: str, code: int | None = None) -> None:
        super().__init__(text)
        self.code = code


class Unsupported(Exception):
    """This card, driver or user cannot have the value, so there is no use in asking again."""

    def __init__(self, text: str = "not supported", code: int | None = None) -> None:
        super().__init__(text)
        self.code = code


class Lost(Exception):
    """The GPU is gone, or unusable until a reset."""


def failure(call: str, code: int) -> CallFailed | Unsupported | Lost:
    if code in _UNSUPPORTED:
        return Unsupported(_UNSUPPORTED[code], code)
    text = f"{call}: {pynvml.NVMLError(code)}"
    return Lost(text) if code in _LOST else CallFailed(text, code)


class Calls:
    """Calls pynvml by name for one thread at a time, and shows other threads which call has not returned."""

    def __init__(self) -> None:
        self._open: tuple[str, float] | None = None

    def __call__(self, name: str, *args: object) -> Any:
        self._open = (name, time.monotonic())
        try:
            return getattr(pynvml, name)(*args)
        except pynvml.NVMLError as error:
            raise failure(name, error.value) from None
        except UnicodeDecodeError as error:
            raise CallFailed(f"{name}: {error}") from None
        finally:
            self._open = None

    def open_call(self) -> OpenCall | None:
        call = self._open
        return {"name": call[0], "seconds": time.monotonic() - call[1]} if call else None


class Poll(Generic[T]):
    """A value that is read every `period_s`, by the first of several ways that is supported."""

    def __init__(self, period_s: float, ways: Iterable[Callable[[], T]], *, repeat: bool = True) -> None:
        self.period_s = period_s
        self.problem: str | None = None
        self._ways = list(ways)
        self._repeat = repeat
        self._value: T | None = None
        self.due_s = -math.inf

    @property
    def supported(self) -> bool:
        return bool(self._ways)

    @property
    def stands(self) -> bool:
        """Whether one read serves for several samples."""
        return self._repeat and self.period_s != EVERY_SAMPLE

    def expire(self) -> None:
        if self.period_s != ONCE:
            self.due_s = -math.inf

    def value(self, now_s: float) -> T | None:
        if now_s < self.due_s:
            return self._value if self._repeat else None
        self._value = None
        while self._ways:
            try:
                self._value, self.problem = self._ways[0](), None
                self.due_s = now_s + self.period_s
                break
            except Unsupported as error:
                self.problem = str(error)
                del self._ways[0]
            except CallFailed as error:
                self.problem = str(error)
                self.due_s = now_s + min(self.period_s, RETRY_S)
                break
        return self._value
