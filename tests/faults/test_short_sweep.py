"""One fault of each kind that needs no second broker and no mount, and proof that the checker can fail."""

import shutil
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

from faults import checker
from faults.places import Folder
from faults.sweep import Sweep


@pytest.fixture(scope="module")
def sweep(broker, tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    done = Sweep(folder, Folder(folder), [broker], seed=0, faults=None)
    done.run()
    return done


def test_nothing_is_lost_or_repeated_and_the_findings_are_an_undisturbed_runs(sweep):
    outcome = sweep.outcome
    assert outcome.problems == []
    assert len(outcome.struck) == 15
    assert outcome.figures["samples acknowledged"] > 15_000
    assert outcome.figures["samples dropped and counted"] > 0
    assert outcome.figures["findings compared"] >= 2


def remove(path):
    path.unlink()


def double(path):
    shutil.copy(path, path.with_name("copy.parquet"))


def change(**columns):
    return lambda path: pl.read_parquet(path).with_columns(**columns).write_parquet(path)


@pytest.mark.parametrize(
    ("harms", "complaints"),
    [
        (
            {"gpu_samples": remove, "events": remove, "features": remove, "findings": remove},
            ["acknowledged samples are lost", "drops counted", "not set aside", "windows", "is missing"],
        ),
        (
            {"host_samples": double, "events": double, "features": double, "findings": double},
            ["samples are repeated", "rejections are repeated", "keys of features", "keys of findings"],
        ),
        (
            {"gpu_samples": change(temperature_c=1.5), "findings": change(severity=pl.lit("info"))},
            ["were never sent", "finding's severity is info"],
        ),
    ],
    ids=["removed", "doubled", "changed"],
)
def test_the_checker_tells_of_a_harmed_store(sweep, tmp_path, harms, complaints):
    copy = Sweep(sweep.folder, Folder(tmp_path), [], sweep.seed, sweep.faults)
    shutil.copytree(sweep.place.store, copy.place.store)
    for table, harm in harms.items():
        files = sorted(Path(copy.place.store, table).rglob("*.parquet"), key=lambda path: path.stat().st_size)
        for path in files[-1:] if table.endswith("samples") else files:
            harm(path)
    said = "\n".join(copy.check())
    assert [words for words in complaints if words not in said] == []


def test_the_checker_uses_none_of_gpulens():
    code = (
        f"import sys, {checker.__name__}; sys.exit(any(name.startswith('gpulens') for name in sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=Path(checker.__file__).parents[1]).returncode == 0
