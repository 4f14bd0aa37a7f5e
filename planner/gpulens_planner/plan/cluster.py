"""A cluster's nodes as the store last saw them, and how a job's totals spread over them."""

import math
from collections.abc import Mapping
from typing import Any

from gpulens_planner.fragmentation import is_wanted
from gpulens_planner.plan.model import PLENTY, THOUSANDTHS, Resources

Row = Mapping[str, Any]

_UNITS = {"gpus": THOUSANDTHS, "cpus": THOUSANDTHS, "memory_bytes": 1}


def resources(
    gpus: float | None, cpus: float | None, memory_bytes: float | None, unknown: int = 0
) -> Resources:
    return {
        name: unknown if amount is None else round(amount * unit)
        for (name, unit), amount in zip(_UNITS.items(), (gpus, cpus, memory_bytes), strict=True)
    }


class Cluster:
    def __init__(self, rows: list[Row]) -> None:
        """From a row of `nodes` for each. What is unknown of a node stops no job."""
        self.rows = {row["node"]: row for row in rows}
        self.capacity = {
            node: resources(row["gpus"] or 0, row["cpus"], row["memory_bytes"], PLENTY)
            for node, row in self.rows.items()
        }
        self._kinds: dict[tuple[object, ...], list[str]] = {}
        for node, row in self.rows.items():
            kind = (row["gpu_model"], *(row["partitions"] or ()), *self.capacity[node].values())
            self._kinds.setdefault(kind, []).append(node)

    def allocated(self, node: str) -> Resources:
        row = self.rows[node]
        return resources(row["gpus_allocated"], row["cpus_allocated"], row["memory_allocated_bytes"])

    def among(self, partitions: str | None, models: str | None) -> frozenset[str]:
        """The nodes in any of these partitions with any of these GPUs. Commas part the names."""
        return frozenset().union(
            *(nodes for nodes in self._kinds.values() if _suits(self.rows[nodes[0]], partitions, models))
        )

    def spread(
        self, total: Resources, each: Resources, among: frozenset[str], counts: range
    ) -> tuple[int, Resources]:
        """The first of the counts of nodes that can hold the job in equal parts, and one part.

        `each` is asked of every node, on top of its part of `total`.
        """
        kinds = [(self.capacity[nodes[0]], len(nodes)) for nodes in self._kinds.values() if nodes[0] in among]

        def part(count: int) -> Resources:
            return {
                name: _part(total[name], count, unit) + each.get(name, 0) for name, unit in _UNITS.items()
            }

        def holds(count: int) -> bool:
            need = part(count).items()
            return (
                sum(many for has, many in kinds if all(has[name] >= amount for name, amount in need)) >= count
            )

        count = next(filter(holds, counts[: len(among)]), counts[0])
        return count, part(count)


def _part(total: int, count: int, unit: int) -> int:
    """Whole GPUs and CPUs stay whole."""
    step = 1 if total % unit else unit
    return math.ceil(total / step / count) * step


def _suits(node: Row, partitions: str | None, models: str | None) -> bool:
    if partitions and node["partitions"] and set(partitions.split(",")).isdisjoint(node["partitions"]):
        return False
    return is_wanted(node["gpu_model"], models.split(",") if models else None)
