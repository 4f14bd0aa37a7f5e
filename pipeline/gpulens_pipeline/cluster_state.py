"""What the cluster stage keeps of partitions, verdicts and incidents, and how that is saved."""

from typing import Any

import msgspec
import polars as pl
from msgspec.structs import astuple, replace

from gpulens_pipeline.incidents import Incident
from gpulens_pipeline.ledger.released import SavedJob
from gpulens_pipeline.progress import Progress
from gpulens_pipeline.stage import Frames
from gpulens_pipeline.summary import from_frame, to_frame
from gpulens_pipeline.verdicts import Verdict


class Held(msgspec.Struct):
    """A new verdict, while other partitions may still bring an earlier one of the same incident."""

    verdict: Verdict
    watermark_us: int
    since_us: int


class Ended(msgspec.Struct):
    """A verdict that is over, while a slower partition may still bring more of its incident."""

    verdict: Verdict
    incident: str
    watermark_us: int


class ClusterState(msgspec.Struct):
    numbers: dict[str, int] = {}  # the last summary taken from each partition
    incidents: list[Incident] = []
    jobs: dict[str, SavedJob] = {}  # only in the state of earlier releases
    progress: dict[str, Progress] = {}
    held: dict[str, Held] = {}
    unplaced: list[Verdict] = []
    ended: list[Ended] = []
    unheard: dict[str, int] = {}  # partitions that have yet to send their first summary, and since when


def saved(state: ClusterState) -> Frames:
    """Each node may have a verdict that waits. Those go as rows, without their fields' names."""
    held = [(astuple(each.verdict), each.watermark_us, each.since_us) for each in state.held.values()]
    waiting = (Verdict.__struct_fields__, held, list(map(astuple, state.unplaced)))
    return {
        "cluster": to_frame(replace(state, held={}, unplaced=[])),
        "cluster.waiting": pl.DataFrame({"msgpack": [msgspec.msgpack.encode(waiting)]}),
    }


def loaded(frames: Frames) -> ClusterState:
    state = from_frame(frames.get("cluster"), ClusterState)
    if "cluster.waiting" not in frames:  # earlier releases saved them with the rest
        return state
    names, held, unplaced = msgspec.msgpack.decode(frames["cluster.waiting"].item())

    def verdict(row: list[Any]) -> Verdict:
        return msgspec.convert(dict(zip(names, row, strict=True)), Verdict)

    waiting = (Held(verdict(row), *times) for row, *times in held)
    return replace(
        state, held={each.verdict.id: each for each in waiting}, unplaced=list(map(verdict, unplaced))
    )
