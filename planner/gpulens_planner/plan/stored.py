"""A cluster's nodes and unfinished jobs, as the store has them."""

from datetime import datetime, timedelta
from typing import NamedTuple

import polars as pl

from gpulens_core.errors import UserError
from gpulens_core.scheduling import UNFINISHED
from gpulens_core.store.layout import Store
from gpulens_core.store.read import reading, scan
from gpulens_planner.plan.cluster import Cluster, Row
from gpulens_planner.report.stranded import HOLDS_FOR

_FRESH = timedelta(minutes=10)  # the poller tells of every node twice in that time


class Snapshot(NamedTuple):
    name: str
    as_of: datetime  # now or, if the store is stale, when it last heard of the cluster
    stale: bool
    cluster: Cluster
    jobs: list[Row]  # in order of submission

    @property
    def simulated(self) -> bool:
        return any(row["simulated"] for row in self.cluster.rows.values())


def read_snapshot(store: Store, name: str | None, now: datetime) -> Snapshot:
    with reading(store):
        nodes = scan(store, "nodes")
        heard = dict(nodes.group_by("cluster").agg(pl.max("ts")).collect(engine="streaming").iter_rows())
        name = _choose(sorted(heard), name, store)
        recent = nodes.filter(pl.col("ts") >= heard[name] - HOLDS_FOR, cluster=name)
        rows = recent.sort("ts").unique("node", keep="last").collect().to_dicts()
        live = pl.col("state").is_in(UNFINISHED) & ~pl.col("imported").fill_null(False)
        jobs = scan(store, "jobs").filter(live, cluster=name).collect()
    # Of ids that were given in one second, the shorter is the earlier.
    jobs = jobs.sort("submitted", pl.col("run_id").str.len_bytes(), "run_id")
    stale = abs(now - heard[name]) > _FRESH
    return Snapshot(name, heard[name] if stale else now, stale, Cluster([*rows]), [*jobs.to_dicts()])


def _choose(names: list[str], wanted: str | None, store: Store) -> str:
    if not names:
        raise UserError(
            f"The store at {store.root} knows no nodes. `gpulens poller` records them, and the queue."
        )
    if wanted in names or (wanted is None and len(names) == 1):
        return wanted or names[0]
    raise UserError(f"Name one of the store's clusters with --cluster: {', '.join(names)}.")
