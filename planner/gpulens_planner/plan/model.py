"""What a plan is made of. Times are seconds, and a period does not include its end."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

# Whole amounts by any name. "cpus" and "gpus" are in thousandths.
Resources: TypeAlias = Mapping[str, int]
Periods: TypeAlias = tuple[tuple[float, float], ...]  # which do not overlap

THOUSANDTHS = 1000
PLENTY = 2**90  # more than all jobs together can ask for
ALWAYS: Periods = ((-math.inf, math.inf),)


@dataclass(frozen=True, slots=True)
class Request:
    """A job that takes `each` on `node_count` different nodes."""

    each: Resources
    duration_s: float  # over 0
    node_count: int = 1
    among: frozenset[str] | None = None  # the nodes of the right partition and model; None for any
    shared: Resources = field(default_factory=dict)  # on no node, as a licence is: only limits count it
    owners: frozenset[str] = frozenset()  # its user and its group
    begin_s: float = -math.inf
    deadline_s: float = math.inf  # by which it must have ended


@dataclass(frozen=True)
class Reservation:
    """In its periods, its nodes run no jobs but its owners'."""

    name: str
    periods: Periods
    nodes: frozenset[str] | None = None  # None for all
    owners: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Limit:
    """In its periods, its owners' jobs together hold no more than `most`. With no owners, all jobs count."""

    name: str
    most: Resources
    periods: Periods = ALWAYS
    owners: frozenset[str] = frozenset()
    kind: Literal["limit", "licence"] = "limit"


class Slot(NamedTuple):
    start_s: float
    end_s: float
    nodes: tuple[str, ...]


class Obstacle(NamedTuple):
    """What a job waits for, or why it has no start."""

    kind: Literal["resource", "reservation", "limit", "licence", "nodes_out", "size", "begin", "deadline"]
    name: str | None = None
