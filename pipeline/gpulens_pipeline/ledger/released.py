"""Runs as state versions 1 to 3 saved them."""

import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
import polars as pl
from msgspec.structs import asdict

from gpulens_core.job_rows import job_id
from gpulens_pipeline.hearsay import Word
from gpulens_pipeline.ledger.charges import Charge
from gpulens_pipeline.ledger.runs import RUNS, SOURCES, WORD
from gpulens_pipeline.ledger.words import word_row
from gpulens_pipeline.released_usage import HostUsage, Usage, host_row
from gpulens_pipeline.stage import Frames
from gpulens_pipeline.usage import checksum, mark

_SHELVES = ("jobs.ended", "jobs.queued", "jobs.running")
_PAGES_AT_ONCE = 32


class _OnGpus(msgspec.Struct, array_like=True):
    total: Usage
    seen: dict[str, set[int]] = {}  # by node, as checksums
    used: dict[str, set[int]] = {}


class _Job(msgspec.Struct):
    """Of version 3."""

    cluster: str
    run_id: str
    listed: Word | None = None
    local: Word | None = None
    gone_us: int = 0
    gpus: _OnGpus | None = None
    hosts: dict[str, HostUsage] = {}
    charges: dict[str, Charge] = {}
    heard_us: int = 0
    quiet: bool = False
    unwritten: bool = False
    written_s: float = 0
    written_us: int = 0


class SavedJob(msgspec.Struct):
    """Of versions 1 and 2."""

    total: Usage
    gpus_by_node: dict[str, set[str]] = {}
    heard_us: int = 0
    ended: bool = False
    written_s: float | None = None
    written_us: int = 0

    def upgraded(self) -> _Job:
        seen = {node: set(map(checksum, gpus)) for node, gpus in self.gpus_by_node.items()}
        return _Job(
            self.total.cluster,
            self.total.run_id,
            gpus=_OnGpus(self.total, seen),
            heard_us=self.heard_us,
            quiet=self.ended,
            unwritten=self.written_s != self.total.gpu_time_s,
            written_s=self.written_s or 0,
            written_us=self.written_us,
        )


def released_runs(state: Frames, saved: Iterable[SavedJob]) -> Iterator[pl.DataFrame]:
    """A part at a time, since as objects they take ten times the memory."""
    if jobs := [each.upgraded() for each in saved]:
        yield pl.DataFrame(list(map(_row, jobs)), schema=RUNS)
    decoder = msgspec.msgpack.Decoder(dict[str, _Job])
    for shelf in (state[name] for name in _SHELVES if name in state):
        for pages in shelf.iter_slices(_PAGES_AT_ONCE):
            jobs = [job for page in pages["jobs"] for job in decoder.decode(zlib.decompress(page)).values()]
            yield pl.DataFrame(list(map(_row, jobs)), schema=RUNS)


def _row(job: _Job) -> dict[str, Any]:
    gpus, hosts = job.gpus, job.hosts.values()
    row = (asdict(gpus.total) if gpus else {}) | asdict(job)
    for source in SOURCES:
        if word := row[source]:
            row |= {f"{source}_{name}": value for name, value in zip(WORD, word_row(word), strict=True)}
    return row | {
        "id": job_id(job.cluster, job.run_id),
        "gpus": _marks(gpus.seen) if gpus else None,
        "gpus_used": _marks(gpus.used) if gpus and gpus.used else None,
        "nodes": list(gpus.seen) if gpus else None,
        "hosts": list(map(host_row, hosts)) or None,
        "host_first_us": min((host.first_us for host in hosts), default=None),
        "host_last_us": max((host.last_us for host in hosts), default=None),
        "charges": [asdict(each) | {"finding": name} for name, each in sorted(job.charges.items())] or None,
    }


def _marks(by_node: dict[str, set[int]]) -> list[int]:
    return [mark(checksum(node), gpu) for node, gpus in by_node.items() for gpu in gpus]
