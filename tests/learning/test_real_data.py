"""Real healthy H100s, and the benchmark on servers."""

import json

import numpy as np
import polars as pl
import pytest

import servers
from gpulens_core.settings import Settings
from gpulens_core.settings.anomaly import Anomaly
from gpulens_pipeline.analyze.run import Request, analyzed
from gpulens_pipeline.learning.learn import learn, lessons_of
from gpulens_pipeline.learning.record import decode_record, models_of
from gpulens_pipeline.learning.scoring import departures

JOBS = ("training-power-capped", "cpu-offload", "model-loaded-idle", "pipeline", "inference")


def test_no_window_of_a_real_job_stands_out_to_a_model_of_the_other_jobs(corpus):
    paths = [str(path) for job in JOBS for path in corpus.glob(f"telemetry/h100*{job}*.csv")]
    with analyzed(Request(paths, job="healthy", wants_features=True), Settings()) as analysis:
        features = analysis.features.collect()
    for job in JOBS:
        held_out = pl.col("node").str.contains(job)
        models = models_of(decode_record(learn(features.filter(~held_out), Anomaly(least_history_s=1800))))
        healthy = features.filter(held_out)
        assert departures(lessons_of(healthy), models, 1) == []
        assert departures(lessons_of(healthy.with_columns(pl.col("temperature_c") + 45)), models, 1)


def server(rows=400):
    """Three metrics follow one load, but for a while one of them follows its opposite."""
    load, *noise = np.random.default_rng(0).normal(size=(4, rows))
    anomalous = (np.arange(rows) >= 300) & (np.arange(rows) < 330)
    metrics = {f"m{index}": load + 0.05 * each for index, each in enumerate(noise)}
    metrics["m0"] = np.where(anomalous, -metrics["m0"], metrics["m0"])
    metrics["m1"][::50] = np.nan
    return pl.DataFrame(metrics | {"constant": 0, "name": "text", "anomalous": anomalous})


def test_the_benchmark_scores_every_method_in_every_set_up(tmp_path, capsys):
    server().write_parquet(tmp_path / "one [1].parquet")
    server().with_columns(anomalous=0).write_parquet(tmp_path / "quiet.parquet")
    assert servers.main([str(tmp_path), "--json"]) == 0
    output = capsys.readouterr()
    results = json.loads(output.out)
    assert [list(methods) for methods in results.values()] == [list(servers.METHODS)] * 4
    assert results[servers.HEADLINE]["gpulens"]["one [1]"] > 0.7
    assert "Left out quiet" in output.err
    assert "(as the pipeline runs)" in servers.report(results)


def test_no_score_depends_on_a_later_row(monkeypatch):
    monkeypatch.setattr(servers, "DAY_ROWS", 150)
    metrics = server().select("m0", "m2")
    changed = pl.concat([metrics[:320], metrics[320:] * 50])
    kept = 320 - servers.first_scored(metrics.height)
    one, other = (servers.scores_of(servers.gpulens, each) for each in (metrics, changed))
    for set_up in one:
        assert np.allclose(one[set_up][:kept], other[set_up][:kept])
        assert not np.allclose(one[set_up], other[set_up])


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (None, "not a folder with .parquet files"),
        (b"text", "Cannot read"),
        (server().drop("anomalous"), "needs a column `anomalous`"),
        (server().with_columns(anomalous=2), "needs a column `anomalous`"),
        (server().with_columns(anomalous=pl.concat_list("m0")), "needs a column `anomalous`"),
        (server().select("name", "anomalous"), "no numeric column"),
        (server()[:20], "has 20 rows"),
        (server().with_columns(anomalous=False), "has a labelled fault"),
    ],
)
def test_the_benchmark_says_what_is_wrong_with_a_folder(tmp_path, capsys, table, message):
    if isinstance(table, bytes):
        (tmp_path / "a.parquet").write_bytes(table)
    elif table is not None:
        table.write_parquet(tmp_path / "a.parquet")
    assert servers.main([str(tmp_path)]) == 2
    assert message in capsys.readouterr().err
