"""The ledger added up by owner, with costs and fairness. Simulated and real figures are never added."""

from typing import NamedTuple

import polars as pl

from gpulens_planner.report.period import HOUR_S

GROUPINGS = ("user", "account", "namespace", "partition", "cluster")
PARTS = ("allocated", "used", "lost", "idle", "unmeasured")
J_PER_KWH = 3.6e6
_ALLOCATED, _WAITED = pl.col("allocated_gpu_h"), pl.col("waited_gpu_h")


class Prices(NamedTuple):
    gpu_h: float | None = None
    kwh: float | None = None


class Accounts(NamedTuple):
    """What `ledger.balanced`, `ledger.losses`, `ledger.waits` and `sampled.stretches` give."""

    entries: pl.DataFrame
    lost: pl.DataFrame
    waits: pl.DataFrame
    stretches: pl.DataFrame

    def only(self, *runs: pl.Expr) -> "Accounts":
        """Those of the runs that pass that filter."""
        entries = self.entries.filter(*runs)
        lost = self.lost.join(entries, on="id", how="semi")
        return self._replace(entries=entries, lost=lost, waits=self.waits.filter(*runs))


def by_group(accounts: Accounts, by: str, prices: Prices) -> pl.DataFrame:
    """A row for each value of that column of `jobs`, the largest first."""
    return (
        _sums(accounts, ["simulated", by], prices)
        .with_columns(share_pct=(100 * _ALLOCATED / _ALLOCATED.sum().over("simulated")).fill_nan(None))
        .sort("simulated", _ALLOCATED, by, descending=[False, True, False], nulls_last=True)
    )


def overall(accounts: Accounts, by: str, prices: Prices) -> pl.DataFrame:
    """A row for all that is real and one for all that is simulated, with the fairness among its groups."""
    served = pl.when(_WAITED.is_not_null()).then(_ALLOCATED / (_ALLOCATED + _WAITED)).fill_nan(None)
    fairness = (
        by_group(accounts, by, prices)
        .drop_nulls(by)
        .group_by("simulated")
        .agg(share_fairness=jain(_ALLOCATED), wait_fairness=jain(served))
    )
    return _sums(accounts, ["simulated"], prices).join(fairness, on="simulated", how="left").sort("simulated")


def jain(values: pl.Expr) -> pl.Expr:
    """1 when all are equal, and 1/n when one of n has everything. Null for fewer than two."""
    index = values.sum() ** 2 / (values.count() * (values**2).sum())
    return pl.when(values.count() > 1).then(index).fill_nan(None)


def _sums(accounts: Accounts, keys: list[str], prices: Prices) -> pl.DataFrame:
    energy, wait = pl.col("energy_j"), pl.col("wait_s")
    hours = accounts.entries.group_by(keys).agg(
        pl.len().alias("runs"),
        *((pl.col(f"{part}_s").sum() / HOUR_S).alias(f"{part}_gpu_h") for part in PARTS),
        energy_kwh=pl.when(energy.count() > 0).then(energy.sum() / J_PER_KWH),
    )
    waits = accounts.waits.group_by(keys).agg(
        waited_gpu_h=pl.col("waited_s").sum() / HOUR_S,
        wait_median_s=wait.median(),
        wait_p95_s=wait.quantile(0.95, "linear"),
    )
    causes = (
        accounts.lost.join(accounts.entries.select("id", *keys), on="id")
        .group_by(*keys, "kind")
        .agg(gpu_h=pl.col("lost_s").sum() / HOUR_S)
        .sort("gpu_h", "kind", descending=[True, False])
        .group_by(keys)
        .agg(lost_by_cause=pl.struct("kind", "gpu_h"))
    )
    gpu_price, energy_price = (pl.lit(price, pl.Float64) for price in prices)
    return (
        hours.join(waits, on=keys, how="full", coalesce=True, nulls_equal=True)
        .join(causes, on=keys, how="left", nulls_equal=True)
        .with_columns(pl.col("runs", *(f"{part}_gpu_h" for part in PARTS)).fill_null(0))
        .with_columns(
            pl.col("lost_by_cause").fill_null([]),
            gpu_cost=_ALLOCATED * gpu_price,
            lost_cost=pl.col("lost_gpu_h") * gpu_price,
            energy_cost=pl.col("energy_kwh") * energy_price,
        )
    )
