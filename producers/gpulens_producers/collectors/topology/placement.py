"""How well jobs sit in a layout. What is unknown, or could not have been better, gives no figure."""

from collections.abc import Collection, Sequence
from itertools import combinations
from typing import NamedTuple

from gpulens_core.topology import Scatter
from gpulens_producers.collectors.nvml_reader.protocol import NVSWITCH
from gpulens_producers.collectors.system import known
from gpulens_producers.collectors.topology.kernel import Binding, Ids
from gpulens_producers.collectors.topology.layout import Layout


class Use(NamedTuple):
    """A run's hold on a GPU or a MIG slice."""

    run_id: str
    card: str  # a UUID
    binding: Binding | None  # of the run's main process there


def measure(layout: Layout, uses: Sequence[Use]) -> list[dict[str, float]]:
    """The metrics of each use."""
    whole = [use for use in uses if not layout.seats[use.card].card.split]
    scatters = {
        run: scatter(layout, {use.card for use in whole if use.run_id == run})
        for run in {use.run_id for use in whole}
    }
    return [
        _remoteness(layout, use, uses) | known(scatter_level=scatters[use.run_id] if use in whole else None)
        for use in uses
    ]


def _remoteness(layout: Layout, use: Use, uses: Sequence[Use]) -> dict[str, float]:
    socket, binding = layout.seats[use.card].slot.socket, use.binding
    if not socket or binding is None or _is_crowded_out(layout, binding.cpus, socket, uses):
        return {}
    # One process that drives GPUs of several sockets is far from some of them wherever it sits.
    if any(layout.seats[other.card].slot.socket != socket for other in uses if other.binding == binding):
        return {}
    every_cpu = frozenset[int]().union(*layout.numa_nodes.values())
    every_node = layout.memory_nodes.intersection(layout.numa_nodes)
    near_nodes = frozenset(node for node in every_node if layout.numa_nodes[node] & socket)
    return known(
        remote_cpu_pct=_remote_pct(binding.cpus, socket, every_cpu),
        remote_memory_pct=_remote_pct(binding.memory_nodes, near_nodes, every_node),
    )


def _remote_pct(allowed: Ids, near: Ids, every: Ids) -> float | None:
    allowed &= every  # a process may be allowed CPUs that are offline, or were never there
    if not allowed or not near or allowed == every:
        return None
    return 100 * len(allowed - near) / len(allowed)


def _is_crowded_out(layout: Layout, cpus: Ids, socket: Ids, uses: Sequence[Use]) -> bool:
    """Where all the GPUs hang off one socket, its CPUs run out, and some jobs must take another's."""
    if cpus & socket or any(seat.slot.socket != socket for seat in layout.seats.values()):
        return False
    taken = (use.binding.cpus for use in uses if use.binding and use.binding.cpus <= socket)
    return len(socket.difference(*taken)) < len(cpus)


def scatter(layout: Layout, held: Collection[str]) -> Scatter | None:
    """How the cards that one run holds compare with the best set of as many that the node has."""
    models = {layout.seats[uuid].card.subject.gpu_model for uuid in held}
    alike = {
        uuid: seat
        for uuid, seat in layout.seats.items()
        if seat.card.subject.gpu_model in models and not seat.card.split
    }
    if len(held) < 2 or not all(seat.peers_known for seat in alike.values()):
        return None
    islands = len(_island_sizes(layout, held))
    if islands == 1:
        return Scatter.NONE
    # Behind a switch every GPU reaches every other, unless its links have failed: no placement mends that.
    if any(NVSWITCH in (seat.card.nvlinks or ()) for seat in alike.values()):
        return None
    if _has_set(layout, alike, len(held), islands - 1):
        return Scatter.NO_NVLINK
    sockets = {seat.slot.socket for seat in alike.values()}
    if not all(sockets):
        return None
    for fewer in combinations(sockets, len({alike[uuid].slot.socket for uuid in held}) - 1):
        if _has_set(layout, [uuid for uuid in alike if alike[uuid].slot.socket in fewer], len(held), islands):
            return Scatter.SOCKETS
    return Scatter.NONE


def _has_set(layout: Layout, among: Collection[str], size: int, most_islands: int) -> bool:
    """An island has a connected part of every smaller size, so it is enough to add up the largest ones."""
    return sum(sorted(_island_sizes(layout, among), reverse=True)[:most_islands]) >= size


def _island_sizes(layout: Layout, cards: Collection[str]) -> list[int]:
    """The sizes of the groups within which these cards reach each other over NVLink."""
    islands: list[set[str]] = []
    for uuid in cards:
        touched = [island for island in islands if island & layout.seats[uuid].peers]
        islands = [island for island in islands if island not in touched] + [{uuid}.union(*touched)]
    return [len(island) for island in islands]
