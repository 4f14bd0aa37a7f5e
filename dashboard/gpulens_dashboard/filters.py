"""The filters, as an address spells them and as Polars expressions."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Self

import polars as pl

from gpulens_core.errors import UserError
from gpulens_core.findings import KINDS, SEVERITIES


@dataclass(frozen=True)
class Filters:
    """Each field is a parameter of the address. `since`, `until` and `severity` mean what the flags do."""

    since: str | None = None
    until: str | None = None
    cluster: str | None = None
    user: str | None = None
    kind: tuple[str, ...] = ()
    severity: str | None = None
    tz: str | None = None

    @classmethod
    def parse(cls, query: Mapping[str, Sequence[str]]) -> Self:
        def last(name: str) -> str | None:
            return next(filter(None, reversed(query.get(name, ()))), None)

        kinds = tuple(dict.fromkeys(filter(None, query.get("kind", ()))))
        for kind in kinds:
            _check("kind", kind, KINDS)
        if severity := last("severity"):
            _check("severity", severity, SEVERITIES)
        return cls(last("since"), last("until"), last("cluster"), last("user"), kinds, severity, last("tz"))

    def query(self) -> dict[str, str | tuple[str, ...]]:
        return {name: value for name, value in asdict(self).items() if value}

    def in_cluster(self) -> pl.Expr:
        return pl.col("cluster") == self.cluster if self.cluster else pl.lit(True)

    def of_user(self) -> pl.Expr:
        return pl.col("user") == self.user if self.user else pl.lit(True)

    def of_kind(self) -> pl.Expr:
        return pl.col("kind").is_in(self.kind) if self.kind else pl.lit(True)

    def as_severe(self) -> pl.Expr:
        if not self.severity:
            return pl.lit(True)
        return pl.col("severity").is_in(SEVERITIES[SEVERITIES.index(self.severity) :])


def _check(name: str, value: str, known: Sequence[str]) -> None:
    if value not in known:
        raise UserError(f"The address has {name}={value}, which is none of {', '.join(known)}.")
