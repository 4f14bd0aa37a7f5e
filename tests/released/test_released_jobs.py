"""A job that an earlier release had begun to add up carries on, also from that release's summaries."""

from pathlib import Path

import msgspec
import pytest

from gpulens_core.settings import Settings
from gpulens_core.store import attachments
from gpulens_core.store.lane import Lane
from gpulens_pipeline.cluster_stage import ClusterStage
from gpulens_pipeline.stage import Stamp
from gpulens_pipeline.summary import decode_summary


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_saved_jobs_and_summaries_load(version):
    root = Path(__file__).parent / version / "store"
    samples, summaries = (Lane(root, folder.name) for folder in sorted(root.glob("_gpulens/lanes/*")))
    state = attachments.read_snapshot(summaries, summaries.last().snapshot)
    stage = ClusterStage(Settings(), ClusterStage(Settings(), state).state())
    summary = next(each for each in map(decode_summary, attachments.read_summaries(samples)) if each.usage)
    stage.take(msgspec.structs.replace(summary, lane="another", verdicts=[], pulses=b""), 0)
    rows = stage.drain(Stamp("lane", 1, 1)).tables["jobs"]
    assert rows.select("job", "gpus", "gpu_time_s", "gpus_used", "end").rows() == [
        ("train", 1, 120, None, None)
    ]
