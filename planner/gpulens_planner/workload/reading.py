"""Any source of jobs as a Workload. What a file is shows in its content, not in its name."""

import gzip
import io
import tarfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, tzinfo
from pathlib import Path, PurePath
from typing import IO

import polars as pl
import webencodings

from gpulens_core.errors import UserError
from gpulens_core.store.layout import NoStore, Store
from gpulens_core.text import as_text
from gpulens_planner.workload.accounts import from_sacct, read_store
from gpulens_planner.workload.cleaning import assemble
from gpulens_planner.workload.model import NODES, Workload
from gpulens_planner.workload.swf import is_swf, read_swf
from gpulens_planner.workload.table import find_header, read_cells, read_table
from gpulens_producers.slurm.sacct_json import read_json
from gpulens_producers.slurm.sacct_lines import header_of
from gpulens_producers.slurm.sacct_records import Accounts
from gpulens_producers.slurm.sacct_text import read_text

MAX_BYTES = 2**29  # of one file or archive, unpacked: it is held in memory, and gzip can hide any size
_SUFFIXES = {".csv", ".tsv", ".swf"}  # of the files that count in a folder or an archive
_HEAD_CHARS = 65_536
_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive or a spreadsheet",
    b"PAR1": "Parquet",
    b"BZh9": "packed with bzip2",
    b"\xfd7zXZ": "packed with xz",
    b"\x28\xb5\x2f\xfd": "packed with zstd",
}


def read_workload(source: str, *more: str, zone: tzinfo | None = None) -> Workload:
    """Stores, files, folders or tar archives. `zone` is the site's, and that of times that name none."""
    parts: list[tuple[str, Workload]] = []
    accounts: list[Accounts] = []
    sources = list(dict.fromkeys((source, *more)))
    for each in sources:
        if store := _store(each):
            parts.append((each, read_store(store, zone)))
            continue
        for name, text in _texts(Path("/dev/stdin" if each == "-" else each)):
            with _reading(name):
                found = _parse(text, zone)
            if isinstance(found, Accounts):
                accounts.append(found)
            else:
                parts.append((name, found))
    if accounts:
        parts.append(("sacct", from_sacct(accounts, zone)))
    workload = parts[0][1] if len(parts) == 1 else _joined(parts)
    if workload.jobs.is_empty():
        raise UserError(" ".join([f"No job has run in {as_text(', '.join(sources))}.", *workload.notes]))
    return workload


def read_rows(source: str) -> tuple[pl.DataFrame, list[str]]:
    """A CSV of jobs or nodes that needs no times, in the file's order. See `read_cells`."""
    (name, text), *more = _texts(Path(source))
    if more:
        raise UserError(f"{as_text(source)} holds {len(more) + 1} files. Name one of them.")
    with _reading(name):
        if (header := find_header(text[:_HEAD_CHARS])) is None:
            raise UserError("It is not a CSV with a header that names columns such as cpus and gpus.")
        return read_cells(text, header, UTC)


def _store(source: str) -> Store | None:
    if source.startswith("s3://"):
        return Store.open(source)
    try:
        return Store.open(source) if Path(source).is_dir() else None
    except NoStore:
        return None


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (EOFError, zlib.error, gzip.BadGzipFile, tarfile.TarError):
        raise UserError(f"Cannot read {name}: the archive is cut short or damaged.") from None
    except OSError as error:
        raise UserError(f"Cannot read {name}: {error.strerror}.") from error
    except UserError as error:
        raise UserError(f"Cannot read {name}. {error}") from None


def _texts(path: Path) -> Iterator[tuple[str, str]]:
    """By name: the file, or the traces in a folder or an archive."""
    name = as_text(str(path))
    if path.is_dir():
        if not (files := sorted(file for file in path.iterdir() if _is_trace(file) and file.is_file())):
            raise UserError(f"{name} is not a gpulens store, and has no .csv or .swf file.")
        for file in files:
            yield from _texts(file)
        return
    with _reading(name), path.open("rb") as stream:
        data = _unpacked(stream)
        if data[257:262] != b"ustar":
            yield name, _decoded(data)
            return
        with tarfile.open(fileobj=io.BytesIO(data)) as archive:
            members = [
                each for each in archive if each.type == tarfile.REGTYPE and _is_trace(PurePath(each.name))
            ]
            if not members:
                raise UserError("It has no .csv or .swf file.")
            for member in sorted(members, key=lambda member: member.name):
                yield as_text(member.name), _decoded(_unpacked(archive.extractfile(member) or io.BytesIO()))


def _is_trace(path: PurePath) -> bool:
    return PurePath(path.name.lower().removesuffix(".gz")).suffix in _SUFFIXES and path.name[0] != "."


def _unpacked(stream: IO[bytes]) -> bytes:
    data = stream.read(MAX_BYTES + 1)
    if data.startswith(b"\x1f\x8b") and len(data) <= MAX_BYTES:
        data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise UserError(f"It holds over {MAX_BYTES >> 20} MiB. Split it, or take a shorter period.")
    return data


def _decoded(data: bytes) -> str:
    for mark, kind in _OTHER_FORMATS.items():
        if data.startswith(mark):
            raise UserError(f"It is {kind}. Give it as text, such as CSV, plain or gzipped.")
    text: str = webencodings.decode(data, "utf-8")[0]
    if not text or text.isspace():
        raise UserError("It is empty.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _parse(text: str, zone: tzinfo | None) -> Workload | Accounts:
    head = text[:_HEAD_CHARS]
    if head.lstrip().startswith("{"):
        return read_json(text)
    if is_swf(head):
        return read_swf(text, zone)
    header = find_header(head)
    counts_gpus = header and {"gpus", "cpus"} & header.found().keys()  # under names that sacct has not
    if not counts_gpus and any(map(header_of, head.split("\n"))):
        return read_text(text.split("\n"), zone or UTC)
    if header is None:
        raise UserError(
            "It is not the output of sacct -P, a Standard Workload Format file, or a CSV with a header "
            "such as submit_s,run_s,gpus."
        )
    return read_table(text, header, zone)


def _joined(parts: Sequence[tuple[str, Workload]]) -> Workload:
    """On one clock. Among several files of jobs, each that names no cluster is one of its own."""
    traces = [(name, part) for name, part in parts if part.jobs.height + part.unstarted.height]
    dated = {name: part.origin for name, part in traces if part.origin}
    if dated and (undated := [name for name, _ in traces if name not in dated]):
        raise UserError(f"{next(iter(dated))} has dates and {undated[0]} has none: read them one at a time.")
    origin = min(dated.values(), default=None)
    jobs, stated, listed = [], [NODES.to_frame()], [NODES.to_frame()]
    for name, part in parts:
        stem = PurePath(name.removesuffix(".gz")).stem if len(traces) > 1 and part.jobs.height else None
        cluster = pl.col("cluster").fill_null(pl.lit(stem, pl.String))
        later_s = part.origin.timestamp() - origin.timestamp() if origin and part.origin else 0
        both = pl.concat([part.jobs, part.unstarted.with_columns(run_s=pl.lit(None, pl.Float64))])
        jobs.append(both.with_columns(cluster, pl.col("submit_s") + later_s))
        (stated if both.height else listed).append(part.nodes.with_columns(cluster))
    notes = [f"{name}: {note}" for name, part in parts for note in part.notes]
    rows = pl.concat(jobs)
    nodes = _placed(pl.concat(listed), rows["cluster"].unique().sort().to_list())
    others = pl.concat(stated).join(nodes, "cluster", "anti", nulls_equal=True, maintain_order="left")
    return assemble(rows, pl.concat([others, nodes]), origin, notes)


def _placed(nodes: pl.DataFrame, clusters: Sequence[str | None]) -> pl.DataFrame:
    """A list of nodes, in the jobs' clusters. Either side may leave its only cluster unnamed."""
    named = nodes["cluster"]
    if len(clusters) > 1 and named.has_nulls():
        raise UserError(
            f"The jobs ran in {len(clusters)} clusters, such as {clusters[-1]}, so each of the nodes beside "
            "them needs one, in a column `cluster`."
        )
    if len(clusters) != 1:
        return nodes
    if clusters[0] is None and named.n_unique() == 1:
        return nodes.with_columns(cluster=pl.lit(None, pl.String))
    return nodes.with_columns(pl.col("cluster").fill_null(pl.lit(clusters[0], pl.String)))
