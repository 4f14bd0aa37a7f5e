"""What has come for the ledger since its runs were last brought up to date."""

from collections import defaultdict

import polars as pl

from gpulens_pipeline.hearsay import Hearsay
from gpulens_pipeline.ledger.runs import CHARGE, ID, SOURCES
from gpulens_pipeline.ledger.words import words_frame
from gpulens_pipeline.packed_rows import decode_rows
from gpulens_pipeline.released_usage import host_frame, usage_frame
from gpulens_pipeline.stage import Frames
from gpulens_pipeline.summary import Summary
from gpulens_pipeline.usage import HOST_USAGE, USAGE

MAX_USAGE_ROWS = 4_000_000  # in one summary
_GONE = pl.Schema({"run_id": pl.String(), "last_us": pl.Int64()})
_CHARGES = pl.Schema({"cluster": pl.String(), "run_id": pl.String(), **CHARGE, "at_once": pl.Boolean()})


class News:
    """Work on frames has a fixed cost, so it is done for many summaries at a time."""

    def __init__(self) -> None:
        self.parts: defaultdict[str, list[pl.DataFrame]] = defaultdict(list)
        self.charges: list[tuple[str, str, str, str | None, float | None, bool]] = []
        self.stopped_nodes: set[str] = set()
        self.surveyed = False  # a complete survey has come

    def __bool__(self) -> bool:
        return bool(self.parts or self.charges or self.stopped_nodes or self.surveyed)

    def add_hearsay(self, cluster: str, hearsay: Hearsay, now_us: int) -> None:
        for source in SOURCES:
            if words := getattr(hearsay, source):
                self._add(source, words_frame(words).with_columns(cluster=pl.lit(cluster)), now_us)
        if hearsay.gone:
            gone = pl.DataFrame(list(hearsay.gone.items()), _GONE, orient="row")
            self.parts["gone"].append(gone.select(pl.lit(cluster).alias("cluster"), pl.all()))

    def add_usage(self, summary: Summary) -> None:
        """Or raise MalformedMessage."""
        if summary.node_stopped:
            self.stopped_nodes |= {clock.node for clock in summary.clocks if not clock.live}
        now_us = summary.watermark_us
        if summary.usage or summary.hosts:
            self._add("usage", usage_frame(summary.usage), now_us)
            self._add("hosts", host_frame(summary.hosts), now_us)
        for name, data, schema in (
            ("usage", summary.on_gpus, USAGE),
            ("hosts", summary.on_hosts, HOST_USAGE),
        ):
            if data:
                self._add(name, decode_rows(data, schema, MAX_USAGE_ROWS), now_us)

    def _add(self, name: str, rows: pl.DataFrame, now_us: int) -> None:
        if rows.height:
            self.parts[name].append(rows.with_columns(now_us=pl.lit(now_us, pl.Int64)))

    def frames(self) -> Frames:
        """By their sort, with each row's `id`."""
        frames = {name: pl.concat(parts, rechunk=True) for name, parts in self.parts.items()}
        if self.charges:
            frames["charges"] = pl.DataFrame(self.charges, _CHARGES, orient="row")
        return {name: rows.with_columns(id=ID).drop_nulls("id") for name, rows in frames.items()}
