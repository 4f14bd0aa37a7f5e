"""GPUs wait, and storage is the cause."""

import polars as pl

from gpulens_core.settings.detectors import DetectorSettings
from gpulens_detectors.rule import Evidence, Figure, Rule, figures, phrase
from gpulens_detectors.stall import stall_rule, suspect_rule, waiting_phrase

_SERVERS = {"nfs": "NFS", "lustre": "Lustre"}
_LATENCIES = {
    "local disk": "host_disk_latency_s",
    "NFS": "host_nfs_latency_s",
    "Lustre": "host_lustre_latency_s",
}


def rules(settings: DetectorSettings) -> list[Rule]:
    evidence = figures("mean", *_LATENCIES.values(), "host_blocked_task_count", "job_io_read_bytes_per_s") | {
        "storage": Figure(pl.col("slow_storage"), "last")
    }
    traffic = pl.col("node_traffic_bytes_per_s")
    limits, storage = settings.contention, pl.col("slow_storage")
    shared = pl.when(storage.is_in([*_SERVERS.values()])).then(storage).otherwise("run_id")
    return [
        stall_rule("io", "I/O contention", limits, traffic, evidence, _explain, shared),
        *(
            suspect_rule("io_contention", source, pl.lit(name), pl.col(f"{source}_slow"), limits.hold_s)
            for source, name in _SERVERS.items()
        ),
    ]


def _explain(evidence: Evidence) -> tuple[str, str]:
    storage = evidence.get("storage", "storage")
    detail = f"{waiting_phrase(evidence)} while tasks stall on {storage}"
    if storage in _LATENCIES:
        detail += f", at {evidence[_LATENCIES[storage]] * 1000:,.0f} ms a request"
    if "competing_job" in evidence:
        return (
            detail + phrase("; job {competing_job} makes most of the traffic", evidence),
            phrase(
                "Move job {competing_job} or limit its I/O, or put this job's data on another device.",
                evidence,
            ),
        )
    if storage in _SERVERS.values():
        return (
            detail,
            f"Check the load on the {storage} servers, or copy the job's data to a local disk first.",
        )
    return (
        detail,
        "See what else uses the disk (iotop -o). If it is only this job, use faster storage or larger files.",
    )
