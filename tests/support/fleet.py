"""A toy fleet with one law of power and one of heat, as features to learn from and as messages."""

from functools import cache

import numpy as np
import polars as pl

from gpulens_core import wire
from gpulens_core.records import Sample, Subject
from gpulens_core.settings.anomaly import Anomaly
from gpulens_pipeline.learning.learn import learn
from support.stages import micros

STEP_S = 10


def readings(chance, work):
    """A healthy GPU's, for work between 0 and 1."""
    power_w = 200 + 400 * work + chance.normal(0, 5)
    temperature_c = 30 + 0.06 * power_w + chance.normal(0, 1)
    return {
        "utilization_pct": 100,
        "sm_active_pct": 100 * work + chance.normal(0, 0.5),
        "power_w": power_w,
        "temperature_c": temperature_c,
        "memory_temperature_c": temperature_c + 5 + chance.normal(0, 1),
        "memory_clock_mhz": 2600,
        "pcie_replay_count": 0,
    }


def history(gpus=12, windows=40, start_s=-1000, model="Toy", **constants):
    """Features of nodes of three GPUs, each with work of its own, from 0.4 to 0.9."""
    chance = np.random.default_rng(0)
    rows = [
        readings(chance, work)
        | {"ts": micros(start_s + STEP_S * step), "node": f"old{gpu // 3}", "gpu": gpu % 3}
        for gpu, work in enumerate(np.linspace(0.4, 0.9, gpus // 3).repeat(3))
        for step in range(windows)
    ]
    constants = {"cluster": "lab", "run_id": "old", "gpu_model": model, "sampled_s": STEP_S} | constants
    return pl.DataFrame(rows).with_columns(
        pl.col("ts").cast(pl.Datetime("us", "UTC")),
        **{name: pl.lit(each) for name, each in constants.items()},
    )


@cache
def toy_record():
    return learn(history(), Anomaly())


def node(name, seconds, change=lambda second, gpu, values: {}, work=0.6, gpus=1, run=None, **fields):
    """(arrival, message) for one job on one node. `change` gives the readings that differ from healthy."""
    chance, run, timeline = np.random.default_rng(list(name.encode())), run or f"run-{name}", []
    for second in range(0, seconds, STEP_S):
        samples = []
        for gpu in range(gpus):
            subject = Subject(gpu=gpu, gpu_uuid=f"GPU-{name}-{gpu}", gpu_model="Toy", job=run, run_id=run)
            values = readings(chance, work)
            samples.append(Sample(micros(second), subject, values | change(second, gpu, values)))
        blocks = [wire.pack_block("gpu_samples", samples)]
        message = wire.Message("lab", name, "a", second // STEP_S, micros(second + 3), blocks, **fields)
        timeline.append((second + 3, message))
    return timeline


def from_second(start_s, **values):
    return lambda second, gpu, _: values if second >= start_s else {}
