"""An amount of every resource at once, packed into one integer.

A replay compares amounts millions of times. Packed, they add and subtract as plain numbers, and
one subtraction compares them all: a resource that falls short borrows, which sets its top bit.
"""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

Amounts: TypeAlias = int

MOST_RESOURCES = 64
_BITS = 96
_ONE_RESOURCE = (1 << _BITS) - 1
_TOP_BITS = sum(1 << (_BITS * place - 1) for place in range(1, MOST_RESOURCES + 1))


def fits(need: Amounts, room: Amounts) -> bool:
    return need <= room and not (room - need) & _TOP_BITS


def pack(resources: Sequence[str], amounts: Mapping[str, int]) -> Amounts:
    return sum(amounts.get(name, 0) << _BITS * place for place, name in enumerate(resources))


def unpack(resources: Sequence[str], amounts: Amounts) -> dict[str, int]:
    """None of the amounts may be negative."""
    return {name: amounts >> _BITS * place & _ONE_RESOURCE for place, name in enumerate(resources)}
