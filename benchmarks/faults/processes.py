"""The processes that faults strike."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

PATIENCE_S = 120.0
_FILE_BYTES = 2000  # more than a line of the log, and less than any Parquet file


class Stalled(Exception):
    """Something that must happen did not. The text says what."""


def comes_true(condition: Callable[[], object], within_s: float, every_s: float = 0.1) -> bool:
    deadline = time.monotonic() + within_s
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(every_s)
    return True


def wait_for(what: str, condition: Callable[[], object], every_s: float = 0.1) -> None:
    if not comes_true(condition, PATIENCE_S, every_s):
        raise Stalled(f"Waited {PATIENCE_S:.0f} s in vain for {what}.")


class Process:
    """A Python module that can be started again and again, with one log for all its lives."""

    def __init__(self, name: str, arguments: Sequence[object], folder: Path, env: Mapping[str, str]) -> None:
        self.name, self.log = name, folder / f"{name}.log"
        self._command = [sys.executable, "-m", *map(str, arguments)]
        self._env = env
        self._child: subprocess.Popen[bytes] | None = None
        self._log_start = 0
        self.log.touch()

    @property
    def is_running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    def start(self) -> None:
        self._log_start = self.log.stat().st_size
        with self.log.open("ab") as log:
            self._child = subprocess.Popen(
                self._command, env=self._env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def said(self, words: str) -> int:
        """How often, in all its lives."""
        return self.log.read_bytes().count(words.encode())

    def wait_to_say(self, words: str) -> None:
        """In this life."""

        def has_said() -> bool:
            if not self.is_running:
                raise Stalled(f"{self.name} ended by itself: see {self.log}.")
            return words.encode() in self.log.read_bytes()[self._log_start :]

        wait_for(f"{self.name} to say {words!r}", has_said)

    def catch_writing(self, within_s: float) -> bool:
        """Return as soon as it writes a file, which is when a kill or a pause can do most harm."""
        assert self._child
        with suppress(psutil.Error):
            written = psutil.Process(self._child.pid).io_counters
            last, deadline = written().write_chars, time.monotonic() + within_s
            while self.is_running and time.monotonic() < deadline:
                time.sleep(0.004)
                before, last = last, written().write_chars
                if last - before > _FILE_BYTES:
                    return True
        return False

    def signal(self, number: signal.Signals) -> None:
        assert self._child
        self._child.send_signal(number)

    def kill(self) -> int | None:
        """Its exit status, which is its own if it had ended before."""
        child, self._child = self._child, None
        if not child:
            return None
        child.kill()
        return child.wait()

    def wait(self) -> None:
        wait_for(f"{self.name} to end", lambda: not self.is_running)
        if status := self.kill():
            raise Stalled(f"{self.name} ended with status {status}: see {self.log}.")


def environment(**more: str) -> dict[str, str]:
    """Without the caller's own gpulens settings, which could name a real broker or store."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("GPULENS_")}
    return kept | {"PYTHONPATH": str(Path(__file__).parents[1]), "POLARS_MAX_THREADS": "1"} | more
