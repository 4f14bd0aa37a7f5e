"""Read the logs into a spill, and feed that to the diagnosis in time order."""

import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import polars as pl

from gpulens_core.errors import UserError
from gpulens_core.settings import Settings
from gpulens_core.store.commit import Import
from gpulens_core.store.layout import Store
from gpulens_core.tables import SCHEMAS
from gpulens_pipeline.analyze.checks import XID_GAUGE, Unchecked, unchecked
from gpulens_pipeline.analyze.filling import Filler
from gpulens_pipeline.analyze.inputs import digest, open_sources, size_of
from gpulens_pipeline.analyze.renames import note_unused_renames
from gpulens_pipeline.analyze.tally import Tally, physical_gpus
from gpulens_pipeline.offline import Diagnosis
from gpulens_pipeline.stage import Frames
from gpulens_producers.logs.ahead import ahead
from gpulens_producers.logs.fields import XID
from gpulens_producers.logs.gauges import GaugeEvents
from gpulens_producers.logs.options import ReadOptions
from gpulens_producers.logs.read import read_logs
from gpulens_producers.logs.source import Source
from gpulens_producers.logs.spill import Spill

SLICE_ROWS = 500_000

Progress = Callable[[str, float], None]  # a step's name, and the share of it that is done


@dataclass(frozen=True)
class Request:
    files: Sequence[str]
    reading: ReadOptions = field(default_factory=ReadOptions)
    nodes: Sequence[str] = ()
    job: str | None = None
    memory_bytes: int | None = None
    store: str | None = None
    wants_features: bool = False


@dataclass(frozen=True)
class Analysis:
    sources: list[Source]  # each with its notes
    rows: int
    gpus: pl.DataFrame  # see Tally.gpus
    findings: pl.DataFrame
    features: pl.LazyFrame  # if they were wanted
    invalid: dict[str, int]  # impossible values, by metric
    unchecked: list[Unchecked]
    was_stored_before: bool

    @property
    def rejected(self) -> int:
        return sum(lines.count for source in self.sources for lines in source.notes.rejected.values())

    @property
    def gpu_count(self) -> int:
        return physical_gpus(self.gpus)


@contextmanager
def analyzed(
    request: Request, settings: Settings, progress: Progress = lambda step, share: None
) -> Iterator[Analysis]:
    """The analysis of some logs. Its features are in a temporary folder, which goes when the block ends."""
    with ExitStack() as stack:
        try:
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gpulens-")))
            analysis = _analyze(request, settings, scratch, progress)
        except OSError as error:
            raise UserError(
                f"Cannot read the logs or sort them in {tempfile.gettempdir()}: {error}. "
                "If that disk is full, set TMPDIR to a folder with more room."
            ) from error
        yield analysis


def _analyze(request: Request, settings: Settings, scratch: Path, progress: Progress) -> Analysis:
    sources = open_sources(request.files, request.nodes, scratch)
    _refuse_import_of_itself(request.store, sources)
    spill, sources_of_node = _read(sources, request.reading, scratch, progress)
    note_unused_renames(request.reading.renames, sources)
    tally = Tally()
    feature_files: list[Path] = []
    findings = SCHEMAS["findings"].to_frame()
    with ExitStack() as stack:
        target = None
        if request.store is not None:
            options = repr((request.reading, request.job, request.memory_bytes, settings.cluster))
            target = stack.enter_context(Import(Store.create(request.store), digest(sources, options)))
        for tables in _diagnosed(spill, request, settings, progress):
            tally.add(tables)
            findings = tables.get("findings", findings)
            if target:
                target.add(tables)
            if request.wants_features and "features" in tables:
                feature_files.append(scratch / f"features-{len(feature_files)}.parquet")
                tables["features"].write_parquet(feature_files[-1], compression="lz4")
            del tables  # before the next slice is made
    for node, tables_of_node in tally.tables_of_node.items():
        sources_of_node[node] |= tables_of_node
    gpus = tally.gpus()
    return Analysis(
        sources=sources,
        rows=spill.rows["gpu_samples"],
        gpus=gpus,
        findings=findings,
        features=pl.scan_parquet(feature_files, glob=False)
        if feature_files
        else SCHEMAS["features"].to_frame(eager=False),
        invalid=dict(tally.invalid.most_common()),
        unchecked=unchecked(gpus, sources_of_node, findings, settings.detectors),
        was_stored_before=bool(target and target.already_done),
    )


def _refuse_import_of_itself(store: str | None, sources: Sequence[Source]) -> None:
    for source in sources:
        if store and source.path.resolve().is_relative_to(Path(store).expanduser().resolve()):
            raise UserError(f"{source.name} is in the store {store} already. Give --store another folder.")


def _read(
    sources: Sequence[Source], options: ReadOptions, scratch: Path, progress: Progress
) -> tuple[Spill, dict[str, set[str]]]:
    """The spill, and where each node's Xids and OOM kills could have shown."""
    sizes = [size_of(source) for source in sources]

    def show(bytes_before: int, position: int) -> None:
        progress("Reading", (bytes_before + position) / max(sum(sizes), 1))

    bytes_before = 0
    for source, size in zip(sources, sizes, strict=True):
        source.on_read = partial(show, bytes_before)
        bytes_before += size
    spill, sources_of_node = Spill(scratch / "rows"), defaultdict[str, set[str]](set)
    for table, rows in read_logs(sources, options, scratch):
        spill.add(table, rows)
        if XID in rows:
            for node in rows.drop_nulls(XID)["node"].unique():
                sources_of_node[node].add(XID_GAUGE)
    for source in sources:
        for node in source.notes.nodes_with_kernel_log:
            sources_of_node[node].add("events")
    progress("Reading", 1)
    return spill, sources_of_node


def _diagnosed(spill: Spill, request: Request, settings: Settings, progress: Progress) -> Iterator[Frames]:
    diagnosis, gauges = Diagnosis(settings), GaugeEvents()
    filler = Filler(settings.cluster, request.job, request.memory_bytes)
    done, total = 0, sum(spill.rows.values())
    for tables in ahead(spill.slices(SLICE_ROWS)):
        progress("Diagnosing", done / total)
        done += sum(rows.height for rows in tables.values())
        tables = {table: filler.fill(table, rows) for table, rows in tables.items()}
        if "gpu_samples" in tables:
            tables["gpu_samples"], events = gauges.split(tables["gpu_samples"])
            if events:
                events += [tables["events"]] if "events" in tables else []
                tables["events"] = pl.concat(events, how="diagonal").sort("ts", maintain_order=True)
        yield diagnosis.feed(tables)
    yield diagnosis.finish(time.time_ns() // 1000)
