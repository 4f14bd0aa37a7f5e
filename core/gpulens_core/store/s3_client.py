"""Requests to an object store, through obstore. Each failure is a StoreAway."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from typing import Any

from obstore.exceptions import BaseError
from obstore.store import S3Store

from gpulens_core.errors import UserError
from gpulens_core.store.s3 import S3Path, StoreAway, client_options

# Callers wait and try again themselves, and a command should not hang on a server that is down.
RETRIES = 3
_TIMEOUT_S = 60


@contextmanager
def requesting(path: S3Path) -> Iterator[S3Store]:
    try:
        yield client_of(path)
    except (BaseError, OSError) as error:
        raise StoreAway(str(error), path) from None


def client_of(path: S3Path) -> S3Store:
    return _client(path.bucket, RETRIES, **client_options())


@cache
def _client(bucket: str, retries: int, allow_http: str = "false", **config: Any) -> S3Store:
    options: Any = {
        "allow_http": allow_http == "true",
        "timeout": timedelta(seconds=_TIMEOUT_S),
        "connect_timeout": timedelta(seconds=5),
    }
    retry: Any = {"max_retries": retries, "retry_timeout": timedelta(seconds=20)}
    try:
        return S3Store(bucket, **config, client_options=options, retry_config=retry)
    except (BaseError, ValueError):
        raise UserError("One of the AWS_* variables has a value that cannot be used.") from None
