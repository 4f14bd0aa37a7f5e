"""Lists of nodes and of pods, from CSV files or from a store."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from gpulens_core.errors import UserError
from gpulens_core.findings import counted
from gpulens_core.tables import conform
from gpulens_core.text import as_text
from gpulens_planner.fragmentation import NEED
from gpulens_planner.pack.cluster import MACHINE, Cluster, pods_of
from gpulens_planner.workload.cleaning import sift
from gpulens_planner.workload.model import Workload
from gpulens_planner.workload.reading import read_rows, read_workload

MOST_NODES = 20_000
MOST_NODE_GPUS = 128
MOST_LISTED_PODS = 5_000_000
_USUAL_GROUP = 4  # the GPUs of one socket, in a server with eight
_AMOUNTS = {
    "cpus": "CPUs (`cpus` or `cpu_milli`)",
    "memory_bytes": "memory (`memory_bytes`, `memory_mib` or `memory_gib`)",
}


@dataclass(frozen=True)
class Inventory:
    machines: pl.DataFrame  # MACHINE
    needs: pl.DataFrame  # NEED
    notes: list[str]  # what was left out or assumed


def read_inventory(nodes_source: str, pods_source: str) -> Inventory:
    nodes = read_workload(nodes_source).nodes if _is_folder(nodes_source) else _node_rows(nodes_source)
    if _is_folder(pods_source):
        return inventory(nodes, jobs_of(read_workload(pods_source)))
    pods, notes = _rows(pods_source)
    share = pl.col("gpu_share")
    pods, impossible = sift(
        pods, {"the share of a GPU is 0, or more than all of it": (share == 0) | (share > 1)}
    )
    return inventory(nodes, pods, *(f"{as_text(pods_source)}: {note}" for note in notes + impossible))


def jobs_of(workload: Workload) -> pl.DataFrame:
    """Those that never started are demand too."""
    return pl.concat([workload.jobs, workload.unstarted])


def inventory(nodes: pl.DataFrame, pods: pl.DataFrame, *notes: str) -> Inventory:
    """From some of the columns of MACHINE and of JOB, where a row may stand for a `count` of them."""
    nodes = conform(_mingled(nodes), MACHINE).with_columns(pl.col("gpus").fill_null(0))
    pods = _repeated(pods, MOST_LISTED_PODS, "pods").with_columns(pl.col("gpus").fill_null(0))
    if not (most_gpus := nodes.select(pl.col("gpus").max()).item()):
        raise UserError(
            "No node has a GPU. A CSV of nodes needs a column `gpus`, and a store needs the poller."
        )
    if most_gpus > MOST_NODE_GPUS:
        raise UserError(f"A node has {most_gpus:,} GPUs, and the limit is {MOST_NODE_GPUS}.")
    if not (pods["gpus"] > 0).any():
        raise UserError(" ".join(["No pod asks for a GPU. A CSV of pods needs a column `gpus`.", *notes]))
    group = pl.col("gpus_per_link").replace(0, 1).fill_null(_USUAL_GROUP).clip(1, MOST_NODE_GPUS)
    machines, needs = nodes.with_columns(group), _needs(pods)
    return Inventory(machines, needs, [*notes, *_assumptions(nodes, pods), *_homeless(machines, needs)])


def _is_folder(source: str) -> bool:
    return source.startswith("s3://") or Path(source).is_dir()


def _rows(source: str) -> tuple[pl.DataFrame, list[str]]:
    """Without a spreadsheet's row of units or of totals."""
    rows, notes = read_rows(source)
    is_total = (
        pl.coalesce("node", "id", "name").str.contains(r"(?i)^((grand )?totals?|sum):?$").fill_null(False)
    )
    return rows.filter(~is_total, pl.any_horizontal(pl.col("gpus", *_AMOUNTS).is_not_null())), notes


def _node_rows(source: str) -> pl.DataFrame:
    """In order of name. Every figure is a share of the capacity, so a bad row is not just left out."""
    rows, faults = _rows(source)
    faults = [fault.replace("Left out", "Mend") for fault in faults]
    rows = rows.with_columns(name=pl.coalesce("node", "name"), gpu_model=pl.col("gpu_models").list.first())
    if rows["submit_s"].count() or (rows["gpu_share"] < 1).any():
        faults.append("It has times or parts of GPUs, as a list of pods does.")
    if (tiny := rows.filter(pl.col("gpus") > 0, pl.col("cpus") < 1)).height:
        faults.append(
            f"Line {tiny['line'][0]} has less than one CPU. `cpu_milli` is in thousandths, as in 32000."
        )
    if (again := rows.filter(~pl.col("name").is_first_distinct()).drop_nulls("name")).height:
        faults.append(f"Line {again['line'][0]} lists {again['name'][0]!r} again.")
    if faults:
        raise UserError(f"Cannot read the nodes in {as_text(source)}. {faults[0]}")
    return rows.sort("name", maintain_order=True)


def _repeated(rows: pl.DataFrame, most: int, what: str) -> pl.DataFrame:
    counts = rows.get_column("count", default=pl.repeat(1, rows.height, eager=True)).fill_null(1)
    if counts.cast(pl.Float64).sum() > most:
        raise UserError(f"There are over {most:,} {what}, which is the limit.")
    return rows[np.repeat(np.arange(rows.height), counts.to_numpy())]


def _mingled(kinds: pl.DataFrame) -> pl.DataFrame:
    """A row for each node, with each kind spread evenly through the order.

    Ties go to the first node. Kind after kind, that alone would cost fgd nine points on Alibaba's trace.
    """
    nodes = _repeated(kinds.with_row_index("kind"), MOST_NODES, "nodes")
    return nodes.sort(((pl.int_range(pl.len()) + 0.5) / pl.len()).over("kind"), maintain_order=True)


def _needs(pods: pl.DataFrame) -> pl.DataFrame:
    """A job over several nodes is a pod on each."""
    parts = pl.col("node_count").fill_null(1).clip(1)
    needs = pods.select(
        pl.col("cpus", "memory_bytes") / parts,
        "gpu_models",
        gpus=(pl.col("gpus") / parts).ceil().clip(0, MOST_NODE_GPUS + 1),
        gpu_share=pl.when(pl.col("gpus") > 0).then(pl.col("gpu_share").fill_null(1)).otherwise(0),
        count=parts,
    )
    return conform(_repeated(needs, MOST_LISTED_PODS, "pods"), NEED)


def _assumptions(nodes: pl.DataFrame, pods: pl.DataFrame) -> list[str]:
    notes = [
        f"The {what} give no {words}, which therefore stopped no pod."
        for column, words in _AMOUNTS.items()
        for what, rows in {"nodes": nodes, "pods": pods}.items()
        if not rows[column].count()
    ]
    notes += [
        f"Took as unlimited the {words} of {counted(nodes[column].null_count(), 'node')} with no figure."
        for column, words in _AMOUNTS.items()
        if 0 < nodes[column].null_count() < nodes.height
    ]
    if unknown := nodes.filter(pl.col("gpus") > 1, pl.col("gpus_per_link").is_null()).height:
        notes.append(
            f"For lack of `gpus_per_link`, took up to {_USUAL_GROUP} GPUs as one linked group on "
            f"{counted(unknown, 'node')}."
        )
    return notes


def _homeless(machines: pl.DataFrame, needs: pl.DataFrame) -> list[str]:
    empty = Cluster(machines.unique())
    every, kinds = np.arange(len(empty.gpus)), needs.group_by(NEED.names()).len()
    fits = [empty.fitting(pod, every).size > 0 for pod in pods_of(kinds)]
    count = int(kinds["len"].filter(~pl.Series(fits)).sum())
    return (
        [f"No node, even empty, has room for {counted(count, 'pod')} of the {needs.height:,} listed."]
        if count
        else []
    )
