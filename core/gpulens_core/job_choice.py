"""Which rows of `jobs` a command or a page is about."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

import polars as pl

from gpulens_core.errors import UserError
from gpulens_core.findings import worst_first
from gpulens_core.scheduling import ENDED, QUEUED, RUNNING, UNFINISHED

_USUAL_STATES = (*UNFINISHED, ENDED, "completed", "failed", "cancelled", "timeout", "out_of_memory")
_ENDED = pl.col("end").is_not_null()


def newest_first(runs: pl.DataFrame) -> pl.DataFrame:
    """Running, then queued, then ended."""
    began = pl.coalesce("start", "submitted")
    return runs.sort(~_ENDED, ~_ENDED & pl.col("start").is_not_null(), began, "id", descending=True)


def filtered(
    runs: pl.DataFrame, labels: Mapping[str, str | None], states: list[str], since: datetime | None
) -> pl.DataFrame:
    wanted = [pl.col(name) == value for name, value in labels.items() if value is not None]
    if states := [QUEUED if state.lower() == "pending" else state.lower() for state in states]:
        # A misspelt state would match nothing, and so read as good news.
        known = sorted({*_USUAL_STATES, *runs["state"].drop_nulls()})
        if unknown := [state for state in states if state not in known]:
            raise UserError(f"--state {unknown[0]!r} is not a job's state. Use one of: {', '.join(known)}.")
        state = pl.coalesce("state", pl.when(~_ENDED).then(pl.lit(RUNNING)))
        wanted.append(state.is_in(states) | (_ENDED & (ENDED in states)))
    if since is not None:
        wanted.append(~_ENDED | (pl.col("end") >= since))
    return runs.filter(*wanted) if wanted else runs


def senses_of(name: str) -> tuple[pl.Expr, ...]:
    """The ways in which a run can go by the name, from the most exact."""
    return (
        (pl.col("id") == name) | (pl.col("run_id") == name),
        pl.col("job_id") == name,
        pl.col("run_id").str.starts_with(f"slurm-{name}-"),  # JobIDRaw, as in SLURM_JOB_ID
        pl.col("job_id").str.starts_with(f"{name}_") | pl.col("job_id").str.starts_with(f"{name}+"),
        (pl.col("job") == name) | pl.col("job_id").str.ends_with(f"/{name}"),
    )


def named(runs: pl.DataFrame, name: str) -> pl.DataFrame:
    """The runs that go by the name, in its most exact sense that any does."""
    found = next((rows for sense in senses_of(name) if (rows := runs.filter(sense)).height), None)
    if found is None:
        raise UserError(f"No job in the store has the id or name {name!r}. `gpulens jobs` lists them.")
    # The latest run that has started has more to show than one that waits.
    return found.sort("start", "submitted", "id", descending=True, nulls_last=True)


def findings_of(run: Mapping[str, Any], findings: pl.DataFrame) -> pl.DataFrame:
    """Worst first. A row of an earlier release lists none, so those that name the run count too."""
    own = pl.col("cluster").eq_missing(run["cluster"]) & pl.col("run_id").is_in([run["run_id"]])
    return worst_first(findings.filter(pl.col("id").is_in(run["findings"] or []) | own))
