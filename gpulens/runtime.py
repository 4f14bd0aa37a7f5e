"""Interpreter and allocator settings for a process that makes and frees much memory."""

import gc
import os
import sys


def tune_for_throughput() -> None:
    """Call it before Polars and NumPy are imported, as that is when they read their variables."""
    # Fresh pages cost more than the work done in them, so keep freed ones for the next step.
    os.environ.setdefault("_RJEM_MALLOC_CONF", "dirty_decay_ms:10000")
    # The matrices are small, and idle BLAS threads spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # A step's many objects form no cycles. By default each step would set off several full collections.
    gc.set_threshold(100_000, 10, 100)
    # A step calls Polars hundreds of times, and after each call may wait this long for another thread.
    sys.setswitchinterval(0.0005)
