"""The store's format. Format 2 is format 1 in which files may have been replaced, or records pruned."""

import secrets
from pathlib import PurePath

import msgspec

from gpulens_core.errors import UserError
from gpulens_core.store import disk
from gpulens_core.store.lane import BOOKS, decode

FORMAT_VERSION = 2


class _Format(msgspec.Struct, omit_defaults=True):
    format: int
    made_s: float | None = None  # when this file was first written, if it has been written again


def format_path(root: PurePath) -> PurePath:
    return root / BOOKS / "format.json"


def mark_as_store(root: PurePath) -> None:
    """In the oldest format, so that every release opens it until housekeeping has work to do."""
    disk.create(format_path(root), msgspec.json.encode(_Format(1)), root / BOOKS)


def read_format(root: PurePath) -> _Format | None:
    data = disk.read(format_path(root))
    found = None if data is None else decode(data, _Format, format_path(root))
    if found and found.format > FORMAT_VERSION:
        raise UserError(
            f"The store in {root} has format {found.format}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade gpulens."
        )
    return found


def made_s(root: PurePath) -> float | None:
    modified_s = disk.modified_s(format_path(root))  # first, as the format may be raised in between
    found = read_format(root)
    return (found and found.made_s) or modified_s


def raise_format(root: PurePath) -> None:
    """A release of format 1 would pass over merged files, and start a pruned lane afresh."""
    found = read_format(root)
    if found and found.format < FORMAT_VERSION:
        staged = root / BOOKS / "staging" / f"{secrets.token_hex(8)}.tmp"
        disk.write(staged, msgspec.json.encode(_Format(FORMAT_VERSION, made_s(root))))
        disk.move(staged, format_path(root))
