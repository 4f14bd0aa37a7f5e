"""The nodes' agents: they turn the model's arrays into wire messages, with no work per sample."""

import copy
import itertools
from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import force_setattr, replace
from numpy.typing import NDArray

from gpulens_core.metrics import METRICS
from gpulens_core.records import Event, Subject
from gpulens_core.wire import Block, Message
from gpulens_producers.simulator.arrays import Columns, Floats, Index
from gpulens_producers.simulator.causes import Levels
from gpulens_producers.simulator.flaws import SKEW_S, garble
from gpulens_producers.simulator.injection import owned
from gpulens_producers.simulator.jobs import Jobs
from gpulens_producers.simulator.layout import Layout
from gpulens_producers.simulator.scenario import Scenario

_IDS = {table: {metric.name: metric.id for metric in metrics} for table, metrics in METRICS.items()}


class _Rows:
    """The subjects that a node reports in one table, and where their values are in the model's arrays."""

    def __init__(
        self, table: str, fields: tuple[int, ...], subjects: list[Subject], places: list[int], samples: int
    ) -> None:
        self._places: slice | Index = np.array(places, dtype=np.intp)
        if places[-1] - places[0] == len(places) - 1:
            self._places = slice(places[0], places[-1] + 1)  # which saves a copy
        subject_index = np.tile(np.arange(len(places), dtype="<u2"), samples).tobytes()
        column = bytes(8 * len(places) * samples)
        self._blank = Block(table, subjects, subject_index, column, fields, column * len(fields))

    def block(self, times_us: NDArray[np.int64], stack: Floats) -> Block:
        """A filled copy of the blank. A new Block would check each of its rows again."""
        block = copy.copy(self._blank)
        force_setattr(block, "ts", times_us.repeat(len(block.subjects)).tobytes())
        force_setattr(block, "values", stack[:, :, self._places].tobytes())
        return block


@dataclass
class _Agent:
    node: str
    boot_id: str
    skew_us: int  # of its node's clock
    run: str | None = None  # None while it is not running
    sequence: int = 0
    rows: dict[str, _Rows] = field(default_factory=dict)


class Agents:
    def __init__(
        self, scenario: Scenario, layout: Layout, jobs: Jobs, rng: np.random.Generator, samples: int
    ) -> None:
        """`samples` is how many a message has of each subject."""
        self._rng = rng
        self._scenario = scenario
        self._layout = layout
        self._jobs = jobs
        self._samples = samples
        # Agents do not sample in step with each other.
        self._offsets_us = rng.integers(round(min(scenario.interval_s, 1) * 9e5), size=(len(layout.nodes), 1))
        skews_us = rng.normal(0, 1e6 * SKEW_S * scenario.imperfect, len(layout.nodes)).astype(int)
        self._offsets_us += skews_us[:, None]
        self.skews_us = dict(zip(layout.node_names, skews_us.tolist(), strict=True))
        self._agents = [
            _Agent(name, str(layout.stable_id("boot", name)), skew_us)
            for name, skew_us in self.skews_us.items()
        ]
        self._job_gpus = np.ones(scenario.gpus)  # how many its job holds on its node

    def report(
        self,
        times_s: Floats,
        tables: dict[str, Columns],
        events: dict[int, list[Event]],
        levels: Levels,
    ) -> list[Message]:
        for node in self._jobs.changed_nodes:
            self._refresh(node, times_s[0], tables, levels)
        self._jobs.changed_nodes.clear()
        stacks = {table: self._stack(table, columns, len(times_s)) for table, columns in tables.items()}
        if self._scenario.imperfect:
            garble(stacks["gpu_samples"], list(tables["gpu_samples"]), self._rng)
        messages = []
        for first in range(0, len(times_s), self._samples):
            part = slice(first, first + self._samples)
            parts = {table: stack[:, part] for table, stack in stacks.items()}
            messages += self._send(times_s[part], parts, {} if first else events)
        return messages

    def _send(
        self, times_s: Floats, stacks: dict[str, Floats], events: dict[int, list[Event]]
    ) -> list[Message]:
        times_us = (self._offsets_us + [self._scenario.micros(time_s) for time_s in times_s.tolist()]).astype(
            "<i8"
        )
        sealed_us = self._scenario.micros(times_s[-1] + self._scenario.interval_s)
        messages = []
        for node, agent in enumerate(self._agents):
            if agent.run is not None:
                blocks = [rows.block(times_us[node], stacks[table]) for table, rows in agent.rows.items()]
                messages.append(self._message(agent, sealed_us, blocks, events.get(node, [])))
        return messages

    def close(self, now_s: float) -> list[Message]:
        now_us = self._scenario.micros(now_s)
        return [self._message(agent, now_us, [], [], closing=True) for agent in self._agents if agent.run]

    def _message(
        self, agent: _Agent, ts: int, blocks: list[Block], events: list[Event], closing: bool = False
    ) -> Message:
        agent.sequence += 1
        return Message(
            cluster=self._scenario.cluster,
            node=agent.node,
            agent_run=str(agent.run),
            sequence=agent.sequence,
            ts=ts + agent.skew_us,
            blocks=blocks,
            events=[replace(event, ts=event.ts + agent.skew_us) for event in events],
            boot_id=agent.boot_id,
            simulated=True,
            closing=closing,
        )

    def _stack(self, table: str, columns: Columns, samples: int) -> Floats:
        width = len(self._agents) if table == "host_samples" else self._scenario.gpus
        stack = np.empty((len(columns), samples, width), dtype="<f8")
        for layer, (name, values) in zip(stack, columns.items(), strict=True):
            layer[:] = values
            # The model has each GPU's part of its job. Amounts add up over the job; shares do not.
            if table == "cgroup_samples" and not name.endswith("_pct"):
                layer *= self._job_gpus
        return stack

    def _refresh(self, node: int, now_s: float, tables: dict[str, Columns], levels: Levels) -> None:
        """Take in a change of the node's owners or faults."""
        agent, jobs, gpus = self._agents[node], self._jobs, self._layout.nodes.gpus(node)
        if levels["agent_killed"][gpus.start]:
            agent.run = None
        elif agent.run is None:
            agent.run = self._layout.stable_id("agent", node, self._scenario.micros(now_s)).hex
            agent.sequence = 0
        owners = {gpu: jobs.owners[jobs.slots.of_gpu[gpu]] for gpu in gpus}
        present = [gpu for gpu in gpus if not levels["gpu_lost"][gpu]]
        subjects = [owned(self._layout.identities[gpu], owners[gpu], jobs.guests.get(gpu)) for gpu in present]
        cgroups = {}
        for owner, run in itertools.groupby(gpus, key=owners.__getitem__):
            held = list(run)
            self._job_gpus[held] = len(held)
            if owner:
                cgroups[owner] = held[0]
        reported = {
            "gpu_samples": (subjects, present),
            "host_samples": ([Subject()], [node]),
            "cgroup_samples": (list(cgroups), list(cgroups.values())),
        }
        agent.rows = {
            table: _Rows(table, tuple(_IDS[table][name] for name in tables[table]), *rows, self._samples)
            for table, rows in reported.items()
            if rows[0]
        }
