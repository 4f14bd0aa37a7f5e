"""What a healthy cluster shows that looks like trouble, and telemetry that is itself imperfect."""

import itertools
from collections import Counter
from dataclasses import replace

import polars as pl
import pytest

from gpulens_core.metrics import METRICS
from gpulens_producers.simulator import Scenario, Simulator
from support.simulated import table_of

INTERVAL_S = 20
UTILIZATION = pl.col("utilization_pct")


@pytest.fixture(scope="module")
def messages():
    return list(Simulator(Scenario(gpus=256, interval_s=INTERVAL_S)).messages(3 * 3600))


@pytest.fixture(scope="module")
def moments(messages):
    """A row for each job and sample."""
    gpus = table_of(messages, "gpu_samples").drop_nulls("run_id")
    spinning = (UTILIZATION == 100) & (pl.col("memory_busy_pct") == 0)
    return (
        gpus.group_by("run_id", "job", sample=pl.col("t") // INTERVAL_S)
        .agg(
            pl.col("power_w", "tensor_active_pct", "memory_used_bytes").mean(),
            gpus=pl.len(),
            nodes=pl.col("node").n_unique(),
            idle=(UTILIZATION == 0).sum(),
            spinning=spinning.sum(),
        )
        .sort("run_id", "sample")
    )


def spells_s(moments, condition):
    """The length of each unbroken spell in which a job meets the condition."""
    marked = moments.with_columns(met=condition).with_columns(spell=pl.col("met").rle_id().over("run_id"))
    return marked.filter("met").group_by("run_id", "spell").len()["len"] * INTERVAL_S


@pytest.mark.parametrize("idle", [0, 1], ids=["it evaluates", "it writes a checkpoint"])
def test_ranks_spin_for_the_first_but_never_for_long(moments, idle):
    waiting = (pl.col("gpus") > 8) & (pl.col("spinning") == pl.col("gpus") - 1) & (pl.col("idle") == idle)
    assert 40 <= spells_s(moments, waiting).max() <= 120


def test_jobs_pause_but_none_is_idle_for_half_an_hour(moments):
    idle = pl.col("idle") == pl.col("gpus")
    started = pl.col("sample") > pl.col("sample").min().over("run_id") + 5
    assert 60 <= spells_s(moments, idle & started & (pl.col("gpus") > 8)).max() <= 120
    assert 300 < spells_s(moments, idle).max() <= 1530


def test_work_gets_lighter_for_an_evaluation_or_for_good(moments):
    busy = moments.filter(pl.col("gpus") >= 8, idle=0, spinning=0)
    usual = pl.col("tensor_active_pct").quantile(0.9).over("run_id")
    lighter_s = spells_s(busy, pl.col("tensor_active_pct").is_between(0.4 * usual, 0.8 * usual))
    assert lighter_s.is_between(60, 120).any()
    assert lighter_s.max() > 900


def test_an_allocator_goes_on_growing_for_minutes_and_settles(moments):
    used = pl.col("memory_used_bytes")
    runs = moments.group_by("run_id").agg(
        early=used.get(6, null_on_oob=True), late=used.get(80, null_on_oob=True), end=used.last()
    )
    growing = runs.filter(pl.col("late") > 1.05 * pl.col("early"))
    assert growing.height > 0
    assert (growing["end"] < 1.01 * growing["late"]).all()


def test_there_are_large_jobs_light_jobs_and_serving_that_does_not_say_so(moments):
    assert {4, 8} <= set(moments["nodes"])
    runs = moments.group_by("run_id", "job").agg(
        pl.col("power_w").median(), busy=(pl.col("idle") == 0).mean()
    )
    assert runs.filter(pl.col("power_w") < 180, pl.col("busy") > 0.95).height > 0
    assert runs.filter(pl.col("busy").is_between(0.3, 0.7), ~pl.col("job").str.contains("serve")).height > 0


def test_the_only_events_are_old_xids_of_applications(messages):
    events = [
        (event.code, message.ts - event.ts > 3600e6) for message in messages for event in message.events
    ]
    assert events == [(31, True)] * 2


def test_older_cards_have_no_profiling_counters():
    tables = [
        table_of(Simulator(Scenario(profiling=has)).messages(5), "gpu_samples") for has in (True, False)
    ]
    profiled = {metric.name for metric in METRICS["gpu_samples"] if (metric.nvml or "").startswith("GPM")}
    assert set(tables[0].columns) - set(tables[1].columns) == profiled - {"engine_active_pct"}


def test_perfect_telemetry_arrives_as_it_is_sealed():
    scenario = Scenario(gpus=16, interval_s=10)
    sent = list(Simulator(scenario).messages(60))
    assert [message.ts for message in sent[::2]] == [scenario.micros(10 * n) for n in range(1, 7)]
    assert list(Simulator(scenario).arrivals(60)) == [(message.ts, message) for message in sent]


def test_imperfect_messages_are_lost_late_and_repeated():
    scenario = Scenario(gpus=256, interval_s=10, imperfect=True)
    simulator = Simulator(scenario)
    arrivals = [*simulator.arrivals(1200), *simulator.arrivals(2400)]
    assert arrivals[:100] == list(itertools.islice(Simulator(scenario).arrivals(3600), 100))
    assert [at for at, _ in arrivals] == sorted(at for at, _ in arrivals)
    copies = Counter((message.node, message.sequence) for _, message in arrivals)
    assert 0.99 < len(copies) / (32 * 360) < 1
    assert max(copies.values()) == 2
    order = pl.DataFrame(list(copies), schema=["node", "sequence"], orient="row")
    assert order.select(pl.col("sequence").diff().over("node").min()).item() < 0
    assert 10e6 < max(at - message.ts for at, message in arrivals) < 60e6


def test_imperfect_nodes_have_skewed_clocks_and_rare_impossible_values():
    scenario = Scenario(gpus=1024)
    perfect, flawed = (list(Simulator(replace(scenario, imperfect=on)).messages(150)) for on in (False, True))
    skews_us = {(ours.node, ours.ts - true.ts) for ours, true in zip(flawed, perfect, strict=True)}
    assert len(skews_us) == 128
    assert 0.3e6 < max(abs(skew_us) for _, skew_us in skews_us) < 2e6
    gpus = table_of(flawed, "gpu_samples")
    metrics = (metric for metric in METRICS["gpu_samples"] if metric.name in gpus)
    assert 0 < sum((~gpus[metric.name].is_between(*metric.range)).sum() for metric in metrics) < 15
