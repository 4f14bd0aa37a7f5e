"""Which rows of `features` a finding is about, and which GPUs to compare them with."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import NamedTuple

import polars as pl

from gpulens_core.details import has_focus
from gpulens_core.findings import Finding, counted, evidence_of, members

GPU = ("node", "gpu", "gpu_uuid")
GPU_NAMES = (pl.col("gpu_uuid"), pl.format("{}/{}", "node", "gpu"))
MOST_PEERS = 32
_AROUND_ONSET = timedelta(minutes=2)
_LEAST_BUSY_PCT = 10  # an idle GPU is cool and draws little, which shows nothing
# These are found by comparing a job's GPUs, so those are the peers, in whatever health.
_OF_GANGS = ("straggler", "hang")
_OF_HOSTS = ("host_memory_pressure", "io_contention", "cpu_contention", "network_contention")
_OF_SHARED = ("io_contention", "network_contention")  # one may harm several runs of one name


class Peers(NamedTuple):
    """`gpus` has each one's node, gpu and gpu_uuid, and mostly the run_id that it is to keep."""

    gpus: pl.DataFrame
    words: str

    def among(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        # The join alone would do, but only a filter lets the scan skip rows.
        near = rows.filter(pl.col("node").is_in(self.gpus["node"].to_list()))
        return near.join(self.gpus.lazy(), on=self.gpus.columns, how="semi", nulls_equal=True)


def focused(finding: Finding) -> Finding:
    """A hang lists the whole job, among which the odd rank would be lost."""
    if finding["kind"] == "hang" and has_focus(finding):
        return {**finding, "nodes": None, "gpus": None, "gpu_uuids": None}
    return finding


def subject(finding: Finding) -> pl.Expr:
    """True on the rows of the GPUs at fault, within the finding's cluster."""
    finding = focused(finding)
    nodes = members(finding, "node")
    wanted = pl.col("node").is_in(nodes) if nodes else pl.lit(True)
    uuids, gpus = members(finding, "gpu_uuid"), members(finding, "gpu")
    by_index = pl.col("gpu").is_in(gpus) if gpus else pl.lit(True)
    if len(nodes) > 1 and (jobs := members(finding, "job")):
        # The indexes are those of all the nodes together, so on any one they may be another job's.
        by_index &= pl.col("job").is_in(jobs).fill_null(True)
    if not uuids:
        return wanted & by_index
    # A kernel log may know a GPU's UUID where the log of its metrics does not.
    by_uuid = pl.col("gpu_uuid").is_in(uuids) | pl.col("parent_uuid").is_in(uuids)
    return wanted & (by_uuid | (pl.col("gpu_uuid").is_null() & by_index))


def its_job(finding: Finding) -> pl.Expr:
    """False on the rows of the jobs that had its GPUs before or after those that it is about."""
    jobs = members(finding, "job")
    shared = finding["kind"] in _OF_SHARED and len(members(finding, "node")) > 1
    if len(jobs) > 1 or (jobs and shared):  # it has the id of only one of its runs
        return pl.col("job").is_in(jobs).fill_null(True)
    return (pl.col("run_id") == finding["run_id"]).fill_null(True) if finding["run_id"] else pl.lit(True)


def during(findings: pl.DataFrame, since: datetime, until: datetime | None) -> pl.DataFrame:
    begun = pl.col("start") <= until if until else pl.lit(True)
    return findings.filter(begun, (pl.col("end") >= since).fill_null(True))


def onset(finding: Finding) -> tuple[datetime, datetime]:
    return finding["start"] - _AROUND_ONSET, finding["start"] + _AROUND_ONSET


def peers_of(
    finding: Finding, features: pl.LazyFrame, findings: pl.DataFrame, at_onset: pl.LazyFrame | None = None
) -> Peers | None:
    """The nearest GPUs that worked at its onset and that none of the `findings` names.

    If there are none, it is enough that they were healthy for as long as it lasted.
    `at_onset` is a part of the `features` that is quicker to read, and serves if it has the finding's GPUs.
    """
    present = _present(finding, features if at_onset is None else at_onset)
    if at_onset is not None and not present["own"].any():
        present = _present(finding, features)
    others = present.filter(~pl.col("own"))
    same_run = pl.col("run_id").is_in([finding["run_id"]])
    if finding["kind"] in _OF_GANGS and (gang := others.filter(same_run)).height:
        return _some(gang, "other GPU", "of the job")
    models = present.filter("own")["gpu_model"].drop_nulls().to_list()
    alike = pl.col("gpu_model").is_in(models) | (not models)
    busy = pl.col("utilization_pct").fill_null(100) >= _LEAST_BUSY_PCT
    others = others.filter(alike, busy)
    same_node = pl.col("node").is_in(members(finding, "node"))
    circles = {"of the job": same_run, "on the same node": same_node, "on other nodes": ~same_node}
    if finding["kind"] in _OF_HOSTS:  # a neighbour on the node has the same host
        circles = {"of the job on other nodes": same_run & ~same_node, "on other nodes": ~same_node}
    elif "early_warning" in evidence_of(finding):  # it builds up over many jobs, and cooling is the node's
        others = others.drop("run_id")
        del circles["of the job"]
    findings = findings.filter(pl.col("cluster") == finding["cluster"])
    meanwhile = during(findings, finding["start"], finding["end"])
    for troubles, caveat in ((findings, ""), (meanwhile, ", with findings only outside the shaded time")):
        healthy = others.filter(~_troubled(troubles))
        for words, near in circles.items():
            if (gpus := healthy.filter(near)).height:
                return _some(gpus, "healthy GPU", words + caveat)
    return None


def _present(finding: Finding, features: pl.LazyFrame) -> pl.DataFrame:
    """A row for each GPU of the cluster, with its run as the finding began."""
    return (
        features.filter(pl.col("cluster") == finding["cluster"], pl.col("ts").is_between(*onset(finding)))
        .filter(pl.col("gpu").is_not_null() | pl.col("gpu_uuid").is_not_null())
        .with_columns(own=subject(finding).fill_null(False))
        .group_by(GPU)
        .agg(
            pl.col("run_id", "job", "gpu_model", "parent_uuid")
            .sort_by((pl.col("ts") - finding["start"]).abs())
            .first(),
            pl.col("utilization_pct").mean(),
            pl.col("own").any(),
        )
        .sort(GPU)
        .collect()
    )


def _troubled(findings: pl.DataFrame) -> pl.Expr:
    """Named by one of them. One that is about a host, or names no GPU, condemns its nodes."""
    gpus: list[str] = []
    nodes: list[str] = []
    for other in whereabouts(findings):
        if other["kind"] not in _OF_HOSTS and (named := members(other, "gpu_uuid") or places_of(other)):
            gpus += named
        else:
            nodes += members(other, "node")
    by_gpu = (name.is_in(gpus).fill_null(False) for name in (*GPU_NAMES, pl.col("parent_uuid")))
    return pl.any_horizontal(*by_gpu, pl.col("node").is_in(nodes))


def whereabouts(findings: pl.DataFrame) -> Iterable[Finding]:
    """With only their kind and place, which is quicker."""
    return findings.select("kind", "^(node|gpu|gpu_uuid)s?$").iter_rows(named=True)


def places_of(finding: Finding) -> list[str]:
    """Its GPUs by node and index, as in GPU_NAMES."""
    return [f"{node}/{gpu}" for node in members(finding, "node") for gpu in members(finding, "gpu")]


def _some(gpus: pl.DataFrame, noun: str, where: str) -> Peers:
    share = f"{MOST_PEERS} of the " if gpus.height > MOST_PEERS else ""
    chosen = gpus.head(MOST_PEERS).select(*GPU, "^run_id$")
    return Peers(chosen, f"{share}{counted(gpus.height, noun)} {where}")
