"""A table as an Arrow dataset, so that DuckDB gets rows without reaching for files itself."""

import os
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import PurePath
from types import SimpleNamespace
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds
from pyarrow import fs

from gpulens_core.store import disk
from gpulens_core.store.s3 import S3Path, client_options
from gpulens_core.tables import SCHEMAS


@cache
def _filesystem(**options: str) -> Any:
    """Arrow's own. With one written in Python, its read-ahead would hang the interpreter's exit."""
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"  # or its AWS library may ask there for a region
    return fs.S3FileSystem(
        access_key=options.get("access_key_id"),
        secret_key=options.get("secret_access_key"),
        session_token=options.get("session_token"),
        region=options["region"],
        endpoint_override=options.get("endpoint"),
        connect_timeout=5,
        request_timeout=60,
    )


class _Frugal(ds.FileSystemDataset):  # type: ignore[misc]
    """Arrow's own scan reads ahead without bound, and keeps each file's footer."""

    def scanner(self, columns: list[str] | None = None, filter: Any = None) -> Any:
        schema = self.schema if columns is None else pa.schema(map(self.schema.field, columns))
        reader = pa.RecordBatchReader.from_batches(schema, self._batches(columns, filter))
        # All that DuckDB asks of a Scanner. This reads a group only when DuckDB wants it.
        return SimpleNamespace(to_reader=lambda: reader)

    def _batches(self, columns: list[str] | None, wanted: Any) -> Iterator[Any]:
        for path in self.files:
            file = self.format.make_fragment(path, self.filesystem)
            for group in file.split_by_row_group(wanted, self.schema):
                yield from group.to_table(self.schema, columns, wanted, use_threads=False).to_batches()


def dataset(paths: Sequence[PurePath], table: str, *, frugal: bool = False) -> Any:
    """It fetches only the columns and row groups that a query wants; if `frugal`, one group at a time."""
    parquet = ds.ParquetFileFormat()
    if isinstance(paths[0], S3Path):
        source = _filesystem(**client_options())
        fragments = [
            parquet.make_fragment("/".join(path.parts[1:]), source, file_size=disk.stat(path).st_size)
            for path in paths
        ]
    else:
        source = fs.LocalFileSystem()
        fragments = [parquet.make_fragment(str(path), source) for path in paths]
    schema = SCHEMAS[table].to_frame().to_arrow().schema
    return (_Frugal if frugal else ds.FileSystemDataset)(fragments, schema, parquet, source)
