"""A large simulated cluster that reports every field that an agent can."""

from collections.abc import Iterator
from functools import cache

import numpy as np
from msgspec.structs import force_setattr, replace

from gpulens_core import wire
from gpulens_core.metrics import METRICS
from gpulens_core.settings import Settings
from gpulens_core.transport.base import Record
from gpulens_pipeline.learning.learn import learn_from, lessons_of
from gpulens_pipeline.learning.record import decode_record
from gpulens_pipeline.node_stage import NodeStage
from gpulens_pipeline.stage import Stamp
from gpulens_producers.simulator import Fault, Scenario, Simulator

GPUS_PER_FAULT = 2000
FAULT_KINDS = ("thermal_throttling", "io_contention", "straggler", "hang", "hardware_fault", "clock_slowdown")
# For the fields that the simulator does not model. The others among them are 0, or as near it as they may be.
_STEADY = {"memory_temperature_limit_c": 95, "clock_reasons_known": 0x1FF, "fan_pct": 60}


def scenario(gpus: int, seed: int = 1) -> Scenario:
    faults = (
        Fault(FAULT_KINDS[number % len(FAULT_KINDS)], start_s=150 + number % 30)
        for number in range(gpus // GPUS_PER_FAULT)
    )
    return Scenario(seed=seed, gpus=gpus, faults=tuple(faults))


def ticks(simulator: Simulator, seconds: float) -> Iterator[list[wire.Message]]:
    """A message from each node, for each five seconds."""
    while simulator.elapsed_s < seconds:
        messages = [each for each in simulator.tick() if isinstance(each, wire.Message)]
        for message in messages:
            for block in message.blocks:
                fields, values = _missing(block.table, block.fields, block.rows)
                force_setattr(block, "fields", block.fields + fields)
                force_setattr(block, "values", block.values + values)
        yield messages


@cache
def _missing(table: str, present: tuple[int, ...], rows: int) -> tuple[tuple[int, ...], bytes]:
    metrics = [metric for metric in METRICS[table] if metric.id not in present]
    levels = [_STEADY.get(metric.name, max(metric.range[0], 0)) for metric in metrics]
    return tuple(metric.id for metric in metrics), np.repeat(levels, rows).astype("<f8").tobytes()


def count_values(messages: list[wire.Message]) -> int:
    return sum(len(block.values) for message in messages for block in message.blocks) // 8


def learned(partitions: int) -> bytes:
    """A model of a smaller cluster's healthy past, so that the learned detector is at work from the start."""
    settings, simulator = Settings(), Simulator(Scenario(seed=2, gpus=256))
    stage = NodeStage(settings)
    stage.consume([Record(0, 0, m.ts, wire.encode(m)) for tick in ticks(simulator, 900) for m in tick])
    features = stage.drain(Stamp("past", 1, 0)).tables["features"]
    record = learn_from(lessons_of(features), settings.detectors.anomaly)
    assert record, "too little to learn from"
    return wire.encode(replace(decode_record(record), partitions=partitions))
