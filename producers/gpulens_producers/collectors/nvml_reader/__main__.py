"""Answers requests on the socket that is its standard input, until the agent closes that or dies."""

import os
import signal
import threading
import time
from contextlib import suppress

from gpulens_producers.collectors.nvml_reader.driver import Driver
from gpulens_producers.collectors.nvml_reader.protocol import encode
from gpulens_producers.threads import Threads


def serve() -> None:
    driver, threads = Driver(), Threads()
    with open(0, "rb", closefd=False) as requests, open(0, "wb", closefd=False) as answers:
        for number, request in enumerate(requests):
            deadline_s = time.monotonic() + float(request)
            if number == 0:
                threads.run([driver.start], deadline_s)
            if driver.gpus:
                threads.run([driver.take_xids, *(gpu.read for gpu in driver.gpus)], deadline_s)
            answers.write(encode(driver.answer()))
            answers.flush()


def _crash(failure: threading.ExceptHookArgs) -> None:
    """A job that died would leave its GPU silent; a reader that dies is reported and replaced."""
    threading.__excepthook__(failure)
    os._exit(1)


if __name__ == "__main__":
    # A service manager signals the whole group, and the agent would report our death while it shuts down.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    threading.excepthook = _crash
    with suppress(ConnectionError):
        serve()
    os._exit(0)  # the library's exit handlers would wait for a stuck call
