"""Setting a process up: its log, and its interpreter and allocator if it makes and frees much memory."""

import gc
import logging
import os
import sys

_POLARS_DEFAULTS = "dirty_decay_ms:500,muzzy_decay_ms:1000"


def start_logging() -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")


def tune_for_throughput() -> None:
    """Call it before Polars and NumPy are imported, as that is when they read their variables."""
    # Fresh pages cost more than the work done in them: keep freed ones of any size until the next step,
    # share them among threads, and ask for huge ones.
    arenas = max(1, (os.cpu_count() or 1) // 4)
    ours = f"narenas:{arenas},dirty_decay_ms:5000,muzzy_decay_ms:0,oversize_threshold:0"
    # A parent that imported Polars has left its defaults there. What a user set comes last, and wins.
    theirs = os.environ.get("_RJEM_MALLOC_CONF", "").replace(_POLARS_DEFAULTS, "").split(",")
    os.environ["_RJEM_MALLOC_CONF"] = ",".join([ours, *filter(None, theirs)])
    os.environ.setdefault("POLARS_THP", "1")
    # The matrices are small, and idle BLAS threads spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # A step's many objects form no cycles. By default each step would set off several full collections.
    gc.set_threshold(100_000, 10, 100)
    # A step calls Polars hundreds of times, and after each call may wait this long for another thread.
    sys.setswitchinterval(0.0005)
