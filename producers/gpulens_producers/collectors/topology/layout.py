"""A node's cards, with their slots and the NVLinks between them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gpulens_core.records import MAX_LABEL_CHARS, Subject
from gpulens_core.topology import GpuPlace
from gpulens_producers.collectors.nvml_reader.protocol import NVSWITCH
from gpulens_producers.collectors.topology.kernel import (
    Ids,
    Slot,
    read_memory_nodes,
    read_numa_nodes,
    read_slot,
)


class Card(NamedTuple):
    """A whole GPU, as the driver tells of it."""

    subject: Subject
    split: bool  # by MIG
    nvlinks: frozenset[str] | None  # their far ends: PCI addresses or NVSWITCH; None if unknown


class Seat(NamedTuple):
    card: Card
    slot: Slot
    peers: frozenset[str]  # the UUIDs that it reaches over NVLink
    peers_known: bool


class Layout(NamedTuple):
    seats: Mapping[str, Seat]  # by UUID
    numa_nodes: Mapping[int, Ids]  # with their CPUs
    memory_nodes: Ids = frozenset()

    def places(self) -> list[GpuPlace]:
        places = (_place(seat) for seat in self.seats.values())
        return sorted(places, key=lambda place: (place.gpu or 0, place.gpu_uuid))


def read_layout(sys: str, cards: Mapping[str, Card]) -> Layout:
    addresses = [card.subject.pci_bus_id for card in cards.values()]
    seats = {
        uuid: Seat(
            card,
            read_slot(sys, address) if (address := card.subject.pci_bus_id) else Slot(),
            frozenset(other for other in cards if other != uuid and _linked(card, cards[other])),
            _ends_are_known(card, addresses),
        )
        for uuid, card in cards.items()
    }
    return Layout(seats, read_numa_nodes(sys), read_memory_nodes(sys))


def _linked(one: Card, other: Card) -> bool:
    mine, theirs = one.nvlinks or (), other.nvlinks or ()
    bridged = other.subject.pci_bus_id in mine or one.subject.pci_bus_id in theirs
    return bridged or (NVSWITCH in mine and NVSWITCH in theirs)


def _ends_are_known(card: Card, addresses: Sequence[str | None]) -> bool:
    """In a virtual machine a link may name the host's address of its far end, which says nothing here."""
    return card.nvlinks is not None and card.nvlinks <= {NVSWITCH, *addresses}


def _place(seat: Seat) -> GpuPlace:
    subject, cpus = seat.card.subject, seat.slot.local_cpus
    return GpuPlace(
        gpu=subject.gpu,
        gpu_uuid=subject.gpu_uuid,
        pci_bus_id=subject.pci_bus_id,
        numa_node=seat.slot.numa_node,
        # A longer label would cost the whole message, and one that is cut short would be untrue.
        local_cpus=cpus if cpus and len(cpus) <= MAX_LABEL_CHARS else None,
        pcie_path=seat.slot.pcie_path,
        nvlink_peers=tuple(sorted(seat.peers)),
    )
