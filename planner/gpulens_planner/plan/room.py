"""Where and when a job fits: a timeline for each node, and one for each limit."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from gpulens_planner.plan.model import PLENTY, Limit, Obstacle, Request, Reservation, Resources, Slot
from gpulens_planner.plan.timeline import Probe, Timeline
from gpulens_planner.replay.amounts import Amounts, pack

# Being out of service and each reservation are resources of a node too. It has none of them, and a
# closure overdraws one, which stops just the jobs that watch it.
_OUT = "(out)"


class Charge(NamedTuple):
    """What a job takes under a limit."""

    limit: Limit
    line: Timeline
    total: Amounts
    probe: Probe


class Demand(NamedTuple):
    """A request, worked out once for this cluster."""

    request: Request
    each: Amounts
    probe: Probe
    nodes: tuple[str, ...]  # that could hold it, the best first
    charges: tuple[Charge, ...]


class Room:
    def __init__(
        self, nodes: Mapping[str, Resources], reservations: Sequence[Reservation], limits: Sequence[Limit]
    ) -> None:
        self._reservations = {f"(reservation {number})": each for number, each in enumerate(reservations)}
        self._names = [*sorted({name for has in nodes.values() for name in has}), _OUT, *self._reservations]
        # Small nodes fill first, which keeps GPUs and large nodes for the jobs that need them.
        ranked = sorted(nodes, key=lambda node: (*_size(nodes[node]), node))
        self._capacity = {node: pack(self._names, nodes[node]) for node in ranked}
        self._lines = {node: Timeline(has) for node, has in self._capacity.items()}
        self._limits = [(limit, _limit_line(limit)) for limit in limits]
        for name, reservation in self._reservations.items():
            closed = pack(self._names, {name: -1})
            for node in nodes.keys() if reservation.nodes is None else reservation.nodes & nodes.keys():
                for period in reservation.periods:
                    self._lines[node].add(*period, closed)

    def demand(self, request: Request, total: Resources | None = None) -> Demand:
        """`total` is what it holds over all its nodes, if not `each` on each."""
        wanted = [name for name, amount in request.each.items() if amount]
        shut = [name for name, each in self._reservations.items() if each.owners.isdisjoint(request.owners)]
        each = pack(self._names, request.each)
        probe = Probe.of(self._names, each, [*wanted, _OUT, *shut])
        nodes = tuple(
            node
            for node, has in (self._capacity.items() if set(wanted) <= set(self._names) else ())
            if (request.among is None or node in request.among) and probe.passes(has)
        )
        total = total or {name: request.each[name] * request.node_count for name in wanted}
        return Demand(request, each, probe, nodes, self._charges(request.owners, {**total, **request.shared}))

    def _charges(self, owners: frozenset[str], total: Resources) -> tuple[Charge, ...]:
        charges = []
        for limit, line in self._limits:
            names = list(limit.most)
            if (not limit.owners or limit.owners & owners) and (amounts := pack(names, total)):
                charges.append(
                    Charge(limit, line, amounts, Probe.of(names, amounts, filter(total.get, names)))
                )
        return tuple(charges)

    def earliest(self, demand: Demand, start_s: float, before_s: float = math.inf) -> Slot | None:
        """Each node offers its first start. None sooner than the last of the best offers can do, so the
        earlier ones, and the limits, are asked again from there until all agree."""
        request, _, probe, nodes, charges = demand
        count, duration_s, lines = request.node_count, request.duration_s, self._lines
        if len(nodes) < count:
            return None
        offers = [(-math.inf, rank) for rank in range(len(nodes))]
        while start_s < before_s:
            asked_s = start_s
            for charge in charges:
                start_s = charge.line.earliest(charge.probe, duration_s, start_s, before_s)
            outdated = bisect_left(offers, (start_s,))
            offers[:outdated] = [
                (lines[nodes[rank]].earliest(probe, duration_s, start_s, before_s), rank)
                for _, rank in offers[:outdated]
            ]
            offers.sort()
            start_s = offers[count - 1][0]
            if start_s == asked_s:
                return Slot(start_s, start_s + duration_s, tuple([nodes[rank] for _, rank in offers[:count]]))
        return None

    def change(self, demand: Demand, slot: Slot, sign: int, shares: Sequence[Amounts] = ()) -> None:
        """Takes the slot for -1, and gives it back for 1. `shares` are by node, where they are unequal."""
        start_s, end_s, nodes = slot
        for place, node in enumerate(nodes):
            self._lines[node].add(start_s, end_s, sign * (shares[place] if shares else demand.each))
        for charge in demand.charges:
            charge.line.add(start_s, end_s, sign * charge.total)

    def packed(self, amounts: Resources) -> Amounts:
        return pack(self._names, amounts)

    def set_out(self, node: str, since_s: float, out: bool) -> None:
        self._lines[node].add(since_s, math.inf, pack(self._names, {_OUT: -1 if out else 1}))

    def obstacles(self, demand: Demand, nodes: Collection[str], time_s: float) -> list[Obstacle]:
        """What stands in the job's way just before that time."""
        short = Counter(
            name
            for node in nodes
            for name in demand.probe.short(self._names, self._lines[node].just_before(time_s))
        )
        full = (each for each in demand.charges if not each.probe.passes(each.line.just_before(time_s)))
        return [*(self._obstacle(name) for name, _ in short.most_common()), *limits_of(full)]

    def _obstacle(self, name: str) -> Obstacle:
        if name in self._reservations:
            return Obstacle("reservation", self._reservations[name].name)
        return Obstacle("nodes_out") if name == _OUT else Obstacle("resource", name)


def limits_of(charges: Iterable[Charge]) -> list[Obstacle]:
    return [Obstacle(charge.limit.kind, charge.limit.name) for charge in charges]


def _size(has: Resources) -> list[int]:
    return [has.get(name, 0) for name in ("gpus", "cpus", "memory_bytes")]


def _limit_line(limit: Limit) -> Timeline:
    names = list(limit.most)
    plenty = pack(names, dict.fromkeys(names, PLENTY))
    line = Timeline(plenty)
    for period in limit.periods:
        line.add(*period, pack(names, limit.most) - plenty)
    return line
