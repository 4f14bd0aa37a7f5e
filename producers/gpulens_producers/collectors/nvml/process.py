"""The agent's end of one reader process."""

import socket
import subprocess
import sys
import time
from contextlib import suppress

from gpulens_producers.collectors.nvml_reader.protocol import Answer, decode

EXIT_WAIT_S = 0.1


class ReaderEnded(Exception):
    """The reader exited or was killed."""


class ReaderProcess:
    def __init__(self) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "gpulens_producers.collectors.nvml_reader"],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                start_new_session=True,  # out of the reach of Ctrl-C
            )
        self.started_s = time.monotonic()
        self.asked_s = self.started_s  # when the latest request was sent
        self.owes_answer = False
        self._received = b""

    def ask(self, budget_s: float, wait_s: float) -> Answer | None:
        """Give the reader `budget_s` for the GPUs. An answer later than `wait_s` goes to the next call."""
        deadline_s = time.monotonic() + wait_s
        try:
            if not self.owes_answer:
                self._socket.sendall(f"{budget_s}\n".encode())
                self.asked_s, self.owes_answer = time.monotonic(), True
            while (answer := decode(self._received)) is None:
                self._socket.settimeout(max(0.0, deadline_s - time.monotonic()))
                if not (chunk := self._socket.recv(65_536)):
                    raise ReaderEnded
                self._received += chunk
        except (TimeoutError, BlockingIOError):
            return None
        except ConnectionError as error:
            raise ReaderEnded from error
        self._received, self.owes_answer = b"", False
        return answer

    def kill(self) -> None:
        """A process that is stuck in the kernel outlives this: see `exit_status`."""
        self._socket.close()
        self._process.kill()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(EXIT_WAIT_S)

    def exit_status(self) -> int | None:
        return self._process.poll()
