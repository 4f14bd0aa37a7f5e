"""The files on the command line: where they can be read, whose node each is, and their digest."""

import hashlib
import os
import shutil
import sys
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

from gpulens_core.errors import UserError
from gpulens_core.records import MAX_LABEL_CHARS
from gpulens_core.text import as_text
from gpulens_producers.logs.parquet import parquet_files
from gpulens_producers.logs.source import Source

STDIN = "-"
_ENDINGS = {".gz", ".csv", ".tsv", ".txt", ".log", ".out", ".json", ".prom", ".parquet", ".dmesg", ".dmon"}


def open_sources(names: Sequence[str], nodes: Sequence[str], scratch: Path) -> list[Source]:
    """`nodes` is empty, or has one name for all the files, or one for each."""
    if not all(names):
        raise UserError("A file's name is empty. Is a shell variable unset?")
    if len(nodes) not in (0, 1, len(names)):
        raise UserError(f"Give --node once, or once for each of the {len(names)} files.")
    given: Sequence[str | None] = (
        nodes if len(nodes) == len(names) else [next(iter(nodes), None)] * len(names)
    )
    # A file that is named twice, as overlapping globs do, is read once.
    files: dict[tuple[str, str | None], tuple[str, str | None]] = {}
    for name, node in zip(names, given, strict=True):
        files.setdefault((name if name == STDIN else os.path.realpath(name), node), (name, node))
    own_nodes = short_names([name for name, _ in files.values()], _ENDINGS)
    return [
        Source(
            name="standard input" if name == STDIN else as_text(name),
            path=_readable(name, scratch / f"input-{number}"),
            node=as_text(node or own_nodes[name])[-MAX_LABEL_CHARS:],
            node_is_given=bool(node),
        )
        for number, (name, node) in enumerate(files.values())
    ]


def size_of(source: Source) -> int:
    return sum(path.stat().st_size for path in parquet_files(source.path))


def digest(sources: Sequence[Source], options: str) -> str:
    """The same for the same content, nodes and options, in whatever order the files come."""
    parts = []
    for source in sources:
        for path in parquet_files(source.path):
            with path.open("rb") as file:
                parts.append(f"{hashlib.file_digest(file, 'sha256').hexdigest()} {source.node!r}")
    return hashlib.sha256(repr((sorted(parts), options)).encode()).hexdigest()


def _readable(name: str, copy: Path) -> Path:
    """A path that can be read twice: what comes through a pipe is copied."""
    if name == STDIN:
        if sys.stdin is None or sys.stdin.isatty():
            raise UserError("Nothing is piped to standard input. Name a file, or pipe a log in.")
        stream = sys.stdin.buffer
    elif Path(name).is_dir():
        return Path(name)
    else:
        try:
            stream = Path(name).open("rb")  # noqa: SIM115
        except OSError as error:
            raise UserError(f"Cannot read {as_text(name)}: {error.strerror}.") from None
        if Path(name).is_char_device():
            stream.close()
            raise UserError(f"{as_text(name)} is a device, which has no end. Save a log to a file first.")
        if Path(name).is_file():
            stream.close()
            return Path(name)
    with stream, copy.open("wb") as file:
        shutil.copyfileobj(stream, file)
    return copy


def short_names(names: Sequence[str], endings: Collection[str] = ()) -> dict[str, str]:
    """Each file's name without `endings`, with as much more of its path as tells it from the others."""
    spellings = {name: _spellings(name, endings) for name in names}
    uses = Counter(spelling for options in spellings.values() for spelling in set(options))
    return {
        name: next((spelling for spelling in options if uses[spelling] == 1), name)
        for name, options in spellings.items()
    }


def _spellings(name: str, endings: Collection[str]) -> list[str]:
    if name == STDIN:
        return ["stdin"]
    path = stem = Path(os.path.normpath(Path(name).absolute()))
    while stem.suffix.lower() in endings:
        stem = stem.with_suffix("")
    return ["/".join(parts[-depth:]) for parts in (stem.parts, path.parts) for depth in range(1, len(parts))]
