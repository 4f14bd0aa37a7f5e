"""Uploaded logs, analyzed as `gpulens analyze` would, in a process and a folder of their own."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import polars as pl

from gpulens_core.errors import UserError
from gpulens_core.findings import worst_first
from gpulens_core.settings import Settings
from gpulens_core.text import size
from gpulens_dashboard.confined import Limits, confined
from gpulens_dashboard.series import Figure, finding_figure
from gpulens_pipeline.analyze import wording
from gpulens_pipeline.analyze.checks import better_command
from gpulens_pipeline.analyze.flags import Flags
from gpulens_pipeline.analyze.run import analyzed

MAX_BYTES = 100 * 2**20
MAX_FILES = 256
LIMITS = Limits(120, 2 * 2**30, "Use `gpulens analyze`, which has no such limit.")
MOST_FINDINGS = 20
MOST_GPUS = 256
_NAME_BYTES = 200  # a filesystem takes 255


class Log(NamedTuple):
    name: str
    content: bytes


class Outcome(NamedTuple):
    headline: str
    extent: str
    findings: list[tuple[dict[str, Any], Figure | None]]  # the worst
    finding_count: int
    sections: wording.Sections
    better_command: str | None
    gpus: pl.DataFrame
    json: bytes


def diagnose(logs: Sequence[Log], flags: Flags, settings: Settings) -> Outcome:
    if len(logs) > MAX_FILES or sum(len(log.content) for log in logs) > MAX_BYTES:
        raise UserError(
            f"The page takes up to {MAX_FILES} files of {size(MAX_BYTES)} in all. Gzip them, or use "
            "`gpulens analyze`, which has no such limit."
        )
    return confined(partial(outcome, logs, flags, settings), LIMITS)


def outcome(logs: Sequence[Log], flags: Flags, settings: Settings) -> Outcome:
    """It saves the logs in the current folder: see `diagnose`."""
    names = file_names([log.name for log in logs])
    request = flags.request(names, None, wants_features=True)
    for name, log in zip(names, logs, strict=True):
        try:
            Path(name).write_bytes(log.content)
        except OSError as error:
            raise UserError(f"The dashboard cannot hold {name}: {error.strerror}.") from error
    with analyzed(request, settings) as analysis:
        found = analysis.findings
        worst = worst_first(found).head(MOST_FINDINGS).to_dicts()
        return Outcome(
            headline=wording.headline(analysis),
            extent=wording.extent(analysis),
            findings=[(finding, finding_figure(finding, analysis.features, found)) for finding in worst],
            finding_count=found.height,
            sections=wording.sections(analysis, None, wording.MOST_NAMED),
            better_command=better_command(analysis.unchecked),
            gpus=wording.filled_columns(wording.gpu_table(analysis.gpus)),
            json=msgspec.json.format(msgspec.json.encode(wording.as_json(analysis))),
        )


def file_names(given: Sequence[str]) -> list[str]:
    """A node is named after its file, so names stay as given, unless they would lead elsewhere or repeat."""
    names: list[str] = []
    for name in given:
        plain = name.replace("/", "_").replace("\0", "_").encode(errors="replace")[-_NAME_BYTES:]
        first = plain.decode(errors="ignore")
        first = free = f"_{first}" if first in ("", ".", "..", "-") else first
        copy = 1
        while free in names:
            copy += 1
            stem, dot, ending = first.partition(".")
            free = f"{stem} ({copy}){dot}{ending}"
        names.append(free)
    return names
