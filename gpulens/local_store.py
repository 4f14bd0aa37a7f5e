"""A store that this process alone writes, with no broker."""

import itertools
from collections.abc import Collection

from gpulens_core.store.layout import Store


def open_alone(location: str) -> Store:
    """Refuse a store that is in use before anything starts. The pipeline then holds the lock."""
    store = Store.create(location)
    with store.single_process():
        return store


def unused_cluster(store: Store, stem: str, reserved: Collection[str] = ()) -> str:
    """Such as "demo", then "demo-2": two simulations must not lay their histories over the same nodes."""
    from gpulens_core.store.read import reading, scan

    with reading(store):
        taken = {*scan(store, "host_samples").select("cluster").unique().collect()["cluster"], *reserved}
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(name for name in names if name not in taken)
