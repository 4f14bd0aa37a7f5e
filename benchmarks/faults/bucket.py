"""A store in SeaweedFS, behind a proxy that can fail."""

import random
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb

from support.object_store import Proxy, Seaweed

from .places import Folder

_TABLES = ("gpu_samples", "host_samples", "cgroup_samples", "events", "features", "findings", "jobs")
# Errors, a hang-up before the request takes effect, and one after it has.
_FAILURES = (500, 503, "down", "drop")


class Bucket(Folder):
    fault = "object store failed"
    stops_a_start = True

    def __init__(self, folder: Path, server: Seaweed, proxy: Proxy) -> None:
        super().__init__(folder)
        self.store, self.environment = server.location(), proxy.environ
        self._server, self._proxy = server, proxy

    def has_files_to_merge(self) -> bool:
        return True  # looking would cost more than a tidying that finds nothing

    @contextmanager
    def failing(self, chance: random.Random) -> Iterator[None]:
        """Either every request fails, or every write."""
        spared = chance.choice(((), ("GET", "HEAD")))
        failures = chance.sample(_FAILURES, 2)
        with self._proxy.failing(
            lambda request: None if request.method in spared else chance.choice(failures)
        ):
            yield

    @contextmanager
    def globbed(self) -> Iterator[tuple[duckdb.DuckDBPyConnection, str]]:
        """A copy of the tables' objects, since DuckDB would have to download its extension for S3."""
        with tempfile.TemporaryDirectory() as copy, super().globbed() as (connection, _):
            for table in _TABLES:
                for key, data in self._server.objects(f"{self.store}/{table}").items():
                    path = Path(copy, table, key)
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_bytes(data)
            yield connection, copy


@contextmanager
def bucket(folder: Path) -> Iterator[Bucket]:
    folder.mkdir()
    with Seaweed(folder) as server, Proxy(server) as proxy:
        yield Bucket(folder, server, proxy)
