"""gpulens tells which GPU job is slow or about to die, why, what it costs and what to do."""

import os
from typing import TYPE_CHECKING

from gpulens_core.errors import UserError

if TYPE_CHECKING:
    from gpulens.tables import Tables

__all__ = ["UserError", "open"]


def open(store: str | os.PathLike[str]) -> "Tables":
    """The store's tables as lazy Polars frames: `.features`, `.findings` and so on.

    Raises `UserError` if there is no store there.
    """
    # Not at the top: the agent imports this package, and must stay free of Polars.
    from gpulens.tables import Tables
    from gpulens_core.store.layout import Store

    return Tables(Store.open(os.fspath(store)))
