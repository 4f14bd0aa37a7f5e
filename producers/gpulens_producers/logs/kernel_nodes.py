"""Which node and GPU a kernel log's events belong to, given the metrics that came with it."""

from collections.abc import Sequence

import polars as pl

from gpulens_core.tables import SCHEMAS, conform
from gpulens_producers.logs.source import Source

_SCHEMA = pl.Schema(
    {name: SCHEMAS["events"][name] for name in ("cluster", "node", "gpu", "gpu_uuid", "pci_bus_id")}
)


class MetricNodes:
    def __init__(self, sources: Sequence[Source]) -> None:
        self._file_names = {source.node for source in sources if not source.node_is_given}
        self._gpus = pl.DataFrame(schema=_SCHEMA)

    def see(self, table: str, frame: pl.DataFrame) -> None:
        if table == "gpu_samples":
            gpus = frame.select(name for name in _SCHEMA if name in frame).unique()
            self._gpus = pl.concat([self._gpus, conform(gpus, _SCHEMA)]).unique().sort(_SCHEMA.names())

    def place(self, events: pl.DataFrame, source: Source) -> pl.DataFrame:
        hosts = events["node"].unique().to_list() or [None]
        is_alone = len(set(hosts) - {None}) <= 1
        nodes = {host: self._node(host, events, source, is_alone) for host in hosts}
        source.notes.nodes_with_kernel_log |= set(nodes.values())
        events = events.with_columns(
            node=pl.Series([nodes[host] for host in events["node"]], dtype=pl.String)
        )
        events = events.join(
            self._gpus.select("node", "cluster").unique("node"), on="node", how="left", maintain_order="left"
        )
        # The kernel knows a GPU by its address; the metrics may know it by its UUID or its index.
        events = events.with_columns(gpu=pl.lit(None, pl.Int32))
        for name in ("pci_bus_id", "gpu_uuid"):
            known = self._gpus.drop_nulls(name).unique(("node", name), keep="first")
            known = known.select("node", name, known_gpu="gpu", known_uuid="gpu_uuid")
            events = events.join(known, on=("node", name), how="left", maintain_order="left").select(
                pl.exclude("gpu", "gpu_uuid", "known_gpu", "known_uuid"),
                gpu=pl.coalesce("gpu", "known_gpu"),
                gpu_uuid=pl.coalesce("gpu_uuid", "known_uuid"),
            )
        return events

    def _node(self, host: str | None, events: pl.DataFrame, source: Source, is_alone: bool) -> str:
        nodes: list[str] = self._gpus["node"].unique().sort().to_list()
        if source.node_is_given and is_alone:
            return source.node
        uuids = events.filter(pl.col("node").eq_missing(host))["gpu_uuid"].drop_nulls()
        if same_gpu := self._gpus.filter(pl.col("gpu_uuid").is_in(uuids.implode()))["node"].to_list():
            return str(same_gpu[0])
        name = host or source.node
        if same_name := [
            node for node in nodes if name in (node, node.split(".")[0]) or name.split(".")[0] == node
        ]:
            return same_name[0]
        if len(nodes) == 1 and is_alone and (host is None or nodes[0] in self._file_names):
            return nodes[0]
        if nodes and host is None:
            source.notes.notice("It matches no node of the metrics; --node, once for each file, pairs them.")
        return name
