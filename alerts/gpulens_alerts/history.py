"""The delivery log. Its newest entries are in the state, and older ones in files named by their time."""

import secrets
from collections.abc import Iterator, Sequence

from gpulens_alerts.folder import Folder
from gpulens_alerts.state import Entry, State


def archive(folder: Folder, entries: Sequence[Entry]) -> None:
    if entries:
        newest = int(max(entry.at for entry in entries))
        folder.create("log", f"{newest:012}-{secrets.token_hex(4)}", entries)


def prune(folder: Folder, before: float) -> None:
    for stem in folder.stems("log"):
        if _newest(stem) < before:
            folder.remove("log", stem)


def entries(folder: Folder, state: State, since: float = 0) -> Iterator[Entry]:
    """In no order. Load `state` first, and an entry that is being archived is not missed."""
    seen = set(state.log)
    yield from state.log.values()
    for stem in (stem for stem in folder.stems("log") if _newest(stem) >= since):
        for entry in folder.read("log", stem, list[Entry]) or ():
            if entry.name not in seen:  # a writer was killed between archiving and its next commit
                seen.add(entry.name)
                yield entry


def _newest(stem: str) -> int:
    return int(stem.partition("-")[0])
