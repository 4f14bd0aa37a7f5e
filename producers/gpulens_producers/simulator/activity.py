"""How fast jobs go, and how each GPU spends a cycle: computing, spinning for its peers, or idle."""

from dataclasses import dataclass

import numpy as np

from gpulens_producers.simulator.arrays import Drift, Floats
from gpulens_producers.simulator.jobs import Jobs
from gpulens_producers.simulator.phases import Phases

# The driver averages utilization over a fraction of a second, and power over a whole one.
_UTILIZATION_WINDOW_S = 0.2
_POWER_WINDOW_S = 1.0


@dataclass(frozen=True)
class Needs:
    """What each GPU needs for a cycle, against its kernels' time on a sound card at the highest clock."""

    kernels: Floats
    delay: Floats  # on the host, before its kernels can begin
    loader: Floats  # alongside them
    exchange: Floats  # with other nodes, beyond what the kernels hide


@dataclass(frozen=True)
class Activity:
    cycle: Floats  # per GPU, in the unit of Needs
    gap: Floats  # the part of it that the workload leaves idle of its own accord
    useful: Floats  # for each sample: the share of busy time not spent spinning for peers
    # The share of time with kernels running, over three spans that end at each sample.
    busy_now: Floats
    busy_second: Floats
    busy_interval: Floats


class Pace:
    """A job's GPUs work in step, in cycles of kernels and a gap. The slowest rank sets the pace."""

    def __init__(self, jobs: Jobs, rng: np.random.Generator, interval_s: float, samples: int) -> None:
        self._jobs = jobs
        self._interval_s = interval_s
        self._offsets_s = interval_s * np.arange(1, samples + 1)[:, None]
        self._step_noise = Drift(rng, len(jobs.slots), 5, interval_s * samples)
        self._traffic = Drift(rng, len(jobs.slots), 40, interval_s * samples)
        self._cycles_done = jobs.slots.spread(rng.random(len(jobs.slots)))

    def step(self, phases: Phases, needs: Needs) -> Activity:
        slots, traits = self._jobs.slots, self._jobs.traits
        together = slots.spread(slots.max(needs.kernels + needs.delay) + slots.max(needs.exchange))
        gap = 1 / np.maximum(traits["duty"], 1e-9) - 1
        gap *= np.exp(traits["burstiness"] * slots.spread(self._traffic.step()))
        # Batches are fetched ahead, so a loader costs nothing until it is slower than the GPUs.
        pause = np.maximum(gap, needs.loader - together)
        cycle = together + slots.spread(slots.max(pause))
        # A rank is idle only while it is itself held up. While another is, it spins in the collective.
        busy_time = cycle - pause - needs.delay
        duty = busy_time / cycle
        period_s = traits["cycle_s"] * cycle * np.exp(0.06 * slots.spread(self._step_noise.step()))
        cycles = self._cycles_done + self._offsets_s / period_s
        self._cycles_done = cycles[-1] % 1
        working = phases.working & (traits["duty"] > 0)
        until_now = _busy_cycles(cycles, duty)

        def busy(window_s: float) -> Floats:
            span = window_s / period_s
            share: Floats = (until_now - _busy_cycles(cycles - span, duty)) / span
            return np.where(working, share.clip(0, 1), phases.spinning)

        second = busy(_POWER_WINDOW_S)
        interval = second if self._interval_s == _POWER_WINDOW_S else busy(self._interval_s)
        useful = np.minimum(needs.kernels / busy_time, 1) * (phases.spinning == 0)
        return Activity(cycle, gap, useful, busy(_UTILIZATION_WINDOW_S), second, interval)


def _busy_cycles(cycles: Floats, duty: Floats) -> Floats:
    """The integral of a square wave."""
    whole = np.floor(cycles)
    busy: Floats = whole * duty + np.minimum(cycles - whole, duty)
    return busy
