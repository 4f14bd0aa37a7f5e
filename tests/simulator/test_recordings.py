"""Simulated H100s against the recordings that they were shaped on."""

import polars as pl
import pytest

from gpulens_producers.simulator import Scenario, Simulator
from support.simulated import table_of

_NAMES = {"index": "gpu", "power.draw [W]": "power_w", "temperature.gpu": "temperature_c"}


def recorded(corpus, name: str) -> pl.DataFrame:
    rows = pl.read_csv(corpus / "telemetry" / name, infer_schema_length=None)
    return rows.filter(phase="steady").rename(_NAMES)


@pytest.fixture(scope="module")
def simulated() -> pl.DataFrame:
    return table_of(Simulator(Scenario(gpus=32)).messages(300), "gpu_samples")


@pytest.mark.parametrize(
    ("name", "node", "gpus"),
    [
        ("h100x8-training-power-capped.csv", "sim-node01", range(8)),
        ("h100x8-model-loaded-idle.csv", "sim-node02", [7]),
        ("h100x16-pipeline-node0.csv", "sim-node03", range(8)),
        ("h100x16-pipeline-node1.csv", "sim-node04", range(8)),
    ],
)
def test_power_and_heat_are_like_the_recording_s(corpus, simulated, name, node, gpus):
    ours = simulated.filter(pl.col("gpu").is_in(gpus), pl.col("job").is_not_null(), node=node)
    theirs = recorded(corpus, name).filter(pl.col("gpu").is_in(gpus))
    assert ours["power_w"].median() == pytest.approx(theirs["power_w"].median(), rel=0.08)
    ours_c, theirs_c = (
        rows.group_by("gpu").agg(pl.col("temperature_c").median())["temperature_c"] for rows in (ours, theirs)
    )
    assert ours_c.mean() == pytest.approx(theirs_c.mean(), abs=4)
    assert ours_c.max() - ours_c.min() == pytest.approx(theirs_c.max() - theirs_c.min(), abs=4)
