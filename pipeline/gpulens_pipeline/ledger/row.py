"""A run as a row of `jobs`."""

from collections.abc import Collection
from typing import Any

from gpulens_core.job_rows import accounted_cores, durations, said_columns, whole
from gpulens_core.scheduling import ENDED, QUEUED, RUNNING
from gpulens_pipeline.ledger.bottleneck import bottleneck_of
from gpulens_pipeline.ledger.job import Job
from gpulens_pipeline.ledger.measured import OnGpus
from gpulens_pipeline.usage import HOST_RATES, HostUsage

Row = dict[str, Any]


def job_row(job: Job, ended: bool) -> Row:
    """The scheduler's word wins over what was seen, but for what only samples can show."""
    seen = _on_gpus(job.gpus) if job.gpus else {}
    words = [word for word in (job.local if job.word is job.listed else job.listed, job.word) if word]
    said = {name: value for word in words for name, value in said_columns(word.job).items()}
    row: Row = {"id": job.id, "cluster": job.cluster, "run_id": job.run_id} | seen | said
    row |= {name: value for name, value in _on_hosts(job.hosts.values()).items() if value is not None}
    row["nodes"] = sorted({*said.get("nodes", ()), *job.nodes})
    row["simulated"] = any(word.simulated for word in words) or seen.get("simulated", False)
    if seen:
        row["gpu_model"] = seen["gpu_model"] or said.get("gpu_model")
        # An agent may know only its own node's part of a job.
        row["gpus"] = (row["gpus"] or seen["gpus"]) if job.listed else max(row["gpus"], seen["gpus"])
    row |= _course(job, row, ended)
    if job.word and row.get("cpu_used_cores") is None:
        row["cpu_used_cores"] = accounted_cores(job.word.job, row.get("run_s"))
    if job.gpus:
        lost_s = sum(charge.lost_s for _, charge in sorted(job.charges.items()))
        # Incidents may overlap, and a faulty GPU's whole cost falls on the last run that had it.
        row["lost_gpu_seconds"] = round(min(lost_s, max(job.gpu_time_s, row.get("gpu_allocated_s", 0))), 1)
        row["bottleneck"] = bottleneck_of(job.gpus.total, job.charges.values(), row)
    row["findings"] = sorted(job.charges) if job.gpus or job.charges else None
    return row


def _course(job: Job, row: Row, ended: bool) -> Row:
    """Its state and times."""
    word, (first_us, last_us) = job.word, job.sampled or (None, 0)
    course = {"start": row.get("start") or first_us, "end": None}
    until_us = max(last_us, job.gone_us if job.vanished else 0, word.ts if word else 0)
    if word and word.finished:
        course["end"] = until_us = word.job.end or last_us or word.ts
    elif ended:
        course |= {"end": until_us, "state": ENDED if word else None, "reason": None}
    elif word and row.get("state") in (QUEUED, None) and last_us > word.ts:
        course |= {"state": RUNNING, "reason": None}
    elif word and not word.queued:
        course["reason"] = word.job.reason
    if course["start"] is None and row.get("submitted") is None and word:
        course["submitted"] = word.ts  # a row is filed under one of the two
    return course | durations(row | course, until_us)


def _on_gpus(gpus: OnGpus) -> Row:
    total = gpus.total
    copied = ("job", "user", "namespace", "simulated", "gpu_model", "gpu_time_s", "energy_j")
    peaks = ("sm_active_peak_pct", "power_peak_w", "power_limit_w")
    return {name: getattr(total, name) for name in (*copied, *peaks)} | {
        "gpus": sum(map(len, gpus.seen.values())),
        "gpus_used": sum(map(len, gpus.used.values())) if total.measured_s and gpus.used else None,
        "utilization_pct": _percent(total.busy_s, total.measured_s),
        "sm_active_pct": _percent(total.sm_active_s, total.sm_measured_s),
        "power_capped_pct": _percent(total.capped_s, total.cap_measured_s),
        "gpu_memory_peak_bytes": total.memory_peak_bytes,
        "gpu_memory_total_bytes": total.memory_total_bytes,
    }


def _on_hosts(hosts: Collection[HostUsage]) -> Row:
    if not hosts:
        return {}
    cpu_s, read, written = (_amount(hosts, rate) for rate in range(len(HOST_RATES)))
    # A workload's pods come and go, so the mean is over the whole run, not a sum of the nodes' means.
    span_s = max(host.last_us / 1e6 + _interval_s(host) for host in hosts) - min(
        host.first_us / 1e6 for host in hosts
    )
    peaks = [host.memory_peak_bytes for host in hosts if host.memory_peak_bytes is not None]
    return {
        "cpu_used_cores": None if cpu_s is None else round(cpu_s / span_s, 3),
        "io_read_bytes": whole(read),
        "io_write_bytes": whole(written),
        "host_memory_peak_bytes": max(peaks, default=None),
    }


def _amount(hosts: Collection[HostUsage], rate: int) -> float | None:
    """Each node's mean rate, times the time that the job was there."""
    known = [host for host in hosts if host.counts[rate]]
    parts = sorted(host.sums[rate] / host.counts[rate] * host.samples * _interval_s(host) for host in known)
    return sum(parts) if parts else None


def _interval_s(host: HostUsage) -> float:
    return (host.last_us - host.first_us) / 1e6 / max(host.samples - 1, 1) or 1


def _percent(part: float, of: float) -> float | None:
    return part / of * 100 if of else None
