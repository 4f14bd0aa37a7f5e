"""Tells of a --rename that names nothing in the logs, which is most likely misspelt."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from gpulens_producers.logs.fields import key, resolve
from gpulens_producers.logs.notes import Notes
from gpulens_producers.logs.parquet import is_parquet
from gpulens_producers.logs.source import Source

# What can stand between names, in a header, in JSON, or among a metric's labels.
_BETWEEN_NAMES = re.compile(r'[,;\t|"{}=#\r\n]')


def note_unused_renames(olds: Iterable[str], sources: Sequence[Source]) -> None:
    """A notice and no error, since one command may serve logs that differ in their columns."""
    texts = [source for source in sources if not is_parquet(source.path)]
    for old in olds:
        if not any(_has_name(source, old) for source in texts):
            for source in sources:
                source.notes.notice(
                    f"--rename changed nothing for {old!r}: no file has a column of that name."
                )


def _has_name(source: Source, old: str) -> bool:
    """It reads only as far as the name, which is nearly always in the first line."""
    words = re.compile(r"[\W_]*".join(map(re.escape, key(old).split("_"))), re.IGNORECASE)
    for text in replace(source, notes=Notes(), on_read=lambda position: None).text():
        if old in text or words.search(text):
            cells = {cell for cell in set(_BETWEEN_NAMES.split(text)) if old in cell or words.search(cell)}
            # dmon and scrapes part names by spaces, which elsewhere may be part of a name.
            names = {name for cell in cells for name in (cell, *cell.split())}
            if any(resolve(name, {old: "job"}, {}) for name in names):
                return True
    return False
