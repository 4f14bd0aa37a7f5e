"""A cluster's nodes as the store last saw them, and how jobs' totals spread over them."""

from collections import Counter
from collections.abc import Iterator, Mapping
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

    def among(self, partitions: str | None, models: str | None) -> frozenset[str]:
        """The nodes in any of these partitions with any of these GPUs. Commas part the names."""
        return frozenset().union(
            *(nodes for nodes in self._kinds.values() if _suits(self.rows[nodes[0]], partitions, models))
        )

    def spreads(
        self, total: Resources, each: Resources, among: frozenset[str], counts: range, task_cpus: int = 1
    ) -> Iterator[tuple[int, Resources]]:
        """Counts of nodes that can hold the job in equal parts, each with its part: the fewest, and each
        further one that lets smaller nodes in. If none can, the first count.

        `each` is asked of every node, on top of its part of `total`.
        """
        kinds = [(self.capacity[nodes[0]], len(nodes)) for nodes in self._kinds.values() if nodes[0] in among]
        units = _UNITS | {"cpus": task_cpus * THOUSANDTHS}

        def part(count: int) -> Resources:
            return {name: _part(total[name], count, unit) + each.get(name, 0) for name, unit in units.items()}

        most_able = 0
        for count in counts[: len(among)]:
            need = part(count)
            able = sum(many for has, many in kinds if all(has[name] >= need[name] for name in need))
            if able >= count and able > most_able:
                most_able = able
                yield count, need
        if not most_able:
            yield counts[0], part(counts[0])

    def shares(self, running: list[Row]) -> tuple[list[dict[str, Resources]], dict[str, Resources]]:
        """What each job holds on each of its nodes, and what is handed out there beyond that.

        Only a job's total is recorded, so jobs on several nodes divide what the others leave of a node's.
        """
        left = {node: Counter(_allocated(row)) for node, row in self.rows.items()}
        even = {node: Counter[str]() for node in self.rows}
        places = [[node for node in row["nodes"] or () if node in left] for row in running]
        parts = [
            {name: amount // len(row["nodes"] or [0]) for name, amount in total_of(row).items()}
            for row in running
        ]
        for part, nodes in zip(parts, places, strict=True):
            for node in nodes:
                (even[node].update if len(nodes) > 1 else left[node].subtract)(part)

        def scaled(part: Resources, node: str) -> Resources:
            known = +left[node]
            return {
                name: amount * known[name] // even[node][name] if amount and known[name] else amount
                for name, amount in part.items()
            }

        shares = [
            {node: scaled(part, node) if len(nodes) > 1 else part for node in nodes}
            for part, nodes in zip(parts, places, strict=True)
        ]
        rest = {node: {name: n for name, n in (+left[node]).items() if not even[node][name]} for node in left}
        return shares, {node: amounts for node, amounts in rest.items() if amounts}


def total_of(job: Row) -> Resources:
    return resources(job["gpus"], job["cpus"], job["memory_requested_bytes"])


def _allocated(node: Row) -> Resources:
    return resources(node["gpus_allocated"], node["cpus_allocated"], node["memory_allocated_bytes"])


def _part(total: int, count: int, unit: int) -> int:
    """Whole GPUs, CPUs and tasks stay whole."""
    step = 1 if total % unit else unit
    return -(-total // (step * count)) * step


def _suits(node: Row, partitions: str | None, models: str | None) -> bool:
    if partitions and node["partitions"] and set(partitions.split(",")).isdisjoint(node["partitions"]):
        return False
    return is_wanted(node["gpu_model"], models.split(",") if models else None)
