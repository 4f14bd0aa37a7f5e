"""Runs a simulation through both stages, and compares findings with what was injected."""

from collections.abc import Iterable
from datetime import timedelta

import polars as pl

from gpulens_core import wire
from gpulens_core.settings import Settings
from gpulens_core.tables import SCHEMAS
from gpulens_core.transport.base import Record
from gpulens_pipeline.cluster_stage import ClusterStage
from gpulens_pipeline.node_stage import NodeStage
from gpulens_pipeline.stage import Stamp
from gpulens_producers.simulator import Simulator, Truth

# A finding starts with the window that holds its first symptom.
_WINDOW = timedelta(seconds=10)
_OF_THE_NODE = ("telemetry_gap", "host_memory_pressure")
_OF_NO_JOB = ("agent_killed", "cooling_decay")


def diagnose(simulator: Simulator, seconds: float) -> list[dict]:
    """The findings after that long, with the messages that have arrived."""
    node, cluster = NodeStage(Settings()), ClusterStage(Settings())
    arrivals = enumerate(simulator.arrivals(seconds))
    node.consume([Record(0, offset, at_us, wire.encode(message)) for offset, (at_us, message) in arrivals])
    summary = node.drain(Stamp("node", 1, simulator.now_us)).summary
    cluster.consume([Record(0, 0, simulator.now_us, summary)])
    tables = cluster.drain(Stamp("cluster", 1, simulator.now_us)).tables
    return tables.get("findings", pl.DataFrame(schema=SCHEMAS["findings"])).to_dicts()


def explains(truth: Truth, finding: dict) -> bool:
    """Whether the finding is of the fault's kind, in its place and in its time."""
    return (
        (finding["kind"], finding["cluster"]) == (truth.kind, truth.cluster)
        and set(finding["nodes"]) == set(truth.nodes)
        and (truth.kind in _OF_THE_NODE or set(finding["gpu_uuids"]) == set(truth.gpu_uuids))
        and (truth.cause in _OF_NO_JOB or finding["run_id"] in truth.run_ids)
        and finding["start"] >= truth.start - _WINDOW
        and (truth.end is None or finding["start"] <= truth.end)
    )


def mismatches(truths: Iterable[Truth], findings: list[dict]) -> list[str]:
    """Faults that are not exactly one finding, and findings above `info` that no fault explains."""
    problems, explained = [], set()
    for truth in truths:
        found = [finding["id"] for finding in findings if explains(truth, finding)]
        explained.update(found)
        if len(found) != 1:
            problems.append(
                f"{len(found)} findings for {truth.cause} on {' '.join(truth.nodes)}, GPUs {truth.gpus}"
            )
    return problems + [
        f"unexplained {finding['severity']} at {finding['start']:%H:%M:%S}: {finding['summary']}"
        for finding in findings
        if finding["id"] not in explained and finding["severity"] != "info"
    ]
