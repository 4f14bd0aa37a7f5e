"""Several files as the nodes of one job."""

import polars as pl

from gpulens_core.store.layout import Store
from gpulens_core.store.read import read
from support.logs import analyze, stamp, text

HEADER = "timestamp, index, utilization.gpu [%], utilization.memory [%], power.draw [W], power.limit [W]"


def test_a_hang_across_the_files_is_one_finding_of_one_run(tmp_path):
    files = [tmp_path / "a.csv", tmp_path / "b.csv"]
    for first_s, file in zip((0, 14), files, strict=True):  # loggers are not started together
        rows = (
            f"{stamp(second)}, {gpu}, 100, {'45, 620' if second < 200 else '0, 120'}, 700"
            for second in range(first_s, 500, 2)
            for gpu in range(2)
        )
        file.write_text(text(HEADER, *rows))
    findings = analyze(*files, job="train", store=str(tmp_path / "store")).findings
    assert findings.select("kind", "nodes", "job").rows() == [("hang", ["a", "b"], "train")]
    jobs = read(Store.open(str(tmp_path / "store")), "jobs")
    assert jobs.select("run_id", pl.col("nodes").list.sort(), "gpus").rows() == [
        (findings["run_id"].item(), ["a", "b"], 4)
    ]
