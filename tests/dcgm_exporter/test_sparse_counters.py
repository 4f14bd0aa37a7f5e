"""Beside NVML the exporter's fields are in one sample of thirty. No finding may be lost to that."""

from types import SimpleNamespace

import numpy as np
from msgspec.structs import replace

from gpulens_core.metrics.gpu import GPU_METRICS
from gpulens_producers.simulator import Fault, Scenario, Simulator
from support.ground_truth import diagnose

PROFILING = [metric.id for metric in GPU_METRICS if any("_PROF_" in name for name in metric.dcgm)]
SECONDS = 800


def thinned(block):
    if block.table != "gpu_samples":
        return block
    values = np.frombuffer(block.values).reshape(-1, block.rows).copy()
    stale = np.frombuffer(block.ts, "<i8") // 10**6 % 30 != 0
    values[np.ix_(np.isin(block.fields, PROFILING), stale)] = np.nan
    return replace(block, values=values.tobytes())


def test_a_hang_is_found_though_sm_activity_comes_only_now_and_then():
    simulator = Simulator(Scenario(seed=2, gpus=16, faults=(Fault("hang"),)))
    arrivals = [
        (
            at,
            replace(message, blocks=[*map(thinned, message.blocks)])
            if hasattr(message, "blocks")
            else message,
        )
        for at, message in simulator.arrivals(SECONDS)
    ]
    played = SimpleNamespace(arrivals=lambda _: arrivals, now_us=simulator.now_us)
    assert [finding["kind"] for finding in diagnose(played, SECONDS)] == ["hang"]
