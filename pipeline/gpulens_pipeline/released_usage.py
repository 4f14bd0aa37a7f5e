"""Usage as releases up to state version 3 sent and saved it: an object for each run and node."""

from collections.abc import Iterable
from typing import Any

import msgspec
import polars as pl
from msgspec.structs import asdict

from gpulens_pipeline.usage import HOST_RATES, HOST_USAGE, USAGE, checksum, mark


class Usage(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Of a node's GPUs."""

    cluster: str
    node: str
    run_id: str
    job: str | None
    user: str | None
    namespace: str | None
    simulated: bool
    start_us: int
    until_us: int
    gpus: list[str]
    gpu_time_s: float
    measured_s: float  # the part of that time with a known utilization
    busy_s: float
    memory_peak_bytes: int | None
    energy_j: float | None
    gpus_used: list[str] | None = None
    gpu_model: str | None = None
    idle_s: float = 0
    io_stalled_s: float = 0  # these three are waiting that the layer can account for
    cpu_stalled_s: float = 0
    memory_stalled_s: float = 0
    sm_measured_s: float = 0
    sm_active_s: float = 0
    cap_measured_s: float = 0
    capped_s: float = 0
    sm_active_peak_pct: float | None = None
    memory_total_bytes: int | None = None
    power_peak_w: float | None = None
    power_limit_w: float | None = None


class HostUsage(msgspec.Struct, frozen=True, kw_only=True, array_like=True):
    """Of a node's CPUs, memory and storage."""

    cluster: str
    node: str
    run_id: str
    first_us: int
    last_us: int
    samples: int
    memory_peak_bytes: int | None
    # Of each of HOST_RATES: the sum of its readings, and their number.
    sums: list[float]
    counts: list[int]


def usage_frame(usages: Iterable[Usage]) -> pl.DataFrame:
    def marks(node: str, gpus: list[str] | None) -> list[int] | None:
        return None if gpus is None else [mark(checksum(node), checksum(gpu)) for gpu in gpus]

    rows = [
        asdict(each) | {"gpus": marks(each.node, each.gpus), "gpus_used": marks(each.node, each.gpus_used)}
        for each in usages
    ]
    return pl.DataFrame(rows, schema=USAGE)


def host_frame(hosts: Iterable[HostUsage]) -> pl.DataFrame:
    return pl.DataFrame(list(map(host_row, hosts)), schema=HOST_USAGE)


def host_row(host: HostUsage) -> dict[str, Any]:
    counts = {f"{name}_count": count for name, count in zip(HOST_RATES, host.counts, strict=False)}
    return asdict(host) | dict(zip(HOST_RATES, host.sums, strict=False)) | counts
