"""Refitting from a store, and the models that it keeps."""

import threading
from datetime import UTC, datetime, timedelta
from functools import partial

import polars as pl
import pytest

from gpulens_core import wire
from gpulens_core.settings import load_settings
from gpulens_core.settings.anomaly import Anomaly
from gpulens_core.store.commit import Import
from gpulens_core.store.layout import Store
from gpulens_core.store.models import TimedModel, add_model, models_between
from gpulens_core.store.read import read
from gpulens_core.transport.base import Outgoing, TransportUnavailable
from gpulens_core.transport.local import LocalTransport
from gpulens_pipeline.learning import refit
from gpulens_pipeline.learning.record import decode_record, models_of
from gpulens_pipeline.worker import run_pipeline
from support.file_transport import FileTransport
from support.fleet import from_second, history, node, toy_record
from support.stages import START_S
from support.workers import running, wait_until


def at(minutes):
    return datetime.fromtimestamp(START_S, UTC) + timedelta(minutes=minutes)


def add_features(store, name, rows):
    with Import(store, name) as target:
        target.add({"features": rows})


@pytest.fixture
def store(tmp_path):
    store = Store.create(str(tmp_path / "store"))
    add_features(store, "recent", history())
    return store


@pytest.fixture
def transport(tmp_path):
    return FileTransport(tmp_path / "log", partitions=3)


def times(store, since=None, until=None):
    return [model.since for model in models_between(store, since, until)]


def test_one_worker_in_each_turn_publishes_and_refits_when_that_is_due(store, transport):
    for minutes in (0, 1, 2, 10, 11, 60, 70, 71):
        refit.turn(Anomaly(), transport, store, at(minutes))
    assert times(store) == [at(0), at(10), at(70)]
    logs = transport.logs("samples")
    assert [len(records) for records in logs] == [4, 4, 4]
    assert {decode_record(record.value).partitions for records in logs for record in records} == {3}


def test_it_learns_from_a_bounded_sample_of_recent_rows(store, transport, monkeypatch):
    add_features(store, "old", history(60, start_s=-7200, memory_clock_mhz=900))
    refit.turn(Anomaly(history_s=3600), transport, store, at(0))
    (model,) = models_of(decode_record(models_between(store, None, None)[0].record))
    assert [each.level for each in model.relations if each.column == "memory_clock_mhz"] == [2600]

    monkeypatch.setattr(refit, "MOST_LESSONS", 300)  # under the GPU-hour that a model needs
    refit.turn(Anomaly(), transport, store, at(60))
    assert times(store) == [at(0)]


def test_a_damaged_file_or_model_costs_only_itself(store, transport, caplog):
    (store.files("features")[0].parent / "lane-000000000001-0.parquet").write_bytes(b"damaged")
    add_model(store, TimedModel(at(-1), b"damaged"))
    refit.turn(Anomaly(), transport, store, at(0))
    assert times(store) == [at(-1), at(0)]
    assert "learns nothing from" in caplog.text
    assert "is ignored" in caplog.text
    assert all(transport.logs("samples"))


def test_failures_are_logged_and_the_last_model_is_still_handed_out(store, transport, monkeypatch, caplog):
    def fail(error, *_):
        raise error

    with monkeypatch.context() as patch:
        patch.setattr(transport, "publish", partial(fail, TransportUnavailable("The broker is away.")))
        refit.turn(Anomaly(), transport, store, at(0))
    assert "The broker is away." in caplog.text
    monkeypatch.setattr(refit, "learn_from", partial(fail, MemoryError()))
    refit.turn(Anomaly(), transport, store, at(60))
    assert "not refitted" in caplog.text
    assert times(store) == [at(0)]
    assert [len(records) for records in transport.logs("samples")] == [1, 1, 1]


def test_a_period_has_the_model_in_force_at_its_start_and_those_that_follow(store):
    for minutes in (10, 20, 30):
        add_model(store, TimedModel(at(minutes), toy_record()))
    assert times(store, at(25), at(31)) == [at(20), at(30)]
    assert times(store, at(20), at(30)) == [at(20)]
    assert times(store, at(0), at(15)) == [at(10)]
    assert times(store, at(0), at(5)) == []
    assert times(store, at(99)) == [at(30)]


def test_a_worker_learns_from_its_store_and_finds_an_anomaly(tmp_path):
    store, transport, published = Store.create(str(tmp_path / "store")), LocalTransport(), threading.Event()
    age = at(0) - datetime.now(UTC)
    add_features(store, "recent", history().with_columns(pl.col("ts") - age))
    publish = transport.publish

    def watched(topic, messages):
        publish(topic, messages)
        if topic == "samples" and isinstance(wire.decode(messages[0].value), wire.Learned):
            published.set()

    transport.publish = watched
    settings = load_settings(flags={"detectors.anomaly.refit_s": 1}, environ={})
    with running(partial(run_pipeline, settings, transport, store)):
        wait_until(published.is_set)
        timeline = node("n", 600, from_second(0, memory_clock_mhz=1600))
        publish("samples", [Outgoing(wire.encode(message)) for _, message in timeline])
    assert read(store, "findings")["kind"].to_list() == ["anomaly"]


def test_a_worker_goes_on_while_a_fit_hangs(store, monkeypatch):
    fitting, release, transport = threading.Event(), threading.Event(), LocalTransport()
    monkeypatch.setattr(refit, "turn", lambda *_: (fitting.set(), release.wait()))
    settings = load_settings(flags={"detectors.anomaly.refit_s": 0.01}, environ={})
    with running(partial(run_pipeline, settings, transport, store)):
        wait_until(fitting.is_set)
        transport.publish("samples", [Outgoing(wire.encode(message)) for _, message in node("n", 50)])
    release.set()
    assert read(store, "gpu_samples").height == 5
