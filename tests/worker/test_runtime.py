"""The allocator's settings reach Polars, whatever started the worker."""

import os
import subprocess
import sys

import pytest

WORKER = "from gpulens.runtime import tune_for_throughput; tune_for_throughput(); import polars"
PARENT = f"import polars, subprocess, sys; subprocess.run([sys.executable, '-c', {WORKER!r}])"


@pytest.mark.parametrize(
    ("program", "users", "decay_ms"),
    [(WORKER, "", 5000), (PARENT, "", 5000), (PARENT, ",dirty_decay_ms:7", 7)],
)
def test_freed_memory_is_kept_unless_the_user_says_otherwise(program, users, decay_ms):
    environment = os.environ | {"_RJEM_MALLOC_CONF": "stats_print:true" + users}
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    workers_report = done.stderr.partition("End jemalloc statistics")[0]
    assert f"opt.dirty_decay_ms: {decay_ms} " in workers_report


def test_two_first_steps_at_once_find_numpy_loaded():
    """Polars' stand-in for NumPy fails if a second thread meets it while it is being replaced."""
    program = "import gpulens_pipeline.worker, numpy, polars._dependencies as d; assert d.numpy is numpy"
    subprocess.run([sys.executable, "-c", program], check=True)
