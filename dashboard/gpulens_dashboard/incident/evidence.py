"""What the store holds about one finding."""

from datetime import datetime, timedelta
from typing import NamedTuple

import polars as pl

from gpulens_core.findings import Finding, evidence_of, members
from gpulens_core.store.layout import Store
from gpulens_core.store.read import reading
from gpulens_dashboard import history
from gpulens_dashboard.panels import across_layers, panels_of
from gpulens_dashboard.peers import MOST_PEERS, during, onset
from gpulens_dashboard.queries import runs_since
from gpulens_dashboard.series import Figure, context_span, finding_figure

_LONGEST = timedelta(days=3)


class Evidence(NamedTuple):
    figure: Figure | None
    cut_short: bool  # the incident goes on past the charts


def evidence(store: Store, finding: Finding, findings: pl.DataFrame, now: datetime) -> Evidence:
    """Of a long or wide incident, the start: that is where the cause shows."""
    since, until = context_span(finding)
    gpus = max(len(members(finding, "gpu_uuid")), history.GPUS_IN_A_NODE * len(members(finding, "node")))
    longest = history.most_in_detail(gpus + MOST_PEERS, _LONGEST)
    since = max(since, finding["start"] - longest * 2 / 3)
    limit = since + longest
    cut_short = (finding["end"] or now) > limit
    until = min(until or limit, limit)
    findings = during(findings, since, until)
    with reading(store):
        rows = history.between(store, "features", since, until)
        shown = {**finding, "end": None} if cut_short else finding
        at_onset = history.on_time(store, *onset(finding))
        panels = across_layers(panels_of(finding))
        return Evidence(finding_figure(shown, rows, findings, panels, at_onset), cut_short)


def runs_around(store: Store, finding: Finding) -> pl.DataFrame:
    """Those of its cluster that it may have to do with."""
    its_own = pl.col("run_id").is_in([finding["run_id"]])
    return runs_since(
        store, finding["start"], pl.col("cluster") == finding["cluster"], its_own | _during(finding)
    )


def harmed(finding: Finding, runs: pl.DataFrame) -> pl.DataFrame:
    """The runs that it is charged to or names, with the costliest first."""
    charged = pl.col("findings").list.contains(finding["id"]) | pl.col("run_id").is_in([finding["run_id"]])
    # A running job's row may be older than the finding.
    named = pl.col("job").is_in(members(finding, "job")) & _during(finding) & _on_its_nodes(finding)
    found = runs.filter(charged | named)
    return found.sort("lost_gpu_seconds", "id", descending=True, nulls_last=True)


def competing(finding: Finding, runs: pl.DataFrame) -> pl.DataFrame:
    """The runs that go by the name that it blames: those on its nodes, or else any, as on a file server."""
    name = evidence_of(finding).get("competing_job")
    found = runs.filter(pl.col("job").is_in([name]), _during(finding))
    near = found.filter(_on_its_nodes(finding))
    return near if near.height else found


def _during(finding: Finding) -> pl.Expr:
    began = pl.col("start") <= finding["end"] if finding["end"] else pl.col("start").is_not_null()
    return pl.all_horizontal(began, (pl.col("end") >= finding["start"]).fill_null(True))


def _on_its_nodes(finding: Finding) -> pl.Expr:
    return pl.col("nodes").list.eval(pl.element().is_in(members(finding, "node"))).list.any()
