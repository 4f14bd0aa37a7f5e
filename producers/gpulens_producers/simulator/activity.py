"""What jobs are doing at each moment: starting, working, waiting for data or for each other, saving."""

from dataclasses import dataclass

import numpy as np

from gpulens_producers.simulator.arrays import Drift, Floats, Mask
from gpulens_producers.simulator.jobs import Jobs

# The driver averages utilization over a fraction of a second, and power over a whole one.
_UTILIZATION_WINDOW_S = 0.2
_POWER_WINDOW_S = 1.0
_IMPORTING_SHARE = 0.5  # of start-up, before the model begins to load


@dataclass(frozen=True)
class Phases:
    """For each sample and GPU."""

    age_s: Floats
    loaded: Floats  # how much of the job's memory is allocated
    loading: Mask
    saving: Mask
    working: Mask


@dataclass(frozen=True)
class Activity:
    cycle: Floats  # per GPU: a cycle's length, against its kernels' time at the highest clock
    useful: Floats  # per GPU: the share of its busy time not spent spinning for slower peers
    # The share of time with kernels running, over three spans that end at each sample.
    busy_now: Floats
    busy_second: Floats
    busy_interval: Floats


def phases_at(jobs: Jobs, times_s: Floats) -> Phases:
    age_s = times_s[:, None] - jobs.started_s
    running_s = age_s - jobs.startup_s
    running = jobs.held & (running_s >= 0)
    every_s = jobs.traits["checkpoint_every_s"]
    saving = running & (np.fmod(running_s, every_s) > every_s - jobs.checkpoint_s)
    progress = (age_s / jobs.startup_s - _IMPORTING_SHARE) / (1 - _IMPORTING_SHARE)
    # Weights come first; activations and optimizer state arrive with the first two steps.
    loaded = 0.25 * progress.clip(0, 1) + 0.53 * running + 0.22 * (running_s > 2 * jobs.traits["cycle_s"])
    loading = jobs.held & ~running & (progress > 0)
    return Phases(age_s, loaded * jobs.held, loading, saving, running & ~saving)


class Pace:
    """A job's GPUs work in step, in cycles of kernels and a gap. The slowest GPU or loader sets the pace."""

    def __init__(self, jobs: Jobs, rng: np.random.Generator, interval_s: float, samples: int) -> None:
        self._jobs = jobs
        self._interval_s = interval_s
        self._offsets_s = interval_s * np.arange(1, samples + 1)[:, None]
        self._step_noise = Drift(rng, len(jobs.slots), 5, interval_s * samples)
        self._traffic = Drift(rng, len(jobs.slots), 40, interval_s * samples)
        self._cycles_done = jobs.slots.spread(rng.random(len(jobs.slots)))

    def step(self, phases: Phases, kernel_time: Floats, loader_time: Floats) -> Activity:
        """Both times are per cycle, against its kernels' time at the highest clock."""
        slots, traits = self._jobs.slots, self._jobs.traits
        slowest = slots.spread(slots.max(kernel_time))
        gap = 1 / np.maximum(traits["duty"], 1e-9) - 1
        gap *= np.exp(traits["burstiness"] * slots.spread(self._traffic.step()))
        # Batches are fetched ahead, so a loader costs nothing until it is slower than the GPUs.
        cycle = np.maximum(slowest + gap, slots.spread(slots.max(loader_time)))
        duty = slowest / cycle
        period_s = traits["cycle_s"] * cycle * np.exp(0.06 * slots.spread(self._step_noise.step()))
        cycles = self._cycles_done + self._offsets_s / period_s
        self._cycles_done = cycles[-1] % 1
        working = phases.working & (traits["duty"] > 0)
        until_now = _busy_cycles(cycles, duty)

        def busy(window_s: float) -> Floats:
            span = window_s / period_s
            share: Floats = (until_now - _busy_cycles(cycles - span, duty)) / span
            return np.where(working, share.clip(0, 1), 0.0)

        windows_s = (_UTILIZATION_WINDOW_S, _POWER_WINDOW_S, self._interval_s)
        return Activity(cycle, kernel_time / slowest, *map(busy, windows_s))


def _busy_cycles(cycles: Floats, duty: Floats) -> Floats:
    """The integral of a square wave."""
    whole = np.floor(cycles)
    busy: Floats = whole * duty + np.minimum(cycles - whole, duty)
    return busy
