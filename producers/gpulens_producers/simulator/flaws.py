"""What goes wrong with telemetry itself: impossible values, and messages that are lost, late or repeated."""

import heapq
import itertools
from collections.abc import Iterator

import numpy as np

from gpulens_core.wire import Message
from gpulens_producers.simulator.arrays import Floats

SKEW_S = 0.3  # the standard deviation of nodes' clocks
IMPOSSIBLE_SHARE = 2e-5  # of GPU samples
# As users of DCGM have reported them: its markers for "blank", and plain garbage.
IMPOSSIBLE = (
    *(("temperature_c", value) for value in (345, 82_505, 644_245_923, 4_278_190_080)),
    *(("utilization_pct", value) for value in (2619, 808_334_905, 4_294_967_295)),
    ("memory_temperature_c", 9_223_372_036_854_776_000),
    ("power_w", 140_737_488_355_328),
    ("sm_clock_mhz", 2_147_483_632),
    ("memory_used_bytes", 9_223_372_036_854_775_792),
    ("ecc_corrected_count", 9_223_372_036_854_775_792),
    ("ecc_uncorrected_count", 9_223_372_036_854_775_794),
)

LOST_SHARE = 0.002  # this and the next two are of messages
LATE_SHARE = 0.005
REPEATED_SHARE = 0.003
DELAY_S = (1.0, 20.0)  # of a late message or a repeat
OUTAGE_EVERY_S = 6 * 3600.0  # on each node
OUTAGE_S = (10.0, 30.0)


def garble(stack: Floats, names: list[str], rng: np.random.Generator) -> None:
    """`stack` has a layer of GPU samples for each name."""
    _, samples, gpus = stack.shape
    for _ in range(rng.poisson(IMPOSSIBLE_SHARE * samples * gpus)):
        name, value = IMPOSSIBLE[rng.integers(len(IMPOSSIBLE))]
        stack[names.index(name), rng.integers(samples), rng.integers(gpus)] = value


class Delivery:
    """The way from the agents to the broker. Events are never lost, so that each fault leaves a trace."""

    def __init__(self, skews_us: dict[str, int], rng: np.random.Generator, send_every_s: float) -> None:
        self._skews_us = skews_us
        self._rng = rng
        self._outage_share = send_every_s / OUTAGE_EVERY_S
        self._outages: dict[str, tuple[int, bool]] = {}  # by node: its end, and whether a spool bridges it
        self._under_way: list[tuple[int, int, Message]] = []
        self._order = itertools.count()

    def send(self, messages: list[Message]) -> None:
        for message, (outage, fate) in zip(
            messages, self._rng.random((len(messages), 2)).tolist(), strict=True
        ):
            sent_us = message.ts - self._skews_us[message.node]
            if outage < self._outage_share:
                self._outages[message.node] = (sent_us + self._draw_us(OUTAGE_S), self._rng.random() < 0.5)
            back_us, spooled = self._outages.get(message.node, (0, True))
            if not message.events and (fate < LOST_SHARE or (sent_us < back_us and not spooled)):
                continue
            arrivals_us = [max(sent_us, back_us)]
            if fate > 1 - LATE_SHARE:
                arrivals_us[0] += self._draw_us(DELAY_S)
            elif fate > 1 - LATE_SHARE - REPEATED_SHARE:
                arrivals_us.append(arrivals_us[0] + self._draw_us(DELAY_S))
            for arrival_us in arrivals_us:
                heapq.heappush(self._under_way, (arrival_us, next(self._order), message))

    def arrived(self, now_us: int) -> Iterator[tuple[int, Message]]:
        while self._under_way and self._under_way[0][0] <= now_us:
            arrival_us, _, message = heapq.heappop(self._under_way)
            yield arrival_us, message

    def _draw_us(self, span_s: tuple[float, float]) -> int:
        return round(1e6 * self._rng.uniform(*span_s))
