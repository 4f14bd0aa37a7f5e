"""What the commands that read a store share."""

from pathlib import Path
from typing import Any

from gpulens_core.errors import UserError
from gpulens_core.settings import load_settings
from gpulens_core.store.layout import Store
from gpulens_core.store.read import read


def open_store(store: str | None, config: Path | None) -> Store:
    return Store.open(load_settings(config, {"store": store}).store)


def find(store: Store, finding_id: str) -> dict[str, Any]:
    for finding in read(store, "findings").iter_rows(named=True):
        if finding["id"] == finding_id:
            return finding
    raise UserError(f"No finding in {store.root} has the id {finding_id!r}. `gpulens findings` lists them.")
