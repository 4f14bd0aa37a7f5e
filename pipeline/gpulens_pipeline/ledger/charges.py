"""Which runs an incident is laid to."""

from collections.abc import Mapping
from typing import Any

import msgspec
import polars as pl

from gpulens_pipeline.incidents import Incident, losses_by_run
from gpulens_pipeline.ledger.runs import CHARGE


class Charge(msgspec.Struct, frozen=True, array_like=True):
    """A run's part in an incident."""

    kind: str
    lost_s: float


def charges_of(incident: Incident, finding: Mapping[str, Any]) -> dict[str, Charge]:
    """By run id. The finding's cost is split as the runs' own losses are, so it is counted once."""
    # A suspect has lost nothing, and the finding is not its own.
    harmed = [span for span in incident.layers() if span.lead.role != "aside" or span.lost_s]
    losses = losses_by_run(harmed)
    scale = (finding["lost_gpu_seconds"] or 0) / (sum(losses.values()) or 1)
    return {
        run_id: Charge(finding["kind"], round(lost_s * scale, 3))
        for run_id, lost_s in losses.items()
        if run_id
    }


def with_charges(runs: pl.DataFrame, charges: pl.DataFrame) -> pl.DataFrame:
    """Each replaces the run's earlier one from the same finding, and one with no `kind` withdraws it."""
    before = runs.lazy().select("id", "charges").explode("charges").drop_nulls("charges").unnest("charges")
    after = (
        pl.concat([before, charges.lazy().select("id", *CHARGE)])
        .unique(["id", "finding"], keep="last")
        .drop_nulls("kind")
        .sort("finding")
        .group_by("id")
        .agg(charges=pl.struct(CHARGE.names()))
    )
    return (
        runs.lazy()
        .drop("charges")
        .join(after, on="id", how="left")
        .with_columns(
            changed=pl.col("changed") | pl.col("id").is_in(charges["id"].implode()),
            at_once=pl.col("at_once") | pl.col("id").is_in(charges.filter("at_once")["id"].implode()),
        )
        .select(runs.columns)
        .collect(engine="in-memory")
    )
