"""Fills in what samples lack: their cluster, job, run, memory size and memory in use."""

import hashlib
from dataclasses import dataclass, field

import polars as pl

from gpulens_core.tables import LABELS, SCHEMAS

_RUN = ("cluster", "namespace", "job")


@dataclass
class Filler:
    """Takes tables in time order."""

    cluster: str
    job: str | None
    memory_bytes: int | None
    _run_ids: pl.DataFrame = field(
        default_factory=lambda: pl.DataFrame(schema=dict.fromkeys((*_RUN, "new_run_id"), pl.String))
    )

    def fill(self, table: str, rows: pl.DataFrame) -> pl.DataFrame:
        absent = [name for name in ("cluster", *LABELS[table]) if name not in rows]
        rows = rows.with_columns(pl.lit(None, SCHEMAS[table][name]).alias(name) for name in absent)
        rows = rows.with_columns(pl.col("cluster").fill_null(self.cluster))
        if table != "gpu_samples":
            return rows
        if self.memory_bytes:
            total = pl.coalesce("^memory_total_bytes$", pl.lit(float(self.memory_bytes)))
            rows = rows.with_columns(memory_total_bytes=total)
        if "memory_total_bytes" in rows and "memory_free_bytes" in rows:
            reserved = pl.coalesce("^memory_reserved_bytes$", pl.lit(0))
            rest = pl.col("memory_total_bytes") - pl.col("memory_free_bytes") - reserved
            rows = rows.with_columns(memory_used_bytes=pl.coalesce("^memory_used_bytes$", rest))
        if self.job:
            rows = rows.with_columns(pl.col("job").fill_null(self.job))
        return self._with_run_ids(rows)

    def _with_run_ids(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Schedulers reuse job ids, so a run is a job together with the time of its first sample."""
        unnamed = rows.select("ts", "run_id", *_RUN).filter(
            pl.col("job").is_not_null(), pl.col("run_id").is_null()
        )
        if unnamed.is_empty():
            return rows
        new = unnamed.group_by(_RUN).agg(pl.min("ts").dt.epoch("us"))
        new = new.join(self._run_ids, on=_RUN, how="anti", nulls_equal=True)
        ids = [hashlib.sha256(repr(run).encode()).hexdigest()[:16] for run in new.iter_rows()]
        new = new.select(*_RUN, new_run_id=pl.Series(ids, dtype=pl.String))
        self._run_ids = pl.concat([self._run_ids, new])
        found = rows.select(_RUN).join(
            self._run_ids, on=_RUN, how="left", nulls_equal=True, maintain_order="left"
        )
        return rows.with_columns(pl.col("run_id").fill_null(found["new_run_id"]))
