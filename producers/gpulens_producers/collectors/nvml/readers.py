"""When reader processes start, take over and end."""

import logging
import time

from gpulens_producers.collectors.nvml.process import ReaderEnded, ReaderProcess

MAX_PROCESSES = 3  # counting those that were killed and are stuck in the kernel
LONGEST_RETRY_S = 300.0
SUCCESSOR_BUDGET_S = 2.0


class Readers:
    """Handles to a lost GPU stay dead, so only a new process can find it again. The new one may also hang
    or fail on that GPU, so the old one serves on until its successor has read as many GPUs as it does.
    """

    def __init__(self, retry_s: float, start_s: float) -> None:
        self.current: ReaderProcess | None = None
        self._successor: ReaderProcess | None = None
        self._killed: list[ReaderProcess] = []
        self._first_retry_s = self._retry_s = retry_s
        self._start_s = start_s
        self._next_start_s = 0.0

    def ensure(self) -> ReaderProcess | None:
        """The current reader, started if there is none and another try is due."""
        self._killed = [reader for reader in self._killed if reader.exit_status() is None]
        self.current = self.current or self._start()
        return self.current

    def all_is_well(self) -> None:
        self._drop_successor()
        self._retry_s = self._first_retry_s
        self._next_start_s = time.monotonic() + self._retry_s

    def seek_successor(self, gpus_to_match: int) -> None:
        """One step of replacing the current reader. It never waits for an answer."""
        successor = self._successor = self._successor or self._start()
        if successor is None:
            return
        try:
            answer = successor.ask(SUCCESSOR_BUDGET_S, wait_s=0)
        except ReaderEnded:
            self._drop_successor()
            return
        gpus = answer["gpus"] if answer else []
        if gpus and sum(bool(gpu["samples"]) for gpu in gpus) >= gpus_to_match:
            self._successor = None
            self.close()
            self.current = successor
        elif (answer and answer["start_error"]) or time.monotonic() - successor.started_s > self._start_s:
            self._drop_successor()

    def close(self) -> None:
        self._drop_successor()
        self._kill(self.current)
        self.current = None

    def _start(self) -> ReaderProcess | None:
        now_s = time.monotonic()
        if now_s < self._next_start_s or len(self._killed) + bool(self.current) >= MAX_PROCESSES:
            return None
        self._next_start_s = now_s + self._retry_s
        self._retry_s = min(2 * self._retry_s, LONGEST_RETRY_S)
        try:
            return ReaderProcess()
        except OSError as error:  # out of memory or of processes: the reader that we have must go on
            logging.getLogger(__name__).warning("cannot start the NVML reader: %s", error)
            return None

    def _drop_successor(self) -> None:
        self._kill(self._successor)
        self._successor = None

    def _kill(self, reader: ReaderProcess | None) -> None:
        if reader:
            reader.kill()
            self._killed.append(reader)
