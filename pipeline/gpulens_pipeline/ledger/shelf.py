"""Jobs that seldom change, in compressed pages. Saving costs only the pages that have changed."""

import zlib
from collections.abc import Iterator

import msgspec
import polars as pl

from gpulens_pipeline.ledger.job import Job

_PAGE_JOBS = 256
_SCHEMA = pl.Schema({"newest_us": pl.Int64, "jobs": pl.Binary})
_DECODER = msgspec.msgpack.Decoder(dict[str, Job])
_UNREAD_DECODER = msgspec.msgpack.Decoder(dict[str, msgspec.Raw])


class _Page:
    def __init__(self, newest_us: int = 0, packed: bytes = b"") -> None:
        self.newest_us = newest_us
        self._packed = packed
        self._jobs: dict[str, Job] | None = None if packed else {}

    def ids(self) -> list[str]:
        return list(
            _UNREAD_DECODER.decode(zlib.decompress(self._packed)) if self._jobs is None else self._jobs
        )

    def read(self) -> dict[str, Job]:
        return _DECODER.decode(zlib.decompress(self._packed)) if self._jobs is None else self._jobs

    def edit(self) -> dict[str, Job]:
        self._jobs = self.read()
        return self._jobs

    def pack(self) -> bytes:
        if self._jobs is not None:
            self._packed, self._jobs = zlib.compress(msgspec.msgpack.encode(self._jobs), level=1), None
        return self._packed


class Shelf:
    def __init__(self, saved: pl.DataFrame | None) -> None:
        self._pages = [] if saved is None else [_Page(*row) for row in saved.iter_rows()]
        self._homes = {name: page for page in self._pages for name in page.ids()}
        self._emptied: set[_Page] = set()

    def __contains__(self, name: str) -> bool:
        return name in self._homes

    def __iter__(self) -> Iterator[Job]:
        """To look at. Take a job in order to change it."""
        return (job for page in self._pages for job in page.read().values())

    def put(self, job: Job) -> None:
        if not self._pages or len(self._pages[-1].edit()) >= _PAGE_JOBS:
            self._pages.append(_Page())
        page = self._homes[job.id] = self._pages[-1]
        page.edit()[job.id] = job
        page.newest_us = max(page.newest_us, job.heard_us)
        self._emptied.discard(page)

    def take(self, name: str) -> Job | None:
        if (page := self._homes.pop(name, None)) is None:
            return None
        job = page.edit().pop(name)
        if not page.edit():
            self._emptied.add(page)
        return job

    def take_older(self, heard_us: float) -> list[Job]:
        """Whole pages, so some jobs stay a little longer."""
        names = [name for page in self._pages if page.newest_us < heard_us for name in page.edit()]
        return [job for name in names if (job := self.take(name))]

    def state(self) -> pl.DataFrame:
        self._pages = [page for page in self._pages if page not in self._emptied]
        self._emptied = set()
        return pl.DataFrame([(page.newest_us, page.pack()) for page in self._pages], _SCHEMA, orient="row")
