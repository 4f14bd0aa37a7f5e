"""What actions need of a scheduler."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol


class SchedulerError(Exception):
    """It did not answer, or refused. What was asked of it may still happen."""

    def __init__(self, reason: str, fix: str | None) -> None:
        super().__init__(" ".join(filter(None, (f"{reason.rstrip('.')}.", fix))))


class NodeState(NamedTuple):
    name: str
    has_gpus: bool = True
    withheld: bool = False  # drained, cordoned or set down, by anyone
    unavailable: bool = False  # it takes no work, on purpose or not
    keeps_reason: bool = False  # to take it out now would hide why it is unavailable
    mark: str | None = None  # Slurm's reason, or gpulens's annotation
    mark_holds: bool = False  # it is withheld by whoever left the mark
    version: str | None = None

    def is_held_by(self, mark: str) -> bool:
        return self.mark_holds and self.mark == mark


Nodes = Mapping[str, NodeState]


class Scheduler(Protocol):
    """Each method raises only SchedulerError, and is given only nodes that `nodes` has just listed."""

    def nodes(self) -> Nodes: ...

    def take_out(self, node: NodeState, mark: str) -> None:
        """Running work goes on."""

    def put_back(self, node: NodeState) -> None: ...

    def unmark(self, node: NodeState) -> None:
        """Remove a mark that has outlasted its drain, and change nothing else."""
