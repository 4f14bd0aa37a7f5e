import polars as pl

from gpulens_core.settings import Settings
from gpulens_pipeline.ledger import news
from gpulens_pipeline.offline import Diagnosis
from support.traces import trace


def test_an_import_with_more_usage_than_a_summary_may_hold_keeps_it_all(monkeypatch):
    monkeypatch.setattr(news, "MAX_USAGE_ROWS", 2)
    diagnosis = Diagnosis(Settings())
    runs = [trace(100, 10, gpu=gpu, utilization_pct=90, job="train", run_id=f"r{gpu}") for gpu in range(5)]
    diagnosis.feed({"gpu_samples": pl.concat(runs)})
    jobs = diagnosis.finish(revision=1)["jobs"].sort("run_id")
    assert jobs["run_id"].to_list() == ["r0", "r1", "r2", "r3", "r4"]
    assert jobs["gpu_time_s"].n_unique() == 1
    assert 90 <= jobs["gpu_time_s"][0] <= 100
