"""Fitting, scoring and the record, with no pipeline around them."""

import random
import subprocess
import sys

import msgspec
import numpy as np
import polars as pl
import pytest

from gpulens_core import wire
from gpulens_core.settings.anomaly import Anomaly
from gpulens_pipeline.learning.fitting import Question, fit, fit_blind
from gpulens_pipeline.learning.learn import learn, lessons_of
from gpulens_pipeline.learning.model import score
from gpulens_pipeline.learning.record import MOST_BYTES, decode_record, models_of
from gpulens_pipeline.learning.scoring import departures
from support.fleet import history, toy_record

FLOORS = dict.fromkeys("abcy", 0.01)


def lawful(rows=600):
    """y is a + 2b, and c nearly repeats b."""
    a, b, *noise = np.random.default_rng(1).normal(size=(4, rows))
    return pl.DataFrame({"a": a, "b": b, "c": b + 0.1 * noise[0], "y": a + 2 * b + 0.1 * noise[1]})


def scored(relations, **row):
    return score(relations, pl.DataFrame([row]))


def models(record):
    return models_of(decode_record(record))


def test_a_broken_relation_scores_high_though_each_value_is_usual():
    relations = fit(lawful(), [Question("y", "ab")], FLOORS)
    assert scored(relations, a=1, b=-1, y=-1).total < 1
    broken = scored(relations, a=1, b=-1, y=1)
    assert broken.total > 10
    assert broken.expected[0, 0] == pytest.approx(-1, abs=0.1)


@pytest.mark.parametrize("share", [0.02, 0.15])
def test_faults_in_the_history_are_not_learned(share):
    faulty = lawful().with_columns(pl.col("y") + 5 * (pl.int_range(pl.len()) < share * pl.len()))
    relations = fit(faulty, [Question("y", "ab")], FLOORS)
    assert scored(relations, a=0, b=0, y=0).total < 0.5
    assert scored(relations, a=0, b=0, y=5).total > 15


def test_what_a_third_of_the_history_does_is_normal():
    rows = pl.DataFrame({"y": [0.0, 0.0, 5.0] * 100})
    assert score(fit(rows, [Question("y")], FLOORS), rows).total.max() < 3


def test_a_missing_input_is_inferred_from_the_rest_or_widens_the_spread():
    relations = fit(lawful(), [Question("y", "abc")], FLOORS)
    rows = pl.DataFrame(
        {"a": [0.0, 0, None, 0], "b": [1, None, 1, 1], "c": [1.0, 1, 1, np.inf], "y": [3.0, 3, 3, None]}
    )
    whole, inferred, doubtful, unknown = score(relations, rows).total
    assert whole > 5
    assert inferred > 3
    assert doubtful == pytest.approx(1, abs=0.3)
    assert unknown == 0
    assert np.allclose([scored(relations, a=0, c=1, y=3).total[0]], inferred)


def test_sparse_and_absent_columns_are_left_out_of_a_fit():
    rows = lawful().with_columns(pl.when(pl.int_range(pl.len()) % 10 == 0).then("c")).drop("a")
    relations = fit(rows, [Question("y", "abc"), Question("a", "b")], FLOORS)
    assert [(relation.column, relation.inputs) for relation in relations] == [("y", ["b"])]


def test_unfamiliar_work_is_judged_leniently():
    strict, lenient = (fit(lawful(), [Question("y", "ab", flag)], FLOORS) for flag in (False, True))
    assert scored(lenient, a=0, b=0, y=1).total == scored(strict, a=0, b=0, y=1).total
    assert scored(lenient, a=20, b=0, y=22).total < scored(strict, a=20, b=0, y=22).total / 5


def test_a_blind_fit_does_not_depend_on_units():
    rows = lawful()
    other_units = rows.with_columns(pl.col("a") * 1e9 + 5, pl.col("y") / 1e4)
    assert np.allclose(score(fit_blind(rows), rows).total, score(fit_blind(other_units), other_units).total)


def test_a_cold_start_is_silent_until_a_gpu_hour():
    assert learn(pl.DataFrame(), Anomaly()) is None
    assert learn(history(gpus=9, windows=39), Anomaly()) is None
    assert learn(history(gpus=9, windows=40), Anomaly()) is not None


def test_each_model_of_gpu_learns_alone_and_simulated_or_flagged_rows_teach_no_real_one():
    rows = [
        history(),
        history(60, start_s=-3000, memory_clock_mhz=900, simulated=True),
        history(60, start_s=-5000, memory_clock_mhz=800, throttled_thermal_pct=50),
        history(start_s=-7000, model="Other", memory_clock_mhz=1200),
    ]
    clocks = {
        (model.gpu_model, model.simulated): relation.level
        for model in models(learn(pl.concat(rows, how="diagonal_relaxed"), Anomaly()))
        for relation in model.relations
        if relation.column == "memory_clock_mhz"
    }
    assert clocks == {("Toy", False): 2600, ("Toy", True): 900, ("Other", False): 1200}


def test_the_order_of_rows_changes_nothing():
    assert learn(history().sample(fraction=1, shuffle=True, seed=1), Anomaly()) == toy_record()


def test_the_threshold_rises_as_the_budget_falls_and_as_the_history_scatters():
    (model,) = models(toy_record())
    assert model.threshold(1000) < model.threshold(1) < model.threshold(0.001)
    assert msgspec.structs.replace(model, median=4, quartile=9).threshold(1) > 1.5 * model.threshold(1)


def with_relation(**changes):
    tree = msgspec.msgpack.decode(decode_record(toy_record()).models)
    tree["models"][0]["relations"][0] |= changes
    return msgspec.msgpack.encode(tree)


@pytest.mark.parametrize(
    ("payload", "reason"),
    [
        (lambda: b"\x80\x04K\x01.", "bad models"),
        (lambda: msgspec.msgpack.encode({"version": 2, "models": "new"}), "version 2"),
        (lambda: bytes(MOST_BYTES + 1), "over the limit"),
        (lambda: with_relation(spread=0), "spread"),
        (lambda: with_relation(level=float("nan")), "level"),
        (lambda: with_relation(weights=[]), "differ in length"),
    ],
)
def test_a_bad_record_is_refused_with_its_reason(payload, reason):
    with pytest.raises(wire.MalformedMessage, match=reason):
        decode_record(wire.encode(wire.Learned(payload())))


@pytest.mark.filterwarnings("error")
def test_a_damaged_record_is_refused_or_can_be_scored():
    chance, lessons, refused = random.Random(1), lessons_of(history(windows=2)), 0
    for _ in range(200):
        data = bytearray(toy_record())
        data[chance.randrange(len(data))] = chance.randrange(256)
        try:
            departures(lessons, models(bytes(data)), 1)
        except wire.MalformedMessage:
            refused += 1
    assert 0 < refused < 200


def test_a_relation_on_columns_that_are_no_numbers_is_ignored():
    inputs = models(toy_record())[0].relations[0].inputs
    record = wire.encode(wire.Learned(with_relation(inputs=["gpu_model"] * len(inputs))))
    assert departures(lessons_of(history()), models(record), 1) == []


def test_only_fitting_imports_scikit_learn():
    code = "import sys, gpulens_pipeline.worker; sys.exit('sklearn' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
