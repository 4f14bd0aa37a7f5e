"""Setting a process up: its log, and its interpreter and allocator if it makes and frees much memory."""

import gc
import logging
import os
import sys

from gpulens_core.allocator import reuse_memory


def start_logging() -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")


def tune_for_throughput() -> None:
    """Call it before Polars and NumPy are imported, as that is when they read their variables."""
    reuse_memory(os.environ)
    os.environ.setdefault("POLARS_THP", "1")  # huge pages
    # The matrices are small, and idle BLAS threads spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # A step's many objects form no cycles. By default each step would set off several full collections.
    gc.set_threshold(100_000, 10, 100)
    # A step calls Polars hundreds of times, and after each call may wait this long for another thread.
    sys.setswitchinterval(0.0005)
