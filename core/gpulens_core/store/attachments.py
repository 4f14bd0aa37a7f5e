"""What a partition's commit keeps beside its rows: the stage's state, and a summary still to be sent."""

import io
import zipfile
from collections.abc import Mapping
from pathlib import PurePath

import polars as pl

from gpulens_core.errors import UserError
from gpulens_core.store import disk
from gpulens_core.store.lane import Draft, Lane, Snapshot

# Raise it when a stage's state changes in a way that the release before would misread.
STATE_VERSION = 4
_SNAPSHOTS, _OUTBOX = "snapshots", "outbox"
_SUFFIXES = {_SNAPSHOTS: "zip", _OUTBOX: "summary"}


class SnapshotUnreadable(Exception):
    """The snapshot is missing or damaged. The text is its path."""


def add_snapshot(draft: Draft, state: Mapping[str, pl.DataFrame], offset: int) -> Snapshot:
    """An Arrow file for each frame, in a zip archive: one file to commit, and a checksum on each frame."""
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, frame in state.items():
            archive.writestr(f"{name}.arrow", frame.write_ipc(None, compression="lz4").getvalue())
    draft.add(_path(draft.staging.lane, _SNAPSHOTS, draft.staging.number), data.getvalue())
    return Snapshot(draft.staging.number, offset, STATE_VERSION)


def read_snapshot(lane: Lane, snapshot: Snapshot) -> dict[str, pl.DataFrame]:
    if snapshot.version > STATE_VERSION:
        raise UserError(f"A newer release has saved its pipeline's state in {lane.root}. Upgrade gpulens.")
    path = _path(lane, _SNAPSHOTS, snapshot.number)
    data = io.BytesIO(disk.read(path) or b"")
    try:
        with zipfile.ZipFile(data) as archive:
            members = {name: archive.read(name) for name in archive.namelist()}
    except Exception as error:  # damage surfaces as any of half a dozen types
        raise SnapshotUnreadable(path) from error
    return {name.removesuffix(".arrow"): pl.read_ipc(member) for name, member in members.items()}


def add_summary(draft: Draft, summary: bytes) -> None:
    draft.add(_path(draft.staging.lane, _OUTBOX, draft.staging.number), summary)


def read_summaries(lane: Lane) -> list[bytes]:
    """Those that are still kept, oldest first."""
    return [data for number in _numbers(lane, _OUTBOX) if (data := disk.read(_path(lane, _OUTBOX, number)))]


def prune(lane: Lane, oldest_snapshot: int, oldest_summary: int) -> None:
    """Remove what commits before those numbers kept."""
    for kind, oldest in ((_SNAPSHOTS, oldest_snapshot), (_OUTBOX, oldest_summary)):
        for number in _numbers(lane, kind):
            if number < oldest:
                disk.remove(_path(lane, kind, number))


def _path(lane: Lane, kind: str, number: int) -> PurePath:
    return lane.folder / kind / f"{number:012}.{_SUFFIXES[kind]}"


def _numbers(lane: Lane, kind: str) -> list[int]:
    stems = (name.partition(".")[0] for name in disk.names(lane.folder / kind))
    return sorted({int(stem) for stem in stems if stem.isdecimal()})
