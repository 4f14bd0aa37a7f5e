"""What an analysis found, in the words that the command, its report and the page share."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import polars as pl

from gpulens_core.findings import clock, counted, finding_json, some_of, tally, worst_first
from gpulens_core.text import duration
from gpulens_pipeline.analyze.checks import better_command
from gpulens_pipeline.analyze.run import Analysis
from gpulens_producers.logs.notes import Rejection

MOST_NAMED = 36

Sections = dict[str, list[str]]


def headline(analysis: Analysis) -> str:
    has_gaps = analysis.findings.is_empty() and analysis.unchecked
    return tally(analysis.findings) + (' But see "Not checked" below.' if has_gaps else "")


def as_json(analysis: Analysis) -> dict[str, object]:
    findings = [finding_json(row) for row in worst_first(analysis.findings).iter_rows(named=True)]
    counts = {"rows": analysis.rows, "rejected": analysis.rejected, "gpus": analysis.gpu_count}
    return counts | {"findings": findings}


def extent(analysis: Analysis) -> str:
    formats = ", ".join(dict.fromkeys(source.notes.format for source in analysis.sources))
    files = f"{counted(len(analysis.sources), 'file')} ({formats})"
    if analysis.gpus.is_empty():
        return f"Read {files}, with no GPU samples."
    start, end, nodes, simulated = analysis.gpus.select(
        pl.min("start"), pl.max("end"), pl.n_unique("node"), pl.any("simulated")
    ).row(0)
    return (
        f"Read {counted(analysis.rows, 'simulated sample' if simulated else 'sample')} "
        f"of {counted(analysis.gpu_count, 'GPU')} on {counted(nodes, 'node')} from {files}: "
        f"{duration((end - start).total_seconds())} from {clock(start)} UTC."
    )


def _figures() -> list[pl.Expr]:
    memory = pl.col("memory_used_bytes")
    return [
        pl.col("busy_pct").round().cast(pl.Int64).alias("Busy %"),
        (memory / 2**30).round(1).alias("Peak GiB"),
        pl.col("memory_used_pct").round().cast(pl.Int64).alias("Peak memory %"),
        pl.col("temperature_c").round().cast(pl.Int64).alias("Peak °C"),
        pl.col("power_w").round().cast(pl.Int64).alias("Peak W"),
        pl.col("sm_clock_mhz").round().cast(pl.Int64).alias("Peak MHz"),
    ]


def gpu_table(gpus: pl.DataFrame) -> pl.DataFrame:
    instance = pl.when(pl.col("parent_uuid").is_not_null()).then(
        pl.col("gpu_uuid").str.extract(r"([^/]{1,8})$")
    )
    index = pl.coalesce(pl.col("gpu").cast(pl.String), pl.coalesce("parent_uuid", "gpu_uuid").str.head(12))
    return gpus.select(
        pl.col("node").alias("Node"),
        pl.concat_str(index, instance, separator=" MIG ", ignore_nulls=True).alias("GPU"),
        pl.col("gpu_model").alias("Model"),
        *_figures(),
    )


def filled_columns(table: pl.DataFrame) -> pl.DataFrame:
    return table.select(column for column in table if column.count() or column.name == "Busy %")


def notes(analysis: Analysis, store: str | None) -> Iterator[str]:
    for title, lines in sections(analysis, store, None).items():
        yield from (line if title == "Notes" else f"{title}: {line}" for line in lines)
    if command := better_command(analysis.unchecked):
        yield f"To allow more checks, record for some minutes with: {command}"


def sections(analysis: Analysis, store: str | None, most_named: int | None) -> Sections:
    stored = (
        "held these logs already, and has not changed"
        if analysis.was_stored_before
        else "now holds these logs"
    )
    parts = {
        "Rejected lines": _by_file(analysis, [list(_rejections(s.notes.rejected)) for s in analysis.sources]),
        "Impossible values, left out": [f"{count:,} of {name}" for name, count in analysis.invalid.items()],
        "Ignored columns": _by_file(
            analysis, [_named(s.notes.ignored, most_named) for s in analysis.sources]
        ),
        "Notes": _by_file(analysis, [source.notes.notices for source in analysis.sources]),
        "Not checked": [
            ", ".join(check.kinds)
            + (f" on {counted(check.gpus, 'GPU')}" if check.gpus < analysis.gpus.height else "")
            + f": {check.reason}"
            for check in analysis.unchecked
        ],
        "Store": [f"{store} {stored}."] if store else [],
    }
    return {title: lines for title, lines in parts.items() if lines}


def _rejections(rejected: dict[str, Rejection]) -> Iterator[str]:
    for reason, lines in sorted(rejected.items(), key=lambda pair: -pair[1].count):
        yield f'{counted(lines.count, "line")}: {reason}. The first is line {lines.line}: "{lines.text}"'


def _named(names: set[str], most: int | None) -> list[str]:
    ordered = sorted(names, key=str.lower)
    if most is None or len(ordered) <= most:
        return [", ".join(ordered)] if ordered else []
    # A log of all of nvidia-smi's fields has some 170 that are not used: their families say enough.
    families = defaultdict(list)
    for name in ordered:
        families[name.partition(".")[0]].append(name)
    return [", ".join(m[0] if len(m) == 1 else f"{len(m)} of {family}.*" for family, m in families.items())]


def _by_file(analysis: Analysis, lines_of_files: Sequence[list[str]]) -> list[str]:
    """Each line once, with the files that it is about unless that is all of them."""
    files = defaultdict(list)
    for source, lines in zip(analysis.sources, lines_of_files, strict=True):
        for line in lines:
            files[line].append(source.name)
    return [
        line if len(names) == len(analysis.sources) else f"{some_of(names, 'files')}: {line}"
        for line, names in files.items()
    ]
