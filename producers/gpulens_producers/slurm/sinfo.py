"""Slurm's nodes: what each has, and how much of it is handed out."""

from collections import defaultdict

from gpulens_core.records import MAX_LABEL_CHARS
from gpulens_core.scheduling import NodeCapacity
from gpulens_producers.collectors.base import Unavailable
from gpulens_producers.slurm.client import Row, SlurmClient
from gpulens_producers.slurm.notation import gpus_of_gres, parse_amount, parse_gres
from gpulens_producers.slurm.squeue import GPU_RESOURCES, MAX_COUNT, label

FIELDS = (
    *("NodeList", "PartitionName", "StateComplete", "Reason"),
    *("CPUsState", "Memory", "AllocMem", "Gres", "GresUsed"),
)
# A node that is powered down to save energy is started on demand, so it still counts.
_OUT_OF_SERVICE = frozenset(
    {
        *("down", "drain", "drained", "draining", "fail", "failing", "error", "future", "unknown"),
        *("maint", "maintenance", "not_responding", "inval", "invalid_reg", "reboot_issued"),
    }
)


def list_nodes(client: SlurmClient) -> list[NodeCapacity]:
    by_node = defaultdict(list)  # a row for each of a node's partitions
    for row in client.table("sinfo", FIELDS, "--Node"):
        if row["NodeList"]:
            by_node[row["NodeList"]].append(row)
    return [parse_node(rows) for rows in by_node.values()]


def describe_node(client: SlurmClient, node: str) -> Row:
    rows = client.table("sinfo", FIELDS, "--Node", f"--nodes={node}")
    if not (row := next((row for row in rows if row["NodeList"] == node), None)):
        raise Unavailable(f"Slurm has no node {node} in any partition", "Set agent.node to its NodeName.")
    return row


def parse_node(rows: list[Row]) -> NodeCapacity:
    row = rows[0]
    troubles = sorted(_OUT_OF_SERVICE.intersection(row["StateComplete"].lower().split("+")))
    gpus, model = gpus_of_gres(row["Gres"])
    gpus = min(gpus, MAX_COUNT)
    cpus = row["CPUsState"].split("/")  # allocated/idle/other/total
    return NodeCapacity(
        node=row["NodeList"][:MAX_LABEL_CHARS],
        schedulable=not troubles,
        reason=label(row["Reason"]) or "+".join(troubles) or None,
        partitions=tuple(sorted(filter(None, {label(each["PartitionName"]) for each in rows}))),
        gpu_model=label(model or ""),
        gpus=gpus,
        # A GPU of which a share is in use cannot be given whole.
        gpus_allocated=min(max(gpus_of_gres(row["GresUsed"])[0], len(gpu_indexes(row["GresUsed"]))), gpus),
        cpus=parse_amount(cpus[-1]),
        cpus_allocated=parse_amount(cpus[0]),
        memory_bytes=parse_amount(row["Memory"], 2**20),
        memory_allocated_bytes=parse_amount(row["AllocMem"], 2**20),
    )


def gpu_indexes(gres: str) -> frozenset[int]:
    """Slurm's numbers for the GPUs that are held, whole or in part."""
    return frozenset().union(*(each.indexes for each in parse_gres(gres) if each.name in GPU_RESOURCES))
