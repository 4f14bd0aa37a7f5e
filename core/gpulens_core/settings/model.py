"""What all sections of the settings share."""

from typing import Annotated

import msgspec

Positive = Annotated[float, msgspec.Meta(gt=0, le=1e9)]
Percent = Annotated[float, msgspec.Meta(ge=0, le=100)]


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A table of the TOML file. An unknown key is an error."""
