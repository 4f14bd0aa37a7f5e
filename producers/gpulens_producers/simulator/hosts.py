"""Nodes' CPUs, memory and storage, and the data loaders that depend on them.

A loader needs some CPU time and some reads for each batch. When either slows it below the GPUs' pace,
the GPUs wait, and the same delays are what the kernel counts as stalls.
"""

from dataclasses import dataclass

import numpy as np

from gpulens_producers.simulator.activity import Activity
from gpulens_producers.simulator.arrays import Columns, Drift, Floats, Mask
from gpulens_producers.simulator.causes import Levels
from gpulens_producers.simulator.jobs import Jobs
from gpulens_producers.simulator.layout import Layout
from gpulens_producers.simulator.phases import Phases

GIB = 2.0**30
# For each GPU of a node.
CORES = 16
LOADER_WORKERS = 10
CPU_LIMIT_CORES = 14.0
MEMORY_BYTES = 128 * GIB
MEMORY_LIMIT_BYTES = 96 * GIB
PROCESS_BYTES = 22 * GIB
MODEL_BYTES_PER_S = 250e6  # while a model is loaded or saved

REQUEST_BYTES = 128 * 1024
QUIET_LATENCY_S = {"disk": 0.00015, "nfs": 0.0012, "lustre": 0.0008}
DISK_BYTES_PER_S = 4e9
READ_TIME_PER_BYTE_RATE = 0.03 / 120e6  # at quiet latency, against the kernels' time
# With less than this share of the limit left for page cache, the job's own files are evicted in use.
THRASHING_HEADROOM = 0.06


@dataclass(frozen=True)
class Loaders:
    """Per GPU, where a cycle's time goes, against its kernels' time at the highest clock."""

    on_cpu: Floats
    awaiting_cpu: Floats
    reading: Floats
    reclaiming: Floats
    total: Floats
    slowness: Floats  # per node: its storage's latency against the quiet one
    cpu_limit_cores: Floats


class Hosts:
    def __init__(
        self, layout: Layout, jobs: Jobs, rng: np.random.Generator, interval_s: float, samples: int
    ) -> None:
        self._nodes = layout.nodes
        self._jobs = jobs
        self._rng = rng
        self._tick_s = interval_s * samples
        self._cores = CORES * self._nodes.sizes.astype(float)
        self._storage_load = Drift(rng, len(self._nodes), 30, self._tick_s)
        self._server_load = Drift(rng, 2, 30, self._tick_s)  # the cluster has one NFS and one Lustre
        self._server = (layout.storage == "lustre").astype(int)
        self._cpu_load = Drift(rng, len(self._nodes), 30, self._tick_s)
        self._quiet_latency_s = np.array([QUIET_LATENCY_S[storage] for storage in layout.storage])
        self._local = (layout.storage == "disk").astype(float)
        # Multiplying by these makes a metric unknown where a node lacks its source.
        self._mounts = {name: np.where(layout.storage == name, 1, np.nan) for name in ("nfs", "lustre")}
        self._psi_pct = np.where(layout.has_psi, 100, np.nan)
        self._neighbours = np.zeros(len(layout.identities))
        for target in layout.targets:
            if target.neighbour_slot is not None and not target.cause.neighbour_nodes:
                self._neighbours[layout.slots[target.neighbour_slot].gpus.start] = 1
        self._leaked_bytes = np.zeros(len(layout.identities))
        self.oom_kills = np.zeros(len(self._nodes))

    @property
    def out_of_memory(self) -> Mask:
        return PROCESS_BYTES + self._leaked_bytes >= MEMORY_LIMIT_BYTES

    def loaders(self, levels: Levels) -> Loaders:
        nodes, traits = self._nodes, self._jobs.traits
        queue = nodes.max(
            levels["disk"] + levels["nfs"] + levels["lustre"] + levels["shared_nfs"] + levels["shared_lustre"]
        )
        scratch = self._local * nodes.sum(traits["scratch_bytes_per_s"] * self._jobs.held) / DISK_BYTES_PER_S
        # A shared file system is never quite quiet.
        server_load = (1 - self._local) * self._server_load.step()[self._server]
        wander = np.exp(0.2 * self._storage_load.step() + 0.29 * server_load)
        slowness = (1 + 3 * scratch) * wander + queue * np.sqrt(wander)
        reading = READ_TIME_PER_BYTE_RATE * traits["read_bytes_per_s"] * nodes.spread(slowness)

        on_cpu = traits["loader_cores"] / LOADER_WORKERS
        quota = levels["cpu_quota"]
        limit = np.where(quota > 0, 1 + traits["loader_cores"] / np.maximum(quota, 1), CPU_LIMIT_CORES)
        # The scheduler shares cores evenly among runnable threads; one core feeds the GPU.
        threads_per_core = nodes.max(levels["cpu_hog"]) * np.exp(0.15 * self._cpu_load.step()) + 0.6
        elapsed = np.maximum(on_cpu * nodes.spread(threads_per_core), traits["loader_cores"] / (limit - 1))
        awaiting_cpu = np.maximum(elapsed - on_cpu, 0.01 * on_cpu)

        growth = levels["host_leak"] * MEMORY_LIMIT_BYTES * self._tick_s
        self._leaked_bytes = (self._leaked_bytes + growth) * self._jobs.held
        headroom = 1 - (PROCESS_BYTES + self._leaked_bytes) / MEMORY_LIMIT_BYTES
        reclaiming = 2 * (1 - headroom / THRASHING_HEADROOM).clip(0, 1) ** 2

        total = on_cpu + awaiting_cpu + reading + reclaiming + levels["slow_loader"]
        return Loaders(on_cpu, awaiting_cpu, reading, reclaiming, total, slowness, limit)

    def step(
        self, phases: Phases, activity: Activity, loaders: Loaders, levels: Levels
    ) -> tuple[Columns, Columns]:
        """Each node's metrics, and the metrics of each GPU's share of its job."""
        jitter = self._nodes.spread(self._rng.lognormal(0, 0.1, (3, len(phases.age_s), len(self._nodes))))
        pace = phases.in_step / activity.cycle
        cpu = self._cpu(pace * jitter[0], phases, loaders, levels)
        storage = self._storage(pace * jitter[1], phases, loaders, levels)
        memory = self._memory(pace * jitter[2], phases, loaders)
        return cpu[0] | storage[0] | memory[0], cpu[1] | storage[1] | memory[1]

    def _cpu(self, pace: Floats, phases: Phases, loaders: Loaders, levels: Levels) -> tuple[Columns, Columns]:
        nodes = self._nodes
        feeding = np.minimum(self._jobs.traits["duty"] * 10 + phases.loading, 1) * phases.attached
        feeding *= levels["abandoned"] == 0
        used = np.minimum(feeding + LOADER_WORKERS * loaders.on_cpu * pace, loaders.cpu_limit_cores)
        hog_threads = nodes.max(levels["cpu_hog"]) * self._cores
        own_cores = nodes.sum(used)
        hog_cores = np.minimum(hog_threads, self._cores - own_cores)
        throttled = levels["cpu_quota"] > 0
        # Under a quota the workers run together, and stop together for the rest of each period.
        waiting = (loaders.awaiting_cpu * pace).clip(0, 1)
        hog_waiting = 1 - 1 / np.maximum(hog_threads / self._cores, 1)
        job_waiting = np.maximum(waiting, self._neighbours * nodes.spread(hog_waiting))
        node: Columns = {
            "cpu_count": self._cores,
            "cpu_busy_pct": (100 * (own_cores + hog_cores + 0.3) / self._cores).clip(0, 100),
            "running_task_count": np.round(
                1 + nodes.sum(used + LOADER_WORKERS * waiting * ~throttled) + hog_threads
            ),
            "cpu_pressure_pct": self._psi_pct * np.maximum(self._node_stall(waiting), hog_waiting),
        }
        job: Columns = {
            "cpu_used_cores": used + self._neighbours * nodes.spread(hog_cores),
            "cpu_limit_cores": np.where(self._neighbours, nodes.spread(self._cores), loaders.cpu_limit_cores),
            "cpu_throttled_pct": 100 * throttled * (1.4 * waiting).clip(0, 1),
            "cpu_pressure_pct": nodes.spread(self._psi_pct) * job_waiting,
        }
        return node, job

    def _storage(
        self, pace: Floats, phases: Phases, loaders: Loaders, levels: Levels
    ) -> tuple[Columns, Columns]:
        nodes, traits, local = self._nodes, self._jobs.traits, self._local
        bulk = traits["bulk_bytes_per_s"] * self._jobs.held
        read = traits["read_bytes_per_s"] * pace + MODEL_BYTES_PER_S * phases.loading + 0.7 * bulk
        saved = MODEL_BYTES_PER_S * phases.saving + 0.3 * bulk
        scratch = traits["scratch_bytes_per_s"] * pace
        flooding = self._neighbours * (levels["disk"] > 0) + (bulk > 0)
        stalled = (loaders.reading * pace + 0.5 * phases.loading + 0.7 * phases.saving + 0.9 * flooding).clip(
            0, 1
        )
        # Loading and saving block one thread of a rank; a slow read blocks every worker in turn.
        sleepers = (1 + (LOADER_WORKERS - 1) * phases.in_step) * stalled
        blocked = np.floor(sleepers + self._rng.random(sleepers.shape))
        node_read, node_saved, node_blocked = nodes.sum(read), nodes.sum(saved), nodes.sum(blocked)

        own_bytes = local * (node_read + node_saved) + nodes.sum(scratch)
        flood = (nodes.max(levels["disk"]) > 0) * (0.8 * DISK_BYTES_PER_S - own_bytes).clip(0)
        latency_s = self._quiet_latency_s * loaders.slowness * (1 + 8 * node_saved / DISK_BYTES_PER_S)
        latency_s *= self._rng.lognormal(0, 0.15, latency_s.shape)
        disk_latency_s = np.where(local, latency_s, QUIET_LATENCY_S["disk"])
        disk_ops = 5 + (own_bytes + flood) / REQUEST_BYTES
        node_stalled = self._node_stall(stalled)
        node: Columns = {
            "blocked_task_count": node_blocked,
            "cpu_iowait_pct": 100 * nodes.sum(sleepers) / self._cores * (1 - (self._mounts["lustre"] == 1)),
            "io_pressure_pct": self._psi_pct * node_stalled,
            "io_pressure_full_pct": self._psi_pct * node_stalled * 0.8,
            "disk_read_bytes_per_s": local * node_read,
            "disk_write_bytes_per_s": own_bytes - local * node_read + flood + 1e5,
            "disk_ops_per_s": disk_ops,
            # A disk counts as busy with one request in flight, however many more it could take.
            "disk_busy_pct": 100 * (1 - np.exp(-disk_ops * disk_latency_s)),
            "disk_latency_s": disk_latency_s,
            "disk_queue_length": disk_ops * disk_latency_s,
            "network_rx_bytes_per_s": 2e5 + (1 - local) * node_read,
            "network_tx_bytes_per_s": 2e5 + (1 - local) * node_saved,
        }
        for name, mounted in self._mounts.items():
            node[f"{name}_read_bytes_per_s"] = mounted * node_read
            node[f"{name}_write_bytes_per_s"] = mounted * node_saved
            node[f"{name}_ops_per_s"] = mounted * (2 + (node_read + node_saved) / REQUEST_BYTES)
            node[f"{name}_latency_s"] = mounted * latency_s
        # A cgroup counts the I/O of block devices only.
        job: Columns = {
            "io_read_bytes_per_s": nodes.spread(local) * read,
            "io_write_bytes_per_s": nodes.spread(local) * saved
            + scratch
            + self._neighbours * nodes.spread(flood),
            "io_pressure_pct": nodes.spread(self._psi_pct) * stalled,
            "blocked_task_count": blocked,
        }
        return node, job

    def _memory(self, pace: Floats, phases: Phases, loaders: Loaders) -> tuple[Columns, Columns]:
        nodes = self._nodes
        own = np.minimum(PROCESS_BYTES * (0.1 + 0.9 * phases.loaded) + self._leaked_bytes, MEMORY_LIMIT_BYTES)
        own *= self._jobs.held
        # A job that reads a data set fills whatever its limit leaves with page cache, and that is harmless.
        cache = np.minimum(self._jobs.traits["read_bytes_per_s"] * phases.age_s, MEMORY_LIMIT_BYTES - own)
        stalled = (loaders.reclaiming * pace).clip(0, 1)
        faults = 3000 * stalled + 40 * phases.loading
        total = MEMORY_BYTES * nodes.sizes
        node_stalled = self._node_stall(stalled)
        node: Columns = {
            "memory_total_bytes": total,
            "memory_available_bytes": np.round(0.97 * total - nodes.sum(own)),
            "memory_pressure_pct": self._psi_pct * node_stalled,
            "memory_pressure_full_pct": self._psi_pct * node_stalled * 0.8,
            "swap_used_bytes": 0,
            "major_faults_per_s": nodes.sum(faults),
            "oom_kill_count": self.oom_kills,
        }
        job: Columns = {
            "memory_working_set_bytes": np.round(own + 0.6 * cache),
            "memory_unreclaimable_bytes": np.round(own),
            "memory_limit_bytes": MEMORY_LIMIT_BYTES,
            "memory_pressure_pct": nodes.spread(self._psi_pct) * stalled,
            "major_faults_per_s": faults,
            "oom_kill_count": 0,
        }
        return node, job

    def _node_stall(self, stalled: Floats) -> Floats:
        """The kernel averages stalls over the CPUs that have work, so each job weighs by its size."""
        return self._nodes.sum(stalled) / np.maximum(self._nodes.sum(self._jobs.held.astype(float)), 1)
