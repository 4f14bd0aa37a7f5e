"""Runs the parts of the model in order, a tick at a time."""

from collections.abc import Iterator

import numpy as np

from gpulens_core.records import Event, EventKind
from gpulens_core.wire import Message, Roster
from gpulens_producers.simulator.activity import Activity, Needs, Pace
from gpulens_producers.simulator.arrays import Floats
from gpulens_producers.simulator.books import Books, Use
from gpulens_producers.simulator.flaws import Delivery
from gpulens_producers.simulator.gpus import Gpus
from gpulens_producers.simulator.health import Health
from gpulens_producers.simulator.hosts import Hosts
from gpulens_producers.simulator.injection import Injector
from gpulens_producers.simulator.jobs import Jobs
from gpulens_producers.simulator.layout import Layout
from gpulens_producers.simulator.network import Network
from gpulens_producers.simulator.phases import Phases, phases_at
from gpulens_producers.simulator.polling import Poller
from gpulens_producers.simulator.reporting import Agents
from gpulens_producers.simulator.scenario import GPUS_PER_NODE, Scenario, Truth
from gpulens_producers.simulator.truth import Ledger

_SEND_INTERVAL_S = 5.0
# A tick has a fixed cost, so where samples are further apart than messages it covers several.
_LONGEST_TICK_S = 30.0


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
        sent = max(1, round(_SEND_INTERVAL_S / interval_s))
        samples = max(1, int(_LONGEST_TICK_S / interval_s)) if interval_s > _SEND_INTERVAL_S else sent
        self.tick_s = samples * interval_s
        self._offsets_s = interval_s * np.arange(samples, dtype=float)
        self._ticks = 0
        # A stream for each part, so that a change to one leaves the others' draws alone.
        streams = np.random.default_rng(scenario.seed).spawn(11)
        layout = Layout(scenario, streams[0])
        self._jobs = jobs = Jobs(layout, streams[1], scenario.submissions)
        self._ledger = Ledger(scenario, layout, jobs)
        self._injector = Injector(scenario, layout, jobs, self._ledger)
        self._pace = Pace(jobs, streams[2], interval_s, samples)
        self._gpus = Gpus(scenario, layout, jobs, streams[3], samples)
        self._hosts = Hosts(layout, jobs, streams[4], interval_s, samples)
        self._agents = Agents(scenario, layout, jobs, streams[5], sent)
        self._network = Network(layout, jobs, streams[6], self.tick_s)
        self._health = Health(scenario.gpus, streams[7], interval_s)
        self._delivery = Delivery(self._agents.skews_us, streams[8], sent * interval_s)
        self._books = Books(scenario, layout, jobs, streams[9])
        self._poller = Poller(scenario, layout, self._books, streams[10])
        self._misplaces = any(fault.kind == "misplacement" for fault in scenario.faults)

    @property
    def elapsed_s(self) -> float:
        return round(self._ticks * self.tick_s, 6)

    @property
    def now_us(self) -> int:
        return self.scenario.micros(self.elapsed_s)

    @property
    def truth(self) -> list[Truth]:
        """The faults that have begun so far."""
        return self._ledger.truth

    @property
    def use(self) -> dict[str, Use]:
        """What each user's jobs have truly held and drawn since the start."""
        return self._books.use(self.elapsed_s)

    def rosters(self, *, last: bool = False) -> list[Roster]:
        """What the cluster's poller sends now: nothing between two surveys, unless this is the `last`."""
        return self._poller.rosters(self.elapsed_s, self._injector.levels, last=last)

    def messages(self, seconds: float) -> Iterator[Message]:
        """The next `seconds`, rounded up to whole ticks, in time order."""
        end_s = self.elapsed_s + seconds
        while self.elapsed_s < end_s:
            yield from self.tick()

    def arrivals(self, seconds: float) -> Iterator[tuple[int, Message]]:
        """In place of `messages`: what reaches the broker, in order, each with its time in microseconds."""
        end_s = self.elapsed_s + seconds
        while self.elapsed_s < end_s:
            if self.scenario.imperfect:
                self._delivery.send(self.tick())
                yield from self._delivery.arrived(self.now_us)
            else:
                yield from ((message.ts, message) for message in self.tick())

    def tick(self) -> list[Message]:
        """The next `tick_s` seconds, from each node whose agent is running."""
        now_s, levels = self.elapsed_s, self._injector.levels
        events = self._injector.advance(now_s, self._gpus.out_of_memory, self._hosts.out_of_memory)
        self._count(events)
        self._jobs.advance(now_s)
        self._books.take_changes()

        times_s = now_s + self._offsets_s
        phases = phases_at(self._jobs, times_s, levels)
        loaders = self._hosts.loaders(levels)
        kernels, sound_kernels = self._gpus.kernel_time(levels), self._gpus.sound_kernel_time()
        delay = sound_kernels * np.maximum(levels["late_rank"] - 1, 0) + self._health.copy_delay(levels)
        activity = self._pace.step(
            phases, Needs(kernels, delay, loaders.total, self._network.exchange_time(levels))
        )
        gpus = self._gpus.step(self.now_us, phases, activity, levels)
        gpus |= self._health.step(phases.attached, activity.busy_interval * activity.useful, levels)
        hosts, cgroups = self._hosts.step(phases, activity, loaders, levels)
        hosts |= self._network.step(phases, activity, levels, hosts)
        self._books.meter(np.sum(gpus["power_w"], axis=0) * self.scenario.interval_s)
        if self._misplaces:
            gpus["remote_cpu_pct"] = np.where(levels["far_cpus"] > 0, levels["far_cpus"], np.nan)
        if not self.scenario.clock_flags:
            del gpus["clock_reasons"]
        if self._injector.active:
            lost_share = self._lost_share(phases, activity, sound_kernels)
            for case in self._injector.active:
                self._ledger.charge(case, times_s, lost_share, self._gpus.flagged)

        self._ticks += 1
        tables = {"gpu_samples": gpus, "host_samples": hosts, "cgroup_samples": cgroups}
        return self._agents.report(times_s, tables, events, levels)

    def closing_messages(self) -> list[Message]:
        """What the agents send at a clean shutdown, so that the silence after the end is no gap."""
        return self._agents.close(self.elapsed_s)

    def _count(self, events: dict[int, list[Event]]) -> None:
        for node, logged in events.items():
            for event in logged:
                self._hosts.oom_kills[node] += event.kind == EventKind.OOM_KILL
                if event.kind == EventKind.GPU_RESET:
                    self._health.reset(node * GPUS_PER_NODE + (event.subject.gpu or 0))

    def _lost_share(self, phases: Phases, activity: Activity, sound_kernels: Floats) -> Floats:
        """Of each GPU's throughput at each sample, against the same job on a sound cluster."""
        slots = self._jobs.slots
        sound_cycle = slots.spread(slots.max(sound_kernels)) + activity.gap
        return np.where(phases.stopped, 1, phases.in_step * np.maximum(1 - sound_cycle / activity.cycle, 0))
