"""Settings that hold a secret, or say where it is: "env:NAME" or "file:PATH"."""

import os
from pathlib import Path

from gpulens_core.errors import UserError


def look_up(key: str, value: str | None) -> str | None:
    """What follows "env:" or "file:" is not shown either, since a shell may have put the secret there."""
    if value is None:
        return None
    source, _, where = value.partition(":")
    if source == "env" and not (value := os.environ.get(where, "")):
        raise UserError(f"the environment variable that `{key}` names is not set.")
    if source == "file":
        try:
            value = Path(where).expanduser().read_text(encoding="utf-8-sig")
        except (OSError, ValueError, RuntimeError) as error:
            reason = getattr(error, "strerror", None) or "not a text file"
            raise UserError(f"cannot read the file that `{key}` names: {reason}.") from None
    if not (value := value.strip()):
        raise UserError(f"its `{key}` is empty.")
    if not value.isprintable():
        raise UserError(f"its `{key}` must be one line of text.")
    return value
