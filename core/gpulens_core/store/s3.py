"""Where an S3 store is, how to reach it, and what may be said when that fails. It needs no obstore."""

import errno
import os
import re
from pathlib import PurePosixPath
from typing import Self
from urllib.parse import urlsplit

from gpulens_core.errors import UserError

_LOCATION = re.compile(r"s3://[A-Za-z0-9][\w.-]*(/\w[\w.=-]*)*/?", re.ASCII)
_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
# With none of these, a client would ask the cloud's metadata address.
_CREDENTIALS = (
    _KEYS,
    ("AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"),
    ("AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"),
    ("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",),
)
_ENDPOINT = re.compile(r"https?://([A-Za-z0-9.-]+|\[[0-9A-Fa-f:]+\])(:[0-9]{1,5})?(/[\w./-]*)?", re.ASCII)
_STATUS = re.compile(r"status code: ([0-9]{3})")
_CODE = re.compile(r"<Code>([A-Za-z]{1,40})</Code>")
_FROM_A_CLIENT = re.compile(r"https?://|S3 error|object.store|Object at location", re.IGNORECASE)
_REFUSED = "refuses access (check the AWS_* credentials and their rights)"
_MEANINGS = {
    301: "has the bucket in another region (check AWS_REGION)",
    401: _REFUSED,
    403: _REFUSED,
    404: "has no such bucket or object",
}


class S3Path(PurePosixPath):
    """Its parts are "s3:", the bucket and those of the key."""

    def __str__(self) -> str:
        return "/".join(self.parts).replace("s3:/", "s3://", 1)

    @property
    def bucket(self) -> str:
        return self.parts[1]

    @property
    def key(self) -> str:
        return "/".join(self.parts[2:])


class NoCredentials(UserError):
    pass


class StoreAway(OSError, UserError):
    """A request failed. A service waits, as for any OSError, and a command ends with this message."""

    def __init__(self, said: str, where: object) -> None:
        """Only codes are taken from what the client said, which names the endpoint and may quote keys."""
        status, code = _STATUS.search(said), _CODE.search(said)
        self.status, self.where = int(status[1]) if status else None, where
        if self.status is None:
            reason = "gives no answer (check AWS_ENDPOINT_URL, its certificate and the network)"
        else:
            answer = f"{self.status} {code[1]}" if code and self.status < 500 else self.status
            reason = f"{_MEANINGS.get(self.status, 'fails')}, with status {answer}"
        super().__init__(errno.EIO, f"the object store {reason}")

    def at(self, where: object) -> Self:
        self.where = where
        return self

    def __str__(self) -> str:
        return f"Cannot use {self.where}: {self.strerror}."


def as_away(error: BaseException, where: object) -> StoreAway | None:
    """For an error of Polars, which makes its own requests. None if it is about something else."""
    if isinstance(error, StoreAway):
        return error.at(where)
    is_request = isinstance(where, S3Path) and _FROM_A_CLIENT.search(str(error))
    return StoreAway(str(error), where) if is_request else None


def s3_root(location: str) -> S3Path:
    if not _LOCATION.fullmatch(location):  # it is not repeated, as it may hold a password
        raise UserError(
            "An s3:// URL for a store is s3://BUCKET/PREFIX, of letters, digits and . _ - = only. "
            "Credentials and the endpoint go into the AWS_* variables: see docs/store.md."
        )
    return S3Path(location)


def client_options() -> dict[str, str]:
    """For obstore and Polars alike, which read the other AWS_* variables themselves."""
    if not any(all(map(os.environ.get, names)) for names in _CREDENTIALS):
        raise NoCredentials(
            "A store on S3 needs credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, "
            "and AWS_ENDPOINT_URL unless it is at Amazon."
        )
    # Given no region, Polars would ask Amazon for it.
    options = {"region": _first("AWS_REGION", "AWS_DEFAULT_REGION") or "us-east-1"}
    for name in (*_KEYS, "AWS_SESSION_TOKEN"):
        if value := _first(name):
            options[name.lower().removeprefix("aws_")] = value
    if endpoint := _first("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"):
        options |= {"endpoint": _checked(endpoint), "allow_http": str(endpoint.startswith("http:")).lower()}
    return options


def _first(*names: str) -> str | None:
    for name in filter(os.environ.get, names):
        if not re.fullmatch("[!-~]+", os.environ[name]):  # the client would panic, and print it
            raise UserError(f"{name} holds a space, a line break or a character that is not ASCII.")
        return os.environ[name]
    return None


def _checked(endpoint: str) -> str:
    try:
        if _ENDPOINT.fullmatch(endpoint) and urlsplit(endpoint).port != 0:
            return endpoint
    except ValueError:
        pass
    raise UserError("AWS_ENDPOINT_URL must be like https://HOST or http://HOST:PORT, with no password in it.")
