"""Faults laid over real recordings, through the readers and `analyze`."""

import polars as pl
import pytest

from detection.overlays import RECORDINGS, lay, load
from detection.recordings import Laid, play_laid, play_one_job
from detection.scoring import mark


@pytest.mark.parametrize(
    ("recording", "overlay"),
    [
        ("inference", "heat"),
        ("inference", "leak"),
        ("training", "slow GPU"),
        ("training", "starvation"),
        ("pipeline", "power brake"),
        ("pipeline", "slow node"),
        ("pipeline", "hang"),
    ],
)
def test_a_moderate_fault_is_one_finding_with_its_cause_and_place(corpus, recording, overlay):
    seconds = {"leak": 480, "starvation": 660}.get(overlay, 300)
    laid = Laid(
        recording, overlay, strength=1, onset_s=140, node=len(RECORDINGS[recording]) - 1, seconds=seconds
    )
    played = play_laid(corpus / "telemetry", laid, scrapes={})
    assert mark(played.truths, played.alarms["gpulens"]).f1 == 1, played.alarms


@pytest.mark.parametrize("shift", ["as recorded", "three hours apart"])
def test_both_nodes_of_the_pipeline_as_one_job_raise_nothing(corpus, shift):
    assert play_one_job(corpus / "telemetry", shift, scrapes={}).alarms == {"gpulens": []}


def test_an_overlay_changes_nothing_before_its_onset_and_keeps_the_columns_in_step(corpus):
    healthy = load(corpus / "telemetry" / f"{RECORDINGS['training'][0]}.csv", 300)
    slowed = lay(healthy, "slow GPU", 0.7, 100, pl.col("index") == 3)
    assert slowed.filter(pl.col("t") < 100).equals(healthy.filter(pl.col("t") < 100))

    def ratios(column):
        means = (
            rows.filter(pl.col("t") > 200).group_by("index").agg(pl.mean(column)).sort("index")
            for rows in (slowed, healthy)
        )
        return (next(means)[column] / next(means)[column]).gather([3, 0]).to_list()

    # The slow GPU works all the time, its peers work less, and both draw less power and are cooler.
    assert ratios("DCGM_FI_PROF_PIPE_TENSOR_ACTIVE") == pytest.approx([1, 0.7])
    assert ratios("DCGM_FI_PROF_DRAM_ACTIVE") == pytest.approx([0.7, 0.7])
    assert ratios("utilization.gpu [%]") == pytest.approx([1, 1], abs=0.01)
    assert max(ratios("power.draw [W]") + ratios("temperature.gpu")) < 0.92
