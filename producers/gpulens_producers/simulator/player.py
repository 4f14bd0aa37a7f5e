"""Feeds a simulator's messages to a transport, as fast as it takes them or at the pace of the clock."""

import threading
import time
from collections.abc import Callable

from gpulens_core import wire
from gpulens_core.errors import UserError
from gpulens_core.transport.base import Outgoing, Transport, TransportUnavailable
from gpulens_producers.simulator.simulator import Simulator

_PATIENCE_S = 60.0


class Player:
    """`worth_retrying` says whether a transport that is unavailable may yet take more."""

    def __init__(
        self, simulator: Simulator, transport: Transport, worth_retrying: Callable[[], bool]
    ) -> None:
        self._simulator = simulator
        self._transport = transport
        self._worth_retrying = worth_retrying

    def play(self, until_s: float, stop: threading.Event | None = None) -> None:
        while self._simulator.elapsed_s < until_s and not (stop and stop.is_set()):
            self._publish(self._simulator.tick(), self._simulator.rosters())

    def play_live(self, stop: threading.Event) -> None:
        """Send each tick once its time has passed."""
        simulator = self._simulator
        while not stop.wait(simulator.now_us / 1e6 + simulator.tick_s - time.time()):
            self._publish(simulator.tick(), simulator.rosters())

    def close(self) -> None:
        self._publish(self._simulator.closing_messages(), self._simulator.rosters(last=True))

    def _publish(self, messages: list[wire.Message], rosters: list[wire.Roster]) -> None:
        outgoing = [Outgoing(wire.encode(each), wire.node_key(each.cluster, each.node)) for each in messages]
        # With every node silent, nothing else would tell the pipeline that time passes.
        outgoing = outgoing or [Outgoing(wire.encode(wire.Tick()), partition=0)]
        outgoing += [Outgoing(wire.encode(each), wire.roster_key(each.cluster)) for each in rosters]
        deadline = time.monotonic() + _PATIENCE_S
        while True:
            try:
                return self._transport.publish("samples", outgoing)
            except TransportUnavailable as error:
                if not self._worth_retrying() or time.monotonic() > deadline:
                    raise UserError(f"Cannot send the simulated samples. {error}") from error
