"""Runs the agent, the pipeline, alerts and the simulator side by side in one process."""

import threading
from collections.abc import Callable
from types import TracebackType
from typing import Self

from gpulens.options import stop_signal
from gpulens_core.errors import UserError


def stop_signal_for_polars(duration_s: float | None = None) -> threading.Event:
    """Importing Polars makes Ctrl-C abort every thread's query. Only a handler set afterwards undoes that."""
    import polars  # noqa: F401

    return stop_signal(duration_s)


class Part:
    """Work that runs in a thread until its event is set. Leaving the block stops it and waits for it.

    Enter the pipeline before what feeds it, so that it stops last and takes in their last messages.
    """

    def __init__(self, name: str, work: Callable[[threading.Event], None]) -> None:
        self._name = name
        self._work = work
        self._stop = threading.Event()
        self._error: BaseException | None = None
        self._thread = threading.Thread(target=self._run, name=name)

    def is_running(self) -> bool:
        return self._thread.is_alive()

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        """Its failure replaces any on the way out, since a part that fails makes those that feed it fail."""
        self._stop.set()
        self._thread.join()
        if isinstance(self._error, UserError | OSError):
            raise UserError(f"The {self._name} stopped. {self._error}") from self._error
        if self._error:
            raise RuntimeError(
                f"The {self._name} failed, through the fault in gpulens above."
            ) from self._error

    def _run(self) -> None:
        try:
            self._work(self._stop)
        except BaseException as error:  # a panic in Polars is no Exception
            self._error = error
