"""The traffic between a job's nodes, over InfiniBand or Ethernet.

A job exchanges gradients while it computes, so a slower network costs nothing until the kernels no longer
hide the exchange. From then on every rank spins in the collective.
"""

import numpy as np

from gpulens_producers.simulator.activity import Activity
from gpulens_producers.simulator.arrays import Columns, Drift, Floats
from gpulens_producers.simulator.causes import Levels
from gpulens_producers.simulator.jobs import ETHERNET_SHARE, Jobs
from gpulens_producers.simulator.layout import Layout
from gpulens_producers.simulator.phases import Phases

INFINIBAND_BYTES_PER_S = 33e9  # what a collective gets of each GPU's 400 Gb/s port
HIDDEN_SLOWNESS = 3.3  # an exchange can take this many times its quiet time behind the kernels
TICKS_PER_S = 2.5e8
BACK_PRESSURE = 0.2  # how much of a bad link's delay the job's other nodes spend blocked
SEGMENT_BYTES = 9000
QUIET_LOSS = 1e-5


class Network:
    def __init__(self, layout: Layout, jobs: Jobs, rng: np.random.Generator, tick_s: float) -> None:
        self._nodes = layout.nodes
        self._jobs = jobs
        self._rng = rng
        self._infiniband = layout.infiniband
        self._ports = np.where(layout.infiniband, 1, np.nan)  # makes their metrics unknown elsewhere
        self._link_bytes_per_s = INFINIBAND_BYTES_PER_S * np.where(layout.infiniband, 1, ETHERNET_SHARE)
        self._crowding = rng.lognormal(np.log(0.08), 0.7, len(jobs.slots))  # some routes are always busier
        self._load = Drift(rng, len(jobs.slots), 20, tick_s)
        self._slowness: Floats = np.ones(len(self._nodes))  # as each node's ports see it

    def exchange_time(self, levels: Levels) -> Floats:
        """The part that is not hidden, against the kernels' time at the highest clock."""
        slots, load = self._jobs.slots, self._load.step()
        usual = slots.spread(np.minimum(1 + self._crowding * np.exp(load), HIDDEN_SLOWNESS))
        bad_link = np.maximum(levels["bad_link"], BACK_PRESSURE * slots.spread(slots.max(levels["bad_link"])))
        struck = (levels["infiniband"] + levels["ethernet"] + bad_link) * slots.spread(np.exp(0.1 * load))
        slowness = np.maximum(usual, struck)
        self._slowness = self._nodes.max(slowness)
        quiet: Floats = self._jobs.traits["fabric_bytes_per_s"] / self._nodes.spread(self._link_bytes_per_s)
        exposed: Floats = np.maximum(slowness - HIDDEN_SLOWNESS, 0)
        return quiet * exposed

    def step(self, phases: Phases, activity: Activity, levels: Levels, hosts: Columns) -> Columns:
        """Adds to the traffic of storage, which is in `hosts`."""
        nodes, ethernet = self._nodes, ~self._infiniband
        sent = nodes.sum(phases.in_step * (self._jobs.traits["fabric_bytes_per_s"] / activity.cycle))
        jitter = np.exp(self._rng.standard_normal((2, *sent.shape)) * [[[0.1]], [[0.4]]])
        sent *= jitter[0]
        blocked_ports = sent / self._link_bytes_per_s * (self._slowness - 1) * jitter[1]
        received = hosts["network_rx_bytes_per_s"] + ethernet * sent
        # TCP's throughput falls with the square root of its losses.
        loss = QUIET_LOSS * np.where(ethernet, self._slowness**2, 1) * jitter[1]
        resent = received / SEGMENT_BYTES * loss
        corrupted = sent / self._link_bytes_per_s * nodes.max(levels["bad_link"]) ** 2
        # Most packets are dropped in a switch, where no node counts them.
        counts = self._rng.poisson([resent, 0.2 * resent + 10 * ethernet * corrupted, 1e-5 + corrupted])
        return {
            "network_rx_bytes_per_s": received,
            "network_tx_bytes_per_s": hosts["network_tx_bytes_per_s"] + ethernet * sent,
            "tcp_retransmits_per_s": counts[0],
            "network_drops_per_s": counts[1],
            "ib_rx_bytes_per_s": self._ports * sent,
            "ib_tx_bytes_per_s": self._ports * sent,
            "ib_wait_ticks_per_s": self._ports * TICKS_PER_S * np.minimum(blocked_ports, nodes.sizes),
            "ib_errors_per_s": self._ports * counts[2],
        }
