"""Jobs in compressed pages, so that saving them costs only the pages that have changed.

A job that changes moves to the last page. So those that change together, as a partition's do, lie together.
"""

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
        self.packed = packed  # empty while it is out of date
        self.jobs: dict[str, Job] | None = None if packed else {}
        self.size = 0

    def ids(self) -> list[str]:
        return list(_UNREAD_DECODER.decode(zlib.decompress(self.packed)))

    def read(self) -> dict[str, Job]:
        return _DECODER.decode(zlib.decompress(self.packed)) if self.jobs is None else self.jobs

    def edit(self) -> dict[str, Job]:
        self.jobs, self.packed = self.read(), b""
        return self.jobs

    def pack(self) -> bytes:
        self.packed = self.packed or zlib.compress(msgspec.msgpack.encode(self.jobs), level=1)
        return self.packed


class Shelf:
    def __init__(self, saved: pl.DataFrame | None, *, at_hand: bool = False) -> None:
        """Jobs that are `at_hand` are also kept as objects, which take ten times the memory."""
        self._at_hand = at_hand
        self._pages = [] if saved is None else [_Page(*row) for row in saved.iter_rows()]
        self._homes: dict[str, _Page] = {}
        for page in self._pages:
            ids = page.ids()
            page.size, page.jobs = len(ids), page.read() if at_hand else None
            self._homes.update(dict.fromkeys(ids, page))

    def __contains__(self, name: str) -> bool:
        return name in self._homes

    def __len__(self) -> int:
        return len(self._homes)

    def __iter__(self) -> Iterator[Job]:
        """To look at. Take a job in order to change it."""
        return (job for page in self._pages for job in page.read().values())

    def put(self, job: Job) -> None:
        if not self._pages or self._pages[-1].size >= _PAGE_JOBS:
            self._pages.append(_Page())
        name, page = job.id, self._pages[-1]
        page.edit()[name], self._homes[name] = job, page
        page.size, page.newest_us = page.size + 1, max(page.newest_us, job.heard_us)

    def take(self, name: str) -> Job | None:
        if (page := self._homes.pop(name, None)) is None:
            return None
        page.size -= 1
        return page.edit().pop(name)

    def take_older(self, heard_us: float) -> list[Job]:
        """Whole pages, so some jobs stay a little longer."""
        names = [name for page in self._pages if page.newest_us < heard_us for name in page.edit()]
        return [job for name in names if (job := self.take(name))]

    def state(self) -> pl.DataFrame:
        pages = self._pages = [page for page in self._pages if page.size]
        columns = [[page.newest_us for page in pages], [page.pack() for page in pages]]
        for page in () if self._at_hand else pages:
            page.jobs = None
        return pl.DataFrame(columns, _SCHEMA, orient="col")
