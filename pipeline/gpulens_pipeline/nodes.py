"""What the intake remembers about a node between its messages."""

from bisect import bisect_right
from typing import Literal

import msgspec

from gpulens_core.records import Event

MAX_RUNS = 8
MAX_HOLES = 256


class AgentRun(msgspec.Struct):
    # The sequence numbers seen, as the edges of half-open ranges: [0, 5, 7, 9] is 0-4, 7 and 8.
    edges: list[int] = []
    dropped_samples: int = 0

    def admit(self, sequence: int) -> Literal["next", "straggler", "repeat"]:
        """Note a sequence number, and say how it stands to those before it."""
        position = bisect_right(self.edges, sequence)
        if position % 2:
            return "repeat"
        newest = position == len(self.edges)
        self.edges = sorted(set(self.edges) ^ {sequence, sequence + 1})
        if len(self.edges) > 2 * (MAX_HOLES + 1):
            del self.edges[1:3]  # the oldest hole is surely samples that the agent dropped
        return "next" if newest else "straggler"


class Node(msgspec.Struct):
    cluster: str
    name: str
    status: Literal["live", "silent", "stopped", "forgotten"] = "live"
    clock_us: int = 0  # its own clock at its last message
    spacing_us: int = 0  # between its last two messages
    arrived_us: int = 0
    heard_us: int = 0  # the listening time at its last message
    simulated: bool = False
    boot_id: str | None = None
    runs: dict[str, AgentRun] = {}
    failures: list[Event] = []  # collectors that have failed, and are not yet reported as silent

    def run(self, name: str) -> AgentRun:
        """That run's record. The least recently heard make way for new ones."""
        self.runs[name] = self.runs.pop(name, AgentRun())
        if len(self.runs) > MAX_RUNS:
            del self.runs[next(iter(self.runs))]
        return self.runs[name]
