"""Runs the parts of the model in order, a tick at a time."""

from collections.abc import Iterator

import numpy as np

from gpulens_core.records import EventKind
from gpulens_core.wire import Message
from gpulens_producers.simulator.activity import Pace, phases_at
from gpulens_producers.simulator.gpus import Gpus
from gpulens_producers.simulator.hosts import Hosts
from gpulens_producers.simulator.injection import Injector
from gpulens_producers.simulator.jobs import Jobs
from gpulens_producers.simulator.layout import Layout
from gpulens_producers.simulator.reporting import Agents
from gpulens_producers.simulator.scenario import Scenario, Truth

_SEND_INTERVAL_S = 5.0


class Simulator:
    """A cluster whose time passes only when asked to. Jobs and faults begin and end between ticks.

    >>> from gpulens_producers.simulator import Fault
    >>> simulator = Simulator(Scenario(gpus=16, faults=(Fault("thermal_throttling", start_s=30),)))
    >>> len(list(simulator.messages(60)))
    24
    >>> [(truth.kind, truth.start.second, truth.end) for truth in simulator.truth]
    [('thermal_throttling', 30, None)]
    """

    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario
        interval_s = scenario.interval_s
        samples = max(1, round(_SEND_INTERVAL_S / interval_s))
        self.tick_s = samples * interval_s
        self._offsets_s = interval_s * np.arange(samples, dtype=float)
        self._ticks = 0
        # A stream for each part, so that a change to one leaves the others' draws alone.
        streams = np.random.default_rng(scenario.seed).spawn(6)
        layout = Layout(scenario, streams[0])
        self._jobs = jobs = Jobs(layout, streams[1])
        self._injector = Injector(scenario, layout, jobs)
        self._pace = Pace(jobs, streams[2], interval_s, samples)
        self._gpus = Gpus(layout, jobs, streams[3], interval_s, samples)
        self._hosts = Hosts(layout, jobs, streams[4], interval_s, samples)
        self._agents = Agents(scenario, layout, jobs, streams[5], samples)

    @property
    def elapsed_s(self) -> float:
        return round(self._ticks * self.tick_s, 6)

    @property
    def now_us(self) -> int:
        return self.scenario.micros(self.elapsed_s)

    @property
    def truth(self) -> list[Truth]:
        """The faults that have begun so far."""
        return list(self._injector.truth)

    def messages(self, seconds: float) -> Iterator[Message]:
        """The next `seconds`, rounded up to whole ticks, in time order."""
        end_s = self.elapsed_s + seconds
        while self.elapsed_s < end_s:
            yield from self.tick()

    def arrivals(self, seconds: float) -> Iterator[tuple[int, Message]]:
        """What reaches the broker in the next `seconds`, in that order, each with its time in microseconds."""
        return ((message.ts, message) for message in self.messages(seconds))

    def tick(self) -> list[Message]:
        """The next `tick_s` seconds: a message from each node whose agent is running."""
        now_s, levels = self.elapsed_s, self._injector.levels
        events = self._injector.advance(now_s, self._gpus.out_of_memory, self._hosts.out_of_memory)
        for node, logged in events.items():
            self._hosts.oom_kills[node] += sum(event.kind == EventKind.OOM_KILL for event in logged)
        self._jobs.advance(now_s)

        times_s = now_s + self._offsets_s
        phases = phases_at(self._jobs, times_s)
        loaders = self._hosts.loaders(levels)
        activity = self._pace.step(phases, self._gpus.kernel_time(levels), loaders.total)
        gpus = self._gpus.step(phases, activity, levels)
        hosts, cgroups = self._hosts.step(phases, activity, loaders, levels)
        if not self.scenario.clock_flags:
            del gpus["clock_reasons"]

        self._ticks += 1
        tables = {"gpu_samples": gpus, "host_samples": hosts, "cgroup_samples": cgroups}
        return self._agents.report(times_s, self.elapsed_s, tables, events, levels)

    def closing_messages(self) -> list[Message]:
        """What the agents send at a clean shutdown, so that the silence after the end is no gap."""
        return self._agents.close(self.elapsed_s)
