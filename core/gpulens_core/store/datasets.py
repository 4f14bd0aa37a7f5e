"""A table as an Arrow dataset, so that DuckDB gets rows without reaching for files itself."""

import os
from collections.abc import Sequence
from functools import cache
from pathlib import PurePath
from typing import Any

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


def dataset(paths: Sequence[PurePath], table: str) -> Any:
    """It streams, and fetches only the columns and row groups that a query wants."""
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
    return ds.FileSystemDataset(fragments, SCHEMAS[table].to_frame().to_arrow().schema, parquet, source)
