"""What `gpulens.open` returns."""

import polars as pl

from gpulens_core.store.layout import Store
from gpulens_core.store.read import scan


class Tables:
    """A store's tables. Each use of an attribute gives the rows committed by that moment.

    Collect a frame within an hour (`grace_s`), after which compaction may have removed its files.
    """

    def __init__(self, store: Store) -> None:
        self._store = store

    def __repr__(self) -> str:
        return f"gpulens.open({str(self._store.root)!r})"

    @property
    def gpu_samples(self) -> pl.LazyFrame:
        """A row per GPU and sample."""
        return scan(self._store, "gpu_samples")

    @property
    def host_samples(self) -> pl.LazyFrame:
        """A row per node and sample."""
        return scan(self._store, "host_samples")

    @property
    def cgroup_samples(self) -> pl.LazyFrame:
        """A row per job, node and sample."""
        return scan(self._store, "cgroup_samples")

    @property
    def events(self) -> pl.LazyFrame:
        """Xids, OOM kills, reboots and the like."""
        return scan(self._store, "events")

    @property
    def features(self) -> pl.LazyFrame:
        """A row per GPU and window, with its host's and its job's figures."""
        return scan(self._store, "features")

    @property
    def gpu_hourly(self) -> pl.LazyFrame:
        """A row per hour, GPU and run, which outlives the features that it adds up."""
        return scan(self._store, "gpu_hourly")

    @property
    def findings(self) -> pl.LazyFrame:
        """A row per incident, at its latest revision."""
        return scan(self._store, "findings")

    @property
    def jobs(self) -> pl.LazyFrame:
        """A row per run of a job, at its latest revision."""
        return scan(self._store, "jobs")

    @property
    def nodes(self) -> pl.LazyFrame:
        """Each node's capacity and what the scheduler has allocated of it, over time."""
        return scan(self._store, "nodes")

    @property
    def topology(self) -> pl.LazyFrame:
        """Where each GPU sits in its node."""
        return scan(self._store, "topology")
